"""Activation patching: one step is given another's state at one layer, where its turn opens."""

import random
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxplan.analysis.lens import Steps, read_positions
from jaxplan.data.batch import MicroBatch, PackingConfig
from jaxplan.data.examples import Example
from jaxplan.data.scoring import read_examples_with, run_forest
from jaxplan.model.decoder import Params
from jaxplan.model.model import Model, ModelSpec

# The indices of the step that is patched, and of the one whose state it gets.
StepPair = tuple[int, int]


def pairs_of(steps: Steps, into: str, source: str, count: int) -> list[StepPair]:
    """Draws up to `count` pairs of steps, each from two episodes, with no step used twice."""
    rng = random.Random(0)
    own, others = (
        rng.sample(found := np.flatnonzero(steps.situations == kind).tolist(), len(found))
        for kind in (into, source)
    )
    pairs = zip(own, others, strict=False)
    return [(a, b) for a, b in pairs if steps.episodes[a] != steps.episodes[b]][:count]


def patched(
    model: Model, steps: Steps, pairs: Sequence[StepPair], packing: PackingConfig
) -> Float[np.ndarray, "pairs layers"]:
    """The probability of asking for a rule, for a patch after each layer."""
    values: dict[StepPair, np.ndarray] = {}
    for apart in _apart(steps, pairs):
        sides = ([steps.examples[step].sides[0] for step in pair] for pair in apart)
        examples = [Example(tuple(own), number) for number, own in enumerate(sides)]
        read = read_examples_with(_read, model, examples, packing, steps.watched[0, :, 1])
        values |= zip(apart, read, strict=True)
    return np.array([values[pair] for pair in pairs])


def _apart(steps: Steps, pairs: Sequence[StepPair]) -> list[list[StepPair]]:
    """Groups in which no patched position lies on another prompt, as it would in one forest."""

    def clash(pair: StepPair, other: StepPair) -> bool:
        own = steps.examples[pair[0]].sides[0][0].tokens[:-1]
        prompts = (steps.examples[step].sides[0][0].tokens for step in other)
        return any(np.array_equal(own, prompt[: len(own)]) for prompt in prompts)

    groups: list[list[StepPair]] = []
    for pair in pairs:
        free = (g for g in groups if not any(clash(pair, o) or clash(o, pair) for o in g))
        if (group := next(free, None)) is None:
            groups.append(group := [])
        group.append(pair)
    return groups


def _read(
    spec: ModelSpec, params: Params, micro_batch: MicroBatch, asking: Float[Array, " vocab"]
) -> Float[Array, "rows slots layers"]:
    row, positions = read_positions(micro_batch)
    row, own, source = row[..., 0], positions[..., 0], positions[..., 1]

    def with_patch(patched_layer: Array) -> Array:
        def edit(hidden: Array, layer: Array) -> Array:
            # An empty slot has position 0 on both sides, so it changes nothing.
            changed = hidden.at[row, own].set(hidden[row, source])
            return jnp.where(layer == patched_layer, changed, hidden)

        hidden = run_forest(spec, params, micro_batch, edit).hidden
        return jax.nn.softmax(spec.bind(params).logits(hidden[row, own])) @ asking

    return jnp.moveaxis(jax.lax.map(with_patch, jnp.arange(spec.config.layers)), 0, 2)
