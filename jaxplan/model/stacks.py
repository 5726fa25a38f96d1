"""Groups layers into stacks, so that a decoder compiles each kind of layer only a few times."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxplan.model.layer import LayerConfig


class Stack(NamedTuple):
    """Layers of one shape, whose weights are stacked on a first axis under `name`."""

    name: str
    kind: LayerConfig
    layers: range


def scans(layers: Sequence[LayerConfig]) -> tuple[tuple[Stack, ...], ...]:
    """Cuts the layers into repeating patterns. Each is one scan, with a stack for each place.

    Stored weights are named by this, so it must give the same for the same layers in every release.
    """
    kinds, found, start = [layer.stackable() for layer in layers], [], 0
    names = itertools.chain(["layers"], (f"layers_{n}" for n in itertools.count(1)))
    while start < len(kinds):
        period, length = _pattern(kinds[start:])
        places = range(start, start + period)
        start += length
        found.append(tuple(Stack(next(names), kinds[n], range(n, start, period)) for n in places))
    return tuple(found)


def unrolled_scan(step: Callable, carry: Any, inputs: Any) -> tuple[Any, Any]:
    """`jax.lax.scan` with no loop. With `unroll`, that still stacks what a backward pass keeps."""
    leaves, structure = jax.tree.flatten(inputs)
    results = []
    for own in zip(*map(jnp.unstack, leaves), strict=True):
        carry, result = step(carry, jax.tree.unflatten(structure, own))
        results.append(result)
    return carry, jax.tree.map(lambda *each: jnp.stack(each), *results)


def _pattern(kinds: Sequence[LayerConfig]) -> tuple[int, int]:
    """The shortest period that repeats over the most layers from the start, and how many."""
    best = (1, 1)
    for period in range(1, len(kinds) // 2 + 1):
        same = next((n for n, kind in enumerate(kinds) if kind != kinds[n % period]), len(kinds))
        if same >= 2 * period and (length := same - same % period) > best[1]:
            best = (period, length)
    return best
