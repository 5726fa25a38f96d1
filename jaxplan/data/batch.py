"""Forest batches: a list of examples as the arrays that a compiled step takes."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float, Int

from jaxplan.data.examples import Example
from jaxplan.data.forest import grow
from jaxplan.data.packing import SCORED_PER_TOKEN, choose_lengths, pack
from jaxplan.model.attention.mask import BLOCK
from jaxplan.model.sharding import ROWS, row_shards

SIDES = 2
_MIN_MICRO_BATCHES = 8
_SAMPLED_BATCHES = 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class PackingConfig:
    """The shape of a micro-batch. It decides memory and speed, never a result.

    Rows have one of `lengths`, by default `row_tokens`, or are as long as an example needs. With
    a sequence axis, `row_tokens` is each device's part of the longest row.
    """

    row_tokens: int = 1024
    rows_per_device: int = 1
    lengths: tuple[int, ...] = ()

    @property
    def row_lengths(self) -> tuple[int, ...]:
        return self.lengths or (max(self.row_tokens // BLOCK, 1) * BLOCK,)

    def height(self, mesh: Mesh) -> int:
        return row_shards(mesh) * self.rows_per_device

    def fitted(self, batches: Iterable[Sequence[Example]], count: int, mesh: Mesh) -> Self:
        """With the lengths, up to `row_tokens`, that suit the first of `count` such batches."""
        lengths = choose_lengths(
            itertools.islice(batches, min(count, _SAMPLED_BATCHES)),
            batches=count,
            longest=self.row_tokens * mesh.shape["sequence"],
            rows_at_once=self.height(mesh),
        )
        return dataclasses.replace(self, lengths=lengths)


class MicroBatch(NamedTuple):
    """What the devices work on at once. Each row is a forest that holds whole examples.

    A slot is a place for one example in a row, and a side is a pair's chosen or rejected half.
    """

    tokens: Int[Array, "rows tokens"]
    positions: Int[Array, "rows tokens"]
    ends: Int[Array, "rows tokens"]
    # The distinct predictions: the index of the token before, and the token that follows it.
    parents: Int[Array, "rows tokens"]
    targets: Int[Array, "rows tokens"]
    prediction_count: Int[Array, " rows"]
    # The scored tokens: their prediction, their example's slot and side, and their weight.
    predictions: Int[Array, "rows scored"]
    segments: Int[Array, "rows scored"]
    weights: Float[Array, "rows scored"]
    # Each slot's index in the batch (-1 if it is empty), and its reference log-probabilities.
    examples: Int[Array, "rows slots"]
    reference: Float[Array, "rows slots 2"]
    # For a policy gradient: each scored token's advantage, and its log-probability under the
    # policy that wrote it and under the reference.
    advantages: Float[Array, "rows scored"]
    old_logprobs: Float[Array, "rows scored"]
    reference_logprobs: Float[Array, "rows scored"]
    # How many sequences end at each token.
    endings: Int[Array, "rows tokens"]

    def sum_by_side(self, values: Float[Array, "rows scored"]) -> Float[Array, "rows slots 2"]:
        """Weighted sums over each example's scored tokens: chosen or only side, then rejected."""
        rows, slots = self.examples.shape
        sums = jax.vmap(lambda v, s: jax.ops.segment_sum(v, s, slots * SIDES))
        return sums(values * self.weights, self.segments).reshape(rows, slots, SIDES)

    def tokens_by_side(self) -> Float[Array, "rows slots 2"]:
        return self.sum_by_side(jnp.ones_like(self.weights))


class Batch(NamedTuple):
    """Micro-batches stacked on a first axis. Only the first `used` of them are computed."""

    micro_batches: MicroBatch
    used: np.ndarray
    has_pairs: np.ndarray

    def micro_batch(self, index: int | Array) -> MicroBatch:
        return jax.tree.map(lambda array: array[index], self.micro_batches)


