"""Where a prompt can take up a recurrent layer's state, which can't be wound back.

A prompt leaves a snapshot near its end, for the episode's next turn, and one where it parts from
the other chats, for the next to part there. A snapshot is found by the tokens that led to it.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from jaxplan.inference.cache import state_count
from jaxplan.inference.slots import Placement

# A template may end a prompt with a few tokens that the next prompt no longer has.
_MARGIN = 16


class Route(NamedTuple):
    """A prompt is computed from `start`. `states` has the snapshots on its way, by position."""

    start: int
    states: dict[int, int]


def own_state(slot: int) -> int:
    return 1 + slot


class Snapshots:
    """They are taken at multiples of `step`, which are the ends of the prefill's chunks."""

    def __init__(self, slots: int, step: int) -> None:
        self._step, self._spare = step, list(range(own_state(slots), state_count(slots)))
        self._by_key: dict[bytes, int] = {}  # The least recently used is first.
        self._awaited: set[int] = set()

    def route(self, tokens: np.ndarray, placement: Placement) -> Route:
        """A snapshot that it names is kept until `prefilled`."""
        digest, keys, step = hashlib.blake2b(), {}, self._step
        for end in range(step, len(tokens) - 1, step):
            digest.update(tokens[end - step : end].tobytes())
            keys[end] = digest.digest()
        cached = [end for end in keys if end <= placement.cached]
        start = max((end for end in cached if keys[end] in self._by_key), default=0)
        near_the_end = (len(tokens) - _MARGIN) // step * step
        is_next_turn = start and placement.source == placement.slot
        parting = start if is_next_turn else max(cached, default=0)
        wanted = (start, near_the_end, parting)
        states = {end: self._state(keys[end]) for end in wanted if end >= start and end in keys}
        return Route(start, {end: state for end, state in states.items() if state is not None})

    def prefilled(self) -> None:
        self._awaited.clear()

    def _state(self, key: bytes) -> int | None:
        if key not in self._by_key and not self._spare:
            if self._by_key[oldest := next(iter(self._by_key))] in self._awaited:
                return None
            self._spare.append(self._by_key.pop(oldest))
        state = self._by_key.pop(key) if key in self._by_key else self._spare.pop()
        self._by_key[key] = state
        self._awaited.add(state)
        return state
