"""Writes a model as a folder that `transformers` loads, or its adapter as one for PEFT."""

import functools
import json
import pathlib
import re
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
from jaxplan.model.huggingface import pretrained
from jaxplan.model.huggingface.adapters import (
    ADAPTER_WEIGHTS_FILE,
    PEFT_PREFIX,
    ROWS,
    matrix_modules,
)
from jaxplan.model.huggingface.config import exported_config, family_of, is_wrapped
from jaxplan.model.huggingface.fields import Json
from jaxplan.model.huggingface.hub import ADAPTER_FILE, CONFIG_FILE
from jaxplan.model.huggingface.layout import TABLES, by_name, pieces
from jaxplan.model.model import Model
from jaxplan.model.quantising import dequantised
from jaxplan.model.sharding import replicated
from jaxplan.model.tokenizer_files import BACKEND_FILE, SETTINGS_FILE

_SHARD_BYTES = 2 << 30


def write_model(
    model: Model, folder: pathlib.Path, dtype: str, shard_bytes: int = _SHARD_BYTES
) -> None:
    """Writes the model with any adapter merged, holding one file's tensors at a time."""
    places: dict[str, str] = {}
    shard: dict[str, np.ndarray] = {}
    total = 0

    def flush(name: str) -> None:
        _write_tensors(shard, folder / name)
        places.update(dict.fromkeys(shard, name))
        shard.clear()

    def next_name() -> str:
        return f"model-{len(set(places.values())) + 1:05}.safetensors"

    for name, tensor in _tensors(model, dtype):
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
    _write_json(folder / CONFIG_FILE, config)
    _write_tokenizer(model, folder)


def write_adapter(model: Model, adapter: Adapter, folder: pathlib.Path, dtype: str) -> None:
    """Matrices that `transformers` joins become one adapter, whose rank is the sum of theirs."""
    config, own = model.spec.config, lora.split(model.spec, model.params)[0]
    arrays = flatten_dict(
        jax.device_get(jax.jit(lambda x: x, out_shardings=replicated(model.mesh))(own))
    )
    tensors, ranks = dict[str, np.ndarray](), dict[str, int]()
    for module, joined in matrix_modules(config, model.origin).items():
        if not (adapted := [piece for piece in joined if piece.path[-2] in adapter.targets]):
            continue
        b = np.zeros((joined[0].shape[0], len(adapted), adapter.rank), np.float32)
        for n, piece in enumerate(adapted):
            b[piece.span, n] = arrays[*piece.path[:-1], "lora_b"][piece.at].T
        a = np.concatenate([arrays[*piece.path[:-1], "lora_a"][piece.at].T for piece in adapted])
        tensors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b.reshape(len(b), -1)}
        ranks[re.sub(r"^model\.(layers\.\d+\.)?", "", module)] = len(a)
    for table in config.tables if adapter.tokens else ():
        tensors[f"{TABLES[table]}.{ROWS}"] = arrays[f"{table}_rows",]
    wrapper = family_of(model.origin).wrapper if is_wrapped(model.origin) else None
    inner = wrapper.loaded_as if wrapper else "model"
    named = {PEFT_PREFIX + re.sub("^model", inner, name): t for name, t in tensors.items()}
    _write_tensors(
        {name: np.ascontiguousarray(t, jnp.dtype(dtype)) for name, t in named.items()},
        folder / ADAPTER_WEIGHTS_FILE,
    )
    _write_json(folder / ADAPTER_FILE, _adapter_config(model, adapter, ranks, inner))
    _write_tokenizer(model, folder)


def _adapter_config(model: Model, adapter: Adapter, ranks: dict[str, int], inner: str) -> Json:
    """`ranks` are by a module's name within its layer, and `inner` holds the layers."""
    location, config = model.base.location if model.base else "", model.spec.config
    base, _, revision = (location, "", "") if location.startswith("/") else location.partition("@")
    tables = [TABLES[table].rpartition(".")[2] for table in config.tables if adapter.tokens]
    wider = {name: rank for name, rank in ranks.items() if rank != adapter.rank}
    targets: str | list[str] = [name.rpartition(".")[2] for name in ranks]
    if config.experts or inner != "model":  # Short names would also match experts, or a tower.
        targets = rf"{inner}\.(layers\.\d+\.)?({'|'.join(ranks)})"
    return {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "revision": revision or None,
        "r": adapter.rank,
        "lora_alpha": adapter.alpha,
        "target_modules": targets,
        "rank_pattern": wider,
        "alpha_pattern": {name: rank * adapter.scale for name, rank in wider.items()},
        "trainable_token_indices": dict.fromkeys(tables, adapter.tokens) or None,
    }


def _tensors(model: Model, dtype: str) -> Iterator[tuple[str, np.ndarray]]:
    """Each tensor of `transformers`, merged and gathered from the devices a piece at a time."""
    config, params = model.spec.config, flatten_dict(model.params)
    gather = jax.jit(
        functools.partial(_merged, config.adapter, dtype), out_shardings=replicated(model.mesh)
    )
    tensors = by_name(pieces(config, family_of(model.origin)))
    progress = Progress("exporting", len(tensors))
    for name, own in tensors.items():
        tensor = np.zeros(own[0].shape, jnp.dtype(dtype))
        for piece in own:
            *module, leaf = piece.path
            beside = {
                key: (*module, key) for key in ("scales", "lora_a", "lora_b") if leaf == "kernel"
            }
            paths = beside | {"rows": (f"{leaf}_rows",), "values": piece.path}
            values = gather({k: params[p] for k, p in paths.items() if p in params}, piece.at)
            piece.copy(piece.turned(np.asarray(values))[: len(tensor)], tensor[piece.slices()])
        yield name, tensor
        progress.advance()


def _merged(
    adapter: Adapter | None, dtype: str, arrays: dict[str, jax.Array], at: tuple[int, ...]
) -> jax.Array:
    """A parameter's values, with an adapter's change to them. The sum is taken in float32."""
    own = {name: array[at] for name, array in arrays.items()}
    values = dequantised(own["values"], own["scales"]) if "scales" in own else own["values"]
    if adapter and "lora_a" in own:
        values += adapter.scale * jnp.matmul(own["lora_a"], own["lora_b"], precision="highest")
    if adapter and "rows" in own:
        values = values.astype(jnp.float32).at[jnp.array(adapter.tokens)].set(own["rows"])
    return values.astype(dtype)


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
