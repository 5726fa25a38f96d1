"""Which tokens each slot holds, in which pages. Prompts find their slot by token ids alone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxplan.inference.cache import SCRATCH
from jaxplan.model.attention.mask import BLOCK

_WORTH_SHARING = 8


class Placement(NamedTuple):
    """A prompt goes into `slot`, and has its first `cached` tokens from the slot `source`."""

    slot: int
    source: int
    cached: int


class Prompt:
    """Token ids, and a hash of those up to the end of each whole block."""

    def __init__(self, tokens: np.ndarray) -> None:
        self.tokens, hashes = tokens, [0]
        for start in range(0, len(tokens) - BLOCK + 1, BLOCK):
            hashes.append(hash((hashes[-1], tokens[start : start + BLOCK].tobytes())))
        self.hashes = np.array(hashes[1:], np.int64)

    def __len__(self) -> int:
        return len(self.tokens)


class Slots:
    """Keeps track of the chats that are in the cache, one in each slot.

    Slot s holds or is about to hold `tokens(s)`, of which `cached[s]` are computed. Slots with a
    common prefix share its whole pages. `peak_pages` is the most ever in use.
    """

    def __init__(self, count: int, context: int, page_tokens: int = BLOCK) -> None:
        blocks, self._page_tokens = -(-context // BLOCK), page_tokens
        self.pages = np.full((count, -(-context // page_tokens)), SCRATCH, np.int32)
        self.cached = np.zeros(count, np.int32)
        self.free = np.ones(count, bool)
        self.peak_pages = 1
        self._tokens = np.zeros((count, blocks + 1, BLOCK), np.int32)
        self._hashes = np.zeros((count, blocks), np.int64)
        self._lengths, self._prompt_lengths, self._last_used = np.zeros((3, count), np.int64)
        self._users = np.zeros(1 + self.pages.size, np.int32)
        self._spare: list[int] = []

    def tokens(self, slot: int) -> np.ndarray:
        return self._tokens[slot].reshape(-1)[: self._lengths[slot]]

    def matches(self, prompt: Prompt) -> np.ndarray:
        """For each slot, how many of the prompt's first tokens it has."""
        whole = (self._hashes[:, : len(prompt.hashes)] == prompt.hashes).sum(1)
        blocks = np.resize(prompt.tokens, (len(prompt.hashes) + 1, BLOCK))
        different = self._tokens[np.arange(len(whole)), whole] != blocks[whole]
        inside = np.where(different.any(1), different.argmax(1), BLOCK)
        return np.minimum(whole * BLOCK + inside, np.minimum(self._lengths, len(prompt)))

    def placements(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, Placement]]:
        """Those of `prompts` that can start now, by index. `take` each before asking for the next.

        Running episodes get their own slots back before a new one may take any.
        """
        newcomers, wanted = [], np.zeros_like(self.free)
        for index, prompt in enumerate(prompts):
            if not self.free.any():
                return
            matches = self.matches(prompt)
            if (slot := self._continued(matches)) is not None:
                yield index, Placement(slot, slot, min(matches[slot], self.cached[slot]))
                continue
            newcomers.append(index)
            if (best := matches == matches.max()).sum() == 1:
                wanted |= best
        for index in newcomers:
            if self.free.any() and (placement := self._for_newcomer(prompts[index], wanted)):
                yield index, placement

    def take(self, placement: Placement, prompt: Prompt, *, room: int) -> tuple[int, int] | None:
        """Gives the slot pages for `room` tokens.

        If the page that it goes on writing in is another's too, returns that and the page to copy
        it to.
        """
        slot, source, cached = placement
        # The last token is always run again, as its logits aren't kept.
        self.cached[slot] = cached = min(cached, len(prompt) - 1)
        whole, own = cached // self._page_tokens, self.pages[slot]
        inherited = self.pages[source, : -(-cached // self._page_tokens)].copy()
        self._users[inherited] += 1
        self._give_up(own[own != SCRATCH])
        own[:], own[: len(inherited)], copy = SCRATCH, inherited, None
        if whole < len(inherited) and self._users[own[whole]] > 1:
            self._give_up(inherited[whole:])
            own[whole] = self._new_page()
            copy = (int(inherited[whole]), int(own[whole]))
        for place in range(len(inherited), -(-room // self._page_tokens)):
            own[place] = self._new_page()
        self._hashes[slot], self._hashes[slot, : len(prompt.hashes)] = 0, prompt.hashes
        self._lengths[slot] = self._prompt_lengths[slot] = len(prompt)
        self.tokens(slot)[:], self.free[slot] = prompt.tokens, False
        return copy

    def append(self, slot: int, tokens: list[int]) -> None:
        """Records decoded tokens. All but the last are then in the cache."""
        self._lengths[slot] += len(tokens)
        self.tokens(slot)[-len(tokens) :] = tokens
        self.cached[slot] += len(tokens)

    def release(self, slot: int) -> None:
        hashes = Prompt(self.tokens(slot)).hashes
        self._hashes[slot, : len(hashes)] = hashes
        self.free[slot], self._last_used[slot] = True, self._last_used.max() + 1

    def _continued(self, matches: np.ndarray) -> int | None:
        """The free slot whose last prompt this one goes on from, as an episode's next turn does."""
        lengths = self._prompt_lengths
        candidates = np.where(self.free & (lengths > 0) & (matches >= lengths), matches, 0)
        return int(candidates.argmax()) if candidates.any() else None

    def _for_newcomer(self, prompt: Prompt, wanted: np.ndarray) -> Placement | None:
        """Places a new chat. A `wanted` slot is kept for the waiting prompt whose start it has."""
        matches = self.matches(prompt)  # Each slot taken since the first look may have changed it.
        ready = np.minimum(matches, self.cached)
        if matches.max() >= ready.max() + _WORTH_SHARING:
            return None  # Another slot is about to compute this prefix, and it can then be shared.
        source = int(ready.argmax())
        if len(spare := np.flatnonzero(self.free & ~wanted)):
            slot = int(spare[self._last_used[spare].argmin()])
        elif self.free[source]:
            slot = source
        else:
            return None  # The source is at work, so a slot will soon be free.
        if ready[source] < ready[slot] + _WORTH_SHARING:
            source = slot
        return Placement(slot, source, ready[source])

    def _new_page(self) -> int:
        if not self._spare:
            self._spare.append(self.peak_pages)
            self.peak_pages += 1
        self._users[page := self._spare.pop()] = 1
        return page

    def _give_up(self, pages: np.ndarray) -> None:
        self._users[pages] -= 1
        self._spare += pages[self._users[pages] == 0].tolist()
