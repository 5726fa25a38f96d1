import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxplan.data.forest import shared_prefix
from jaxplan.inference.cache import SCRATCH
from jaxplan.inference.slots import Placement, Prompt, Slots
from jaxplan.model.attention.mask import BLOCK

COUNT, CONTEXT = 3, 4 * BLOCK
near_an_edge = st.builds(lambda n, d: n * BLOCK + d, st.integers(1, 3), st.integers(-2, 2))
lengths = near_an_edge | st.integers(1, 3 * BLOCK)


@given(st.lists(st.tuples(st.integers(0, COUNT - 1), lengths, lengths, st.integers(1, 5))))
def test_each_slots_pages_hold_its_own_tokens_whatever_the_others_do(requests):
    """The stand-in cache holds, for each token, the sum of the tokens up to it."""
    slots, pool = Slots(COUNT, CONTEXT), np.zeros((1 + COUNT * 4, BLOCK), int)
    for slot, length, changed, new in requests:
        tokens = np.ones(length, np.int32)
        tokens[changed:] = 2
        matches = slots.matches(prompt := Prompt(tokens))
        held = [slots.tokens(other) for other in range(COUNT)]
        assert matches.tolist() == [shared_prefix(own, tokens) for own in held]
        ready = np.minimum(matches, slots.cached)
        source = int(ready.argmax())
        if copy := slots.take(Placement(slot, source, ready[source]), prompt, room=length + new):
            pool[copy[1]] = pool[copy[0]]
        written = np.arange(slots.cached[slot], length + new - 1)
        slots.cached[slot] = length - 1
        slots.append(slot, [1] * new)
        slots.release(slot)
        pages = slots.pages[slot, written // BLOCK]
        assert SCRATCH not in pages
        pool[pages, written % BLOCK] = slots.tokens(slot).cumsum()[written]
        for other, cached in enumerate(slots.cached):
            stored = pool[slots.pages[other]].reshape(-1)
            assert stored[:cached].tolist() == slots.tokens(other).cumsum()[:cached].tolist()
