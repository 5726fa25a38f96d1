"""Reads parameters a slice at a time, straight to the devices that own each slice."""

import collections
import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxplan.core.errors import InputError
from jaxplan.core.progress import Progress
from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.decoder import Params
from jaxplan.model.huggingface.families import EXPERTS_APART, Family, experts_together
from jaxplan.model.huggingface.layout import Piece, by_name, pieces
from jaxplan.model.huggingface.tensors import Tensors
from jaxplan.model.parts.attention import Attention
from jaxplan.model.quantising import quantised

_TIED_HEAD, _EMBEDDING = "lm_head.weight", "model.embed_tokens.weight"
_KEYS_AND_VALUES = re.compile(r"model\.layers\.(\d+)\.self_attn\.[kv]_(proj|norm)\.\w+")
_ROWS_AT_ONCE = 4096


def read_params(tensors: Tensors, config: DecoderConfig, family: Family, shapes: Params) -> Params:
    """The host holds one device's part of one parameter at a time."""
    found = checked_pieces(tensors, config, family)
    by_path, targets, params = collections.defaultdict(list), flatten_dict(shapes), {}
    for piece in found:
        by_path[piece.path].append(piece)
    progress = Progress("loading weights", len(by_path))
    for path, own in by_path.items():
        if (scales := (*path[:-1], "scales")) in targets and path[-1] == "kernel":
            params[path], params[scales] = _quantised(tensors, own, targets[path], targets[scales])
        else:
            params[path] = _on_devices(tensors, own, targets[path])
        progress.advance()
    return unflatten_dict(params)


def checked_pieces(tensors: Tensors, config: DecoderConfig, family: Family) -> list[Piece]:
    """Refuses a tensor that is missing, left over or of the wrong shape."""
    if config.experts and not family.interleaved:  # `transformers` reads and writes both layouts.
        is_apart = any(".experts.0." in name for name in tensors.shapes)
        if is_apart != ("{expert}" in family.names["expert_up"]):
            other = EXPERTS_APART if is_apart else experts_together("mlp.experts")
            family = dataclasses.replace(family, names={**family.names, **other})
    expected = by_name(found := pieces(config, family))
    fix = "Download the model again, or correct its config.json."
    for name, (piece, *_) in sorted(expected.items()):
        if name not in tensors.shapes:
            raise InputError(f"{tensors.folder} has no tensor {name}. {fix}")
        if tensors.shapes[name] != piece.shape:
            raise InputError(
                f"{tensors.where(name)} has the shape {tensors.shapes[name]}, and config.json "
                f"calls for {piece.shape}. {fix}"
            )
    for name in sorted(tensors.shapes.keys() - expected.keys()):
        if name == _TIED_HEAD and not _equal(tensors, name, _EMBEDDING):
            raise InputError(
                f"{tensors.where(name)} differs from the embedding that config.json ties it to. "
                "Set tie_word_embeddings to false."
            )
        if name != _TIED_HEAD and not _is_replaced(config, name):
            raise InputError(f"{tensors.folder}: config.json has no place for {name}. {fix}")
    return found


def _is_replaced(config: DecoderConfig, name: str) -> bool:
    """Gemma 4 is published with keys and values even for the layers that take another's."""
    if not (match := _KEYS_AND_VALUES.fullmatch(name)) or int(match[1]) >= config.layers:
        return False
    mixer = config.each_layer[int(match[1])].mixer
    return isinstance(mixer, Attention) and not mixer.projects


def _on_devices(tensors: Tensors, own: list[Piece], target: jax.ShapeDtypeStruct) -> jax.Array:
    owners, shards = collections.defaultdict(list), []
    for device, index in target.sharding.addressable_devices_indices_map(target.shape).items():
        ranges = tuple(range(n)[each] for each, n in zip(index, target.shape, strict=True))
        owners[ranges].append(device)
    for ranges, devices in owners.items():
        part = _part(tensors, own, list(ranges), target.dtype)
        shards += jax.block_until_ready([jax.device_put(part, device) for device in devices])
    return jax.make_array_from_single_device_arrays(target.shape, target.sharding, shards)


def _part(tensors: Tensors, own: list[Piece], ranges: list[range], dtype: np.dtype) -> np.ndarray:
    """Rows past the end of the vocabulary stay zero."""
    part = np.zeros(list(map(len, ranges)), dtype)
    for piece in own:
        outer = list(zip(piece.at, ranges, strict=False))
        index = piece.slices(ranges[len(piece.at) :])
        if all(n in owned for n, owned in outer) and index[0].start < index[0].stop:
            values = piece.turned(tensors.read(piece.name, index))
            piece.copy(values, part[tuple(n - owned.start for n, owned in outer)][: len(values)])
    return part


def _quantised(
    tensors: Tensors, own: list[Piece], codes: jax.ShapeDtypeStruct, scales: jax.ShapeDtypeStruct
) -> tuple[jax.Array, ...]:
    """Only one layer's matrix is ever on the devices in full."""
    bits = 4 if codes.dtype == jnp.uint8 else 8
    shape = (*codes.shape[:-2], codes.shape[-2] * 8 // bits, codes.shape[-1])

    def read(own: list[Piece], shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
        matrix = _on_devices(tensors, own, codes.update(shape=shape, dtype=jnp.float32))
        return jax.block_until_ready(quantised(matrix, bits))

    def in_layer(n: int) -> list[Piece]:
        return [piece._replace(at=(0, *piece.at[1:])) for piece in own if piece.at[0] == n]

    is_stacked = bool(own[0].at)
    each = (
        [read(in_layer(n), (1, *shape[1:])) for n in range(shape[0])]
        if is_stacked
        else [read(own, shape)]
    )
    return tuple(
        jax.jit(jnp.concatenate, out_shardings=target.sharding)(parts)
        for parts, target in zip(zip(*each, strict=True), (codes, scales), strict=True)
    )


def _equal(tensors: Tensors, one: str, other: str) -> bool:
    starts = range(0, tensors.shapes[one][0], _ROWS_AT_ONCE)
    parts = [(slice(start, start + _ROWS_AT_ONCE),) for start in starts]
    return tensors.shapes[one] == tensors.shapes[other] and all(
        np.array_equal(tensors.read(one, part), tensors.read(other, part)) for part in parts
    )
