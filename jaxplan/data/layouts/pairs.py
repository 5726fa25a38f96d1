"""Preference pairs, whose prompt may stand beside the two sides or at the start of both."""

import re

from jaxplan.core.errors import InputError
from jaxplan.core.prefixes import common_length
from jaxplan.core.records import Pair
from jaxplan.core.rows import Row
from jaxplan.data.layouts import chats, marks
from jaxplan.data.layouts.messages import Turns, turns_of
from jaxplan.data.layouts.values import decoded, present

CHOSEN_KEYS = ("chosen", "chosen_response", "chosen_messages", "preferred_output")
REJECTED_KEYS = ("rejected", "rejected_response", "rejected_messages", "non_preferred_output")

_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")


def side_keys(row: Row) -> list[str]:
    """The keys that hold a side. Beside a whole chat, `"chosen": false` is a mark instead."""
    keys = [key for key in CHOSEN_KEYS + REJECTED_KEYS if row.get(key) not in (None, "")]
    has_own = chats.chat_keys(row) or present(row, chats.ANSWER_KEYS)
    is_lone_mark = has_own and keys in (["chosen"], ["rejected"])
    if is_lone_mark and marks.number(row[keys[0]]) is not None:
        return []
    keys = [key for key in keys if not isinstance(row[key], bool)]
    return keys and [key for key in CHOSEN_KEYS + REJECTED_KEYS if key in row]


def pair(row: Row) -> Pair:
    keys = side_keys(row)
    if not (worse := [key for key in keys if key in REJECTED_KEYS]):
        raise InputError('"rejected" is null or missing, and a pair needs both sides.')
    chat = chats.chat_in(row) if chats.chat_keys(row) else ()
    rejected = _side(row, worse[0])
    if better := [key for key in keys if key in CHOSEN_KEYS] or present(row, chats.ANSWER_KEYS):
        chosen = _side(row, better[0])
    elif worse[0] == "rejected" or not chat:
        raise InputError('"chosen" is null or missing, and a pair needs both sides.')
    else:  # ms-swift's messages end with the chosen side.
        asked = [n + 1 for n, message in enumerate(chat) if message.role == "user"]
        chosen = chat[max(asked, default=0) if worse[0] == "rejected_response" else 0 :]
    for side in (chosen, rejected):
        if side and _are_alike(chat[-len(side) :], side):
            chat = chat[: -len(side)]
    if chat:
        chats.require_within(chat + chosen, row, (*chats.QUESTION_KEYS, "history"))
    return _with_prompt(chat or chats.prompt_of(row), chosen, rejected)


def _side(row: Row, key: str) -> Turns:
    if key.endswith("_messages"):
        return turns_of(row, key)
    if isinstance(text := row[key], str) and not present(row, chats.QUESTION_KEYS):
        # Anthropic's HH pairs spell a whole chat out.
        before, *said = _SPEAKER.split(text)
        if not before and said[:1] == ["Human"]:
            roles = ("user" if name == "Human" else "assistant" for name in said[::2])
            turns = [{"role": r, "content": c} for r, c in zip(roles, said[1::2], strict=True)]
            return turns_of({key: turns}, key)
    return turns_of({key: decoded(text)} if key.endswith("_output") else row, key, "assistant")


def _with_prompt(prompt: Turns, chosen: Turns, rejected: Turns) -> Pair:
    shared = chosen[: common_length(chats.all_unlearned(chosen), chats.all_unlearned(rejected))]
    # Where the sides are whole chats, the prompt is absent or says again what they start with.
    if _are_alike(prompt, shared[: len(prompt)]) or _is_asked(prompt, shared):
        ends = [n + 1 for n, message in enumerate(shared) if message.role != "assistant"]
        prompt = shared[: max(ends, default=0)]
        chosen, rejected = chosen[len(prompt) :], rejected[len(prompt) :]
    if not prompt:
        raise InputError('it has no "prompt", and its sides don\'t start with the same user turn.')
    return Pair(prompt, chosen, rejected)


def _are_alike(turns: Turns, others: Turns) -> bool:
    """Whether they differ at most in their marks."""
    return chats.all_unlearned(turns) == chats.all_unlearned(others)


def _is_asked(prompt: Turns, shared: Turns) -> bool:
    """Whether the prompt is among the questions in the chat that both sides start with."""
    asked = tuple(message for message in shared if message.role == "user")
    if not asked or shared[0].role == "assistant":
        return False
    return [message.role for message in prompt] == ["user"] and chats.is_within(asked, prompt)
