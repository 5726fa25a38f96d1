"""Chats, as turns or as a question and its answer, with the fields that stand beside them."""

from collections.abc import Iterable

from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation, Message
from jaxplan.core.rows import Row
from jaxplan.data.layouts import tool_calls, transcripts
from jaxplan.data.layouts.messages import MEDIA_KEYS, REASONING_KEYS, Turns, turns_of
from jaxplan.data.layouts.values import (
    decoded,
    filled,
    holds_turns,
    listed,
    objects_in,
    present,
    substantial,
)

CHAT_KEYS = ("messages", "conversations", "conversation", "traj")
# A row's question is all of these that it has, in this order. Its answer is the first of those.
QUESTION_KEYS = (
    *("instruction", "context", "article", "passage"),
    *("prompt", "query", "question", "problem", "message_1", "input"),
)
ANSWER_KEYS = (
    *("completion", "output", "response"),
    *("generation", "solution", "answer", "target", "summary", "message_2"),
)
_SYSTEM_KEYS = (
    *("system", "system_prompt", "sys_prompt", "system_message"),
    *("system_instruction", "instructions", "developer"),
)
_EMPTY: tuple[object, ...] = (None, "", [])
_NO_PLACE = dict.fromkeys(MEDIA_KEYS, "jaxplan trains on text alone. Remove the row") | {
    "documents": "jaxplan has no place for them. Write them in a turn",
    "rejected_tools": 'the two sides of a pair share their "tools". Remove the key',
    "chat_template_kwargs": "jaxplan renders every row with the same settings. Remove the key",
}


def chat_keys(row: Row) -> list[str]:
    """Finds the keys that hold a row's turns, or that should and hold something else."""
    lists = [key for key in CHAT_KEYS if isinstance(decoded(row.get(key)), list)]
    return present(row, lists) or [key for key in CHAT_KEYS[:2] if key in row]


def conversation(row: Row) -> Conversation:
    turns = chat_in(row)
    # A log of a request keeps the reply beside the turns that were sent.
    if (keys := present(row, ANSWER_KEYS[:3])) and turns and turns[-1].role != "assistant":
        reply = _answer(row, keys[0])
        if not is_within(turns[-2:], reply):
            turns = (*(all_unlearned(turns) if keys[0] == "completion" else turns), *reply)
    require_within(turns, row, (*QUESTION_KEYS, *substantial(row, REASONING_KEYS), "history"))
    return Conversation(turns)


def chat_in(row: Row) -> Turns:
    first, *others = chat_keys(row)
    turns = turns_of(row, first)
    for other in others:
        if isinstance(row[other], list) and turns_of(row, other) != turns:
            raise InputError(
                f'"{first}" and "{other}" differ. Name one with --field, or remove one.'
            )
    return turns


def answered(row: Row) -> Conversation:
    """Reads a row with a question and its answer. Before a `completion`, no turn is learned."""
    key = (present(row, ANSWER_KEYS) or [key for key in ANSWER_KEYS if key in row])[0]
    if all(row.get(each) in _EMPTY for each in QUESTION_KEYS):
        raise InputError(f'it has "{key}", but its "prompt" or "input" is missing, null or empty.')
    if revised := substantial(row, ("corrected", "revision")):
        raise InputError(f'"{revised[0]}" overrules "{key}". Keep one of them, as "{key}".')
    prompt = prompt_of(row)
    if key == "completion" or any(holds_turns(row.get(each)) for each in QUESTION_KEYS):
        prompt = all_unlearned(prompt)
    if key != "completion" and transcripts.is_transcript(row[key]):
        turns = prompt[:-1] + transcripts.continued(prompt[-1].content, row[key])
        require_within(turns, row, substantial(row, REASONING_KEYS))
        return Conversation(turns)
    return Conversation(prompt + _answer(row, key))


def _answer(row: Row, key: str) -> Turns:
    """The turns of an answer. The first takes any reasoning and calls that stand beside it."""
    calls = [name for name in objects_in(row) if name in tool_calls.CALL_KEYS]
    beside = {name: row[name] for name in (*substantial(row, REASONING_KEYS), *calls)}
    if not beside:
        return turns_of(row, key, "assistant")
    said = row[key] if holds_turns(row[key]) else {"role": "assistant", "content": row[key]}
    first, *rest = listed(said)
    return turns_of({key: [beside | filled(first), *rest]}, key, "assistant")


def prompt_of(row: Row) -> Turns:
    """Any `history`, and then the question. It is empty if the row asks nothing."""
    keys = [key for key in QUESTION_KEYS if row.get(key) not in _EMPTY]
    for name in substantial(row, ("choices", "options")):
        asked = "".join(str(row[key]) for key in keys)
        if not all(str(option) in asked for option in listed(decoded(row[name]))):
            raise InputError(f'it has "{name}", which would be lost. Write them in the question.')
    history = turns_of(row, "history") if present(row, ["history"]) else ()
    if chat := next((key for key in keys if holds_turns(row[key])), None):
        turns = history + turns_of(row, chat, "user")
        require_within(turns, row, keys)
        return turns
    texts = {key: turns_of(row, key, "user")[0].content for key in keys}
    # A prompt may be the other fields in a template. Beside an output, that may hold the answer.
    quoted = [key for key in texts if key != "prompt" and texts[key] in texts.get("prompt", "")]
    for key in ["prompt"] if "instruction" in quoted and "output" in row else quoted:
        del texts[key]
    question = "\n\n".join(dict.fromkeys(texts.values()))
    return (*history, Message("user", question)) if question else history


def opened(row: Row, turns: Turns) -> Turns:
    """The turns, after any system turn that the row keeps beside them."""
    if keys := present(row, _NO_PLACE):
        raise InputError(
            f'it has "{keys[0]}", and {_NO_PLACE[keys[0]]}, or rename the key if it is metadata.'
        )
    keys = present(row, _SYSTEM_KEYS)
    if keys and not (turns and turns[0].role == "system"):
        turns = (Message("system", _text(turns_of(row, keys[0], "system"))), *turns)
    require_within(turns, row, keys)
    if turns and turns[0].role == "assistant":  # No prompt leads to a greeting.
        return (turns[0].unlearned(), *turns[1:])
    return turns


def require_within(turns: Turns, row: Row, keys: Iterable[str]) -> None:
    """Refuses a row if one of these keys has text that is not in its turns, and would be lost."""
    for key in present(row, keys):
        try:
            is_copy = is_within(turns, turns_of(row, key, None if key == "history" else "user"))
        except InputError:
            is_copy = False
        if not is_copy:
            raise InputError(
                f'its "{key}" is not in its turns, and would be lost. Write it in a turn, or '
                "rename the key if it is metadata."
            )


def all_unlearned(turns: Turns) -> Turns:
    return tuple(message.unlearned() for message in turns)


def is_within(turns: Turns, others: Turns) -> bool:
    """Whether the turns have the text of the others, in any case and spacing."""
    whole = _words(_text(turns) + "".join(message.reasoning for message in turns))
    return all(_words(message.content) in whole for message in others)


def _text(turns: Turns) -> str:
    return "\n\n".join(message.content for message in turns)


def _words(text: str) -> str:
    return " ".join(text.casefold().split())
