"""The prompt of every turn of a chat, in a time that grows with the chat's length, not its square.

A template renders whole chats only, and may rewrite earlier turns as a chat grows. So each prompt
is rendered from the chat's opening and its last few turns, and the ids of the turns between are
carried over. The last prompt is checked against the whole chat's. If a template has rewritten what
was carried over, or counts its turns, every prompt is rendered whole.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# A message as `apply_chat_template` takes it.
Turn = dict[str, Any]
# The ids of the prompt that some turns make, for the assistant turn at an index of the chat.
Render = Callable[[Sequence[Turn], int], list[int]]

_WINDOW = 8


class Prefix(NamedTuple):
    """A prompt is the first `shared` ids of the one before it, and then the `rest`."""

    shared: int
    rest: list[int]


def prefixes(turns: Sequence[Turn], indices: Sequence[int], render: Render) -> list[Prefix]:
    """The prompt for the turn at each of `indices`, which rise."""
    return _from_windows(turns, indices, render) or [
        Prefix(0, render(turns[:index], index)) for index in indices
    ]


def common_length(a: Sequence[Any], b: Sequence[Any]) -> int:
    """The length of the prefix that two sequences share."""
    differences = (n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))


def _from_windows(turns: Sequence[Turn], indices: Sequence[int], render: Render) -> list[Prefix]:
    """Builds each prompt from a window of recent turns. Empty if the template forbids that."""
    found: list[Prefix] = []
    settled: list[int] = []
    head: list[int] = []
    opening: Sequence[Turn] = ()
    system = turns[:1] if turns[0]["role"] == "system" else ()
    start = shared = 0
    for index in indices:
        ids = render([*opening, *turns[start:index]], index)
        if ids[: len(head)] != head:
            return []
        tail = ids[len(head) :]
        found.append(Prefix(shared, settled[shared:] + tail))
        shared = len(settled)
        if index == indices[-1]:
            return found if not start or render(turns[:index], index) == settled + tail else []
        if index - start > _WINDOW and indices[-1] - index > _WINDOW:
            # Templates want a question first, and a call before its results.
            asked = [turn for turn in [*opening, *turns[start:index]] if turn["role"] == "user"]
            start = next((n for n in range(index - 1, 0, -1) if turns[n]["role"] != "tool"), 0)
            opening = [*system, *(() if turns[start]["role"] == "user" else asked[-1:])]
            shorter = render([*opening, *turns[start:index]], index)
            same = common_length(tail[::-1], shorter[::-1])
            settled += tail[: len(tail) - same]
            head = shorter[: len(shorter) - same]
    return found
