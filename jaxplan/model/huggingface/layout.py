"""Where each of our parameters lies among the tensors of `transformers`."""

import collections
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.huggingface.families import Family
from jaxplan.model.parts.weights import Matrix, Norm, Weight

Path = tuple[str, ...]

TABLES = {
    "embedding": "model.embed_tokens",
    "head": "lm_head",
    "layer_embedding": "model.embed_tokens_per_layer",
}
_OUTER = {
    "final_norm": "norm",
    "layer_projection": "per_layer_model_projection",
    "layer_projection_norm": "per_layer_projection_norm",
}
_BAND = 64  # A band of columns stays in the cache, so transposing is up to five times as fast.


class Piece(NamedTuple):
    """`params[path][at]` is the part `span` along `axis` of the tensor `name`, which has `shape`.

    If it is `transposed`, the last two axes are swapped between them.
    """

    path: Path
    at: tuple[int, ...]
    name: str
    shape: tuple[int, ...]
    axis: int
    span: range
    transposed: bool = False

    def slices(self, wanted: list[range] | None = None) -> tuple[slice, ...]:
        """Where in the tensor those ranges of the parameter are, or all of it."""
        ranges = [self.span if n == self.axis else range(size) for n, size in enumerate(self.shape)]
        if wanted:
            wanted = [*wanted[:-2], wanted[-1], wanted[-2]] if self.transposed else wanted
            ranges = [own[w.start : w.stop] for own, w in zip(ranges, wanted, strict=True)]
        return tuple(slice(each.start, each.stop, each.step) for each in ranges)

    def turned(self, values: np.ndarray) -> np.ndarray:
        """A tensor's values as the parameter has them, or the other way round."""
        return values.swapaxes(-1, -2) if self.transposed else values

    def copy(self, values: np.ndarray, target: np.ndarray) -> None:
        """Copies values that have been `turned`."""
        band = _BAND if self.transposed else target.shape[-1]
        for start in range(0, target.shape[-1], band):
            target[..., start : start + band] = values[..., start : start + band]


def pieces(config: DecoderConfig, family: Family) -> list[Piece]:
    """Those of all parameters but an adapter's."""
    found = [
        Piece((name,), (), f"{TABLES[name]}.weight", (config.vocab_size, width), 1, range(width))
        for name, width in config.tables.items()
    ]
    for name, weight in config.outer_weights.items():
        found += _pieces((name,), (), f"model.{_OUTER[name]}", weight, family)
    for stack, kind, layers in config.stacks:
        weights = kind.weights(config.width).items()
        for (index, layer), (name, weight) in itertools.product(enumerate(layers), weights):
            module = f"model.layers.{layer}.{family.name_of(name, kind.mixer)}"
            found += _pieces((stack, name), (index,), module, weight, family)
    return [piece for own in by_name(found).values() for piece in _joined(own, family)]


def by_name(found: list[Piece]) -> Mapping[str, list[Piece]]:
    grouped = collections.defaultdict(list)
    for piece in found:
        grouped[piece.name].append(piece)
    return grouped


def _pieces(
    path: Path, at: tuple[int, ...], module: str, weight: Weight, family: Family
) -> Iterator[Piece]:
    """Each as if it had its tensor to itself."""
    if isinstance(weight, Norm):
        name = module if module.endswith(".scale") else f"{module}.weight"
        yield Piece((*path, "scale"), at, name, (weight.width,), 0, range(weight.width))
        return
    if not isinstance(weight, Matrix):
        yield Piece(path, at, module, weight.shape, 0, range(weight.shape[0]))
        return
    kernel, bias, span = (*path, "kernel"), (*path, "bias"), range(weight.outputs)
    shape, count = (weight.outputs, weight.inputs), weight.experts
    if not count:
        yield Piece(kernel, at, f"{module}.weight", shape, 0, span, True)
        if weight.bias:
            yield Piece(bias, at, f"{module}.bias", shape[:1], 0, span)
    elif "{expert}" in module:
        for n in range(count):
            yield Piece(kernel, (*at, n), f"{module.format(expert=n)}.weight", shape, 0, span, True)
    elif family.interleaved:
        yield Piece(kernel, at, module, (count, *shape[::-1]), 2, span)
        if weight.bias:
            yield Piece(bias, at, f"{module}_bias", (count, shape[0]), 1, span)
    else:
        yield Piece(kernel, at, module, (count, *shape), 1, span, True)


def _joined(own: list[Piece], family: Family) -> Iterator[Piece]:
    """Shares a tensor out among the pieces that name it."""
    shape, start = list(own[0].shape), 0
    shape[own[0].axis] = total = sum(len(piece.span) for piece in own)
    for n, piece in enumerate(own):
        in_turn = range(start, start := start + len(piece.span))
        span = range(n, total, len(own)) if family.interleaved else in_turn
        yield piece._replace(shape=tuple(shape), span=span)
