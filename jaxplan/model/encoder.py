"""Sentence embeddings from a BERT encoder, as sentence-transformers publishes them."""

import functools
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
import tokenizers
from jaxtyping import Array, Bool, Float, Int

from jaxplan.core import files
from jaxplan.core.errors import InputError
from jaxplan.model.huggingface import hub

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

_FILES = ("config.json", "1_Pooling/config.json", "tokenizer.json", "model.safetensors")
_ARCHITECTURE = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
_MODULES = ("Transformer", "Pooling", "Normalize")
_POOLINGS = {"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}
_TOKENS_AT_ONCE, _SHORTEST_ROW = 2048, 16
_FIX = f"Give a BERT model in sentence-transformers' layout, such as {DEFAULT_ENCODER}."

Weights = Mapping[str, Array]


class Encoder:
    """Runs on one device of this host, since each host looks things up on its own."""

    def __init__(self, source: str) -> None:
        folder = _folder(source)
        config, pooling = (files.read_foreign_json(folder / name) for name in _FILES[:2])
        modes = [key for key, on in pooling.items() if key.startswith("pooling_mode") and on]
        _require_supported(source, folder, config, modes)
        window = config["max_position_embeddings"]
        if (own := folder / "sentence_bert_config.json").exists():
            window = files.read_foreign_json(own).get("max_seq_length") or window
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(window, stride=window // 8)
        try:
            stored = safetensors.numpy.load_file(folder / "model.safetensors")
        except safetensors.SafetensorError as error:
            raise InputError(
                f"Can't read {source}'s weights: {error}. Download it again."
            ) from None
        weights = {name.removeprefix("bert."): w.astype(np.float32) for name, w in stored.items()}
        self._weights, self._window = jax.device_put(weights, jax.local_devices()[0]), window
        self._embed = functools.partial(
            _embed,
            layers=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            epsilon=config["layer_norm_eps"],
            pools_first=_POOLINGS[modes[0]],
        )

    def __call__(self, texts: Sequence[str]) -> list[Float[np.ndarray, "windows width"]]:
        """Unit vectors for each text. One that is longer than the model's window gets several."""
        encoded = self._tokenizer.encode_batch(list(texts))
        windows = [[part.ids for part in (each, *each.overflowing)] for each in encoded]
        vectors = iter(self._vectors([ids for own in windows for ids in own]))
        return [np.stack([next(vectors) for _ in own]) for own in windows]

    def _vectors(self, rows: Sequence[Sequence[int]]) -> list[np.ndarray]:
        """Rows of like length go together, in few enough shapes that each is compiled once."""
        left, found = sorted(range(len(rows)), key=lambda n: -len(rows[n])), dict[int, np.ndarray]()
        while left:
            length = max(_SHORTEST_ROW, 1 << (len(rows[left[0]]) - 1).bit_length())
            length = min(length, self._window)
            size = max(1, _TOKENS_AT_ONCE // length) if len(rows) > 1 else 1
            tokens, sizes = np.zeros((size, length), np.int32), np.ones((size, 1), np.int32)
            batch, left = left[:size], left[size:]
            for place, n in enumerate(batch):
                tokens[place, : len(rows[n])], sizes[place] = rows[n], len(rows[n])
            vectors = self._embed(self._weights, tokens, np.arange(length) < sizes)
            found.update(zip(batch, np.asarray(vectors), strict=False))
        return [found[n] for n in range(len(rows))]


@functools.partial(jax.jit, static_argnames=("layers", "heads", "epsilon", "pools_first"))
@jax.default_matmul_precision("float32")
def _embed(
    weights: Weights,
    tokens: Int[Array, "rows length"],
    is_text: Bool[Array, "rows length"],
    *,
    layers: int,
    heads: int,
    epsilon: float,
    pools_first: bool,
) -> Float[Array, "rows width"]:
    def dense(x: Array, name: str) -> Array:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normed(x: Array, name: str) -> Array:
        x = jax.nn.standardize(x, variance=x.var(axis=-1, keepdims=True), epsilon=epsilon)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    words, places, types = (
        weights[f"embeddings.{table}_embeddings.weight"]
        for table in ("word", "position", "token_type")
    )
    x = normed(words[tokens] + places[: tokens.shape[1]] + types[0], "embeddings")
    for layer in (f"encoder.layer.{n}" for n in range(layers)):
        query, key, value = (
            dense(x, f"{layer}.attention.self.{part}").reshape(*tokens.shape, heads, -1)
            for part in ("query", "key", "value")
        )
        mixed = jax.nn.dot_product_attention(query, key, value, mask=is_text[:, None, None])
        x += dense(mixed.reshape(x.shape), f"{layer}.attention.output.dense")
        x = normed(x, f"{layer}.attention.output")
        hidden = jax.nn.gelu(dense(x, f"{layer}.intermediate.dense"), approximate=False)
        x = normed(x + dense(hidden, f"{layer}.output.dense"), f"{layer}.output")
    pooled = x[:, 0] if pools_first else x.mean(axis=1, where=is_text[..., None])
    return pooled / jnp.linalg.norm(pooled, axis=-1, keepdims=True)


def _folder(source: str) -> pathlib.Path:
    folder = pathlib.Path(files.absolute(source))
    if not folder.is_dir() and hub.is_model_id(source):
        folder = hub.fetch(source, [*_FILES, "modules.json", "sentence_bert_config.json"])
    if missing := [name for name in _FILES if not (folder / name).exists()]:
        raise InputError(f"The encoder {source} has no {missing[0]}. {_FIX}")
    return folder


def _require_supported(
    source: str, folder: pathlib.Path, config: Mapping[str, Any], modes: Sequence[str]
) -> None:
    listed = files.read_foreign_value(path) if (path := folder / "modules.json").exists() else ()
    others = [
        f"{k}={config[k]}" for k, ours in _ARCHITECTURE.items() if config.get(k, ours) != ours
    ]
    others += [module["type"] for module in listed if not module["type"].endswith(_MODULES)]
    if len(modes) != 1 or modes[0] not in _POOLINGS:
        others.append(" and ".join(modes) or "no pooling mode")
    if others:
        raise InputError(f"The encoder {source} has {others[0]}, which jaxplan can't run. {_FIX}")