def forest_batch(
    examples: Sequence[Example], packing: PackingConfig, *, mesh: Mesh, slots: int
) -> Batch:
    """Packs examples into rows of forests, and puts those on the mesh.

    `slots` is the most examples that any batch will have, so that all have the same shape. Every
    host makes the same plan, and then lays out only the rows of its own devices.
    """
    height = packing.height(mesh)
    length, plan = pack(examples, packing.row_lengths, rows_at_once=height)
    count = -(-len(plan) // height)
    capacity = max(_MIN_MICRO_BATCHES, 1 << (count - 1).bit_length())
    sharding = NamedSharding(mesh, P(None, ROWS))
    parts = sharding.devices_indices_map((capacity, height))
    own = sorted({row for device in mesh.local_devices for row in range(height)[parts[device][1]]})
    empty = _row(examples, [], length, slots)
    rows = [
        _row(examples, plan[n], length, slots) if n < len(plan) else empty
        for n in (start + row for start in range(0, capacity * height, height) for row in own)
    ]

    def joined(column: Sequence[np.ndarray]) -> Array:
        local = np.stack(column).reshape(capacity, len(own), *column[0].shape)
        shape = (capacity, height, *column[0].shape)
        return jax.make_array_from_process_local_data(sharding, local, shape)

    stacked = MicroBatch._make(map(joined, zip(*rows, strict=True)))
    return Batch(stacked, np.array(count, np.int32), np.array(len(examples[0].sides) == SIDES))


def batch_shapes(packing: PackingConfig, *, mesh: Mesh, slots: int) -> Batch:
    """A batch of full rows, as shapes."""
    leading = (_MIN_MICRO_BATCHES, packing.height(mesh))
    empty = _row([], [], packing.row_tokens * mesh.shape["sequence"], slots)
    shapes = MicroBatch._make(jax.ShapeDtypeStruct((*leading, *a.shape), a.dtype) for a in empty)
    return Batch(shapes, np.array(1, np.int32), np.array(True))


def _row(
    examples: Sequence[Example], members: list[int], length: int, slots: int
) -> tuple[np.ndarray, ...]:
    """The fields of `MicroBatch` for one row."""
    sequences = [
        (slot * SIDES + side, sequence)
        for slot, index in enumerate(members)
        for side, side_sequences in enumerate(examples[index].sides)
        for sequence in side_sequences
    ]
    forest = grow([sequence.tokens for _, sequence in sequences], length)
    parent_of, endings = np.zeros((2, length), np.int32)
    nodes, segments = np.zeros((2, SCORED_PER_TOKEN * length), np.int32)
    weights, policy_inputs = np.zeros(len(nodes), np.float32), np.zeros((len(nodes), 3), np.float32)
    used = 0
    for (segment, sequence), path in zip(sequences, forest.paths, strict=True):
        parent_of[path[1:]] = path[:-1]
        endings[path[-1:]] += 1
        scored = np.flatnonzero(sequence.weights)
        span = slice(used, used + len(scored))
        nodes[span], segments[span], weights[span] = path[scored], segment, sequence.weights[scored]
        policy_inputs[span] = 0 if sequence.policy_inputs is None else sequence.policy_inputs
        used = span.stop
    distinct, predictions = np.unique(nodes[:used], return_inverse=True)
    reference = np.zeros((slots, SIDES), np.float32)
    for slot, index in enumerate(members):
        reference[slot, : len(examples[index].reference)] = examples[index].reference
    return (
        *(forest.tokens, forest.positions, forest.ends),
        *(_padded(parent_of[distinct], length), _padded(forest.tokens[distinct], length)),
        np.array(len(distinct), np.int32),
        *(_padded(predictions, len(nodes)), segments, weights),
        *(_padded(members, slots, fill=-1), reference, *policy_inputs.T, endings),
    )


def _padded(values: np.ndarray | list[int], length: int, fill: int = 0) -> np.ndarray:
    padded = np.full(length, fill, np.int32)
    padded[: len(values)] = values
    return padded
