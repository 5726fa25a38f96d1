"""Writes a model as a folder that `transformers` loads, or its adapter as one for PEFT."""

import json
import math
import pathlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict

from jaxplan.core import files, hosts
from jaxplan.core.progress import Progress
from jaxplan.core.turns import MARKERS
from jaxplan.model import lora
from jaxplan.model.architecture import Adapter
from jaxplan.model.decoder import Params
from jaxplan.model.huggingface import names, pretrained
from jaxplan.model.huggingface.config import Json, exported_config
from jaxplan.model.model import Model
from jaxplan.model.sharding import replicated
from jaxplan.model.tokenizer_files import BACKEND_FILE, SETTINGS_FILE

_SHARD_BYTES = 2 << 30


def write_model(
    model: Model, folder: pathlib.Path, dtype: str, shard_bytes: int = _SHARD_BYTES
) -> None:
    """Writes the model with any adapter merged, holding one file's tensors at a time."""
    model = lora.merged(model)
    places: dict[str, str] = {}
    shard: dict[str, np.ndarray] = {}
    total = 0

    def flush(name: str) -> None:
        _write_tensors(shard, folder / name)
        places.update(dict.fromkeys(shard, name))
        shard.clear()

    def next_name() -> str:
        return f"model-{len(set(places.values())) + 1:05}.safetensors"

    for name, tensor in _tensors(model, model.params, dtype):
        if shard and sum(t.nbytes for t in shard.values()) + tensor.nbytes > shard_bytes:
            flush(next_name())
        shard[name], total = tensor, total + tensor.nbytes
    flush(next_name() if places else pretrained.WEIGHTS_FILE)
    if pretrained.WEIGHTS_FILE not in places.values():
        index = {"metadata": {"total_size": total}, "weight_map": places}
        _write_json(folder / pretrained.INDEX_FILE, index)
    config = exported_config(model.spec.config, model.origin, dtype)
    stops = model.chat.stop_ids
    config["eos_token_id"] = stops if len(stops) > 1 else stops[0]
    _write_json(folder / pretrained.CONFIG_FILE, config)
    _write_tokenizer(model, folder)


def write_adapter(model: Model, adapter: Adapter, folder: pathlib.Path, dtype: str) -> None:
    own = lora.split(model.spec, model.params)[0]
    tensors = {f"base_model.model.{name}": t for name, t in _tensors(model, own, dtype)}
    _write_tensors(tensors, folder / "adapter_model.safetensors")
    location = model.base.location if model.base else ""
    base, _, revision = (location, "", "") if location.startswith("/") else location.partition("@")
    tables = [names.TABLES[table].rpartition(".")[2] for table in model.spec.config.tables]
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "revision": revision or None,
        "r": adapter.rank,
        "lora_alpha": adapter.alpha,
        "target_modules": [names.MODULES[name].rpartition(".")[2] for name in adapter.targets],
        "trainable_token_indices": dict.fromkeys(tables, adapter.tokens)
        if adapter.tokens
        else None,
    }
    _write_json(folder / "adapter_config.json", config)
    _write_tokenizer(model, folder)


def _tensors(model: Model, params: Params, dtype: str) -> Iterator[tuple[str, np.ndarray]]:
    """Each tensor under its name in `transformers`, gathered from the devices one at a time."""
    config, everywhere = model.spec.config, replicated(model.spec.mesh)
    layer_of = jax.jit(lambda stack, n: stack[n].T.astype(dtype), out_shardings=everywhere)
    whole = jax.jit(
        lambda x, rows: jnp.asarray(x[:rows], dtype), static_argnums=1, out_shardings=everywhere
    )
    leaves = flatten_dict(params)
    progress = Progress("exporting", sum(math.prod(leaf.shape) for leaf in leaves.values()))
    for path, leaf in leaves.items():
        rows = config.vocab_size if path[0] in config.tables else len(leaf)
        for layer, name in enumerate(names.tensor_names(config, path)):
            tensor = layer_of(leaf, layer) if path[0] == "layers" else whole(leaf, rows)
            yield name, np.ascontiguousarray(tensor)
        progress.advance(leaf.size)


def _write_tokenizer(model: Model, folder: pathlib.Path) -> None:
    tokenizer = model.chat.tokenizer

    def write() -> None:
        tokenizer.save_pretrained(folder)
        for name, edit in ((SETTINGS_FILE, _portable_settings), (BACKEND_FILE, _plain_markers)):
            _write_json(folder / name, edit(files.read_foreign_json(folder / name)))

    hosts.on_lead(write)
    generation = {
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": model.chat.stop_ids,
        "pad_token_id": tokenizer.pad_token_id,
    }
    _write_json(folder / pretrained.GENERATION_FILE, generation)


def _portable_settings(settings: Json) -> Json:
    """The tokenizer's settings, as both `transformers` 4 and 5 read them."""
    if isinstance(settings.get("extra_special_tokens"), list):  # Version 4 wants a mapping there.
        extra = settings.pop("extra_special_tokens")
        settings["additional_special_tokens"] = [token for token in extra if token not in MARKERS]
    return settings | {
        # The one class that reads tokenizer.json unchanged in every version.
        "tokenizer_class": "PreTrainedTokenizerFast",
        # Version 4 would add token_type_ids, which `generate` refuses.
        "model_input_names": ["input_ids", "attention_mask"],
    }


def _plain_markers(backend: Json) -> Json:
    """Makes the markers ordinary tokens. In KnowSelf's released models, servers strip them."""
    for token in backend["added_tokens"]:
        token["special"] &= token["content"] not in MARKERS
    return backend


def _write_tensors(tensors: dict[str, np.ndarray], path: pathlib.Path) -> None:
    def write() -> None:
        path.touch()  # safetensors replaces it with a file that only its owner can read.
        mode = path.stat().st_mode
        safetensors.numpy.save_file(tensors, path, {"format": "pt"})
        path.chmod(mode)

    hosts.on_lead(write)


def _write_json(path: pathlib.Path, record: Json) -> None:
    hosts.on_lead(lambda: path.write_text(json.dumps(record, indent=2) + "\n"))
