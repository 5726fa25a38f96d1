"""A chat that a program hands to a model or an agent, which needs no answer to learn."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation, Message
from jaxplan.core.rows import Row
from jaxplan.core.spelling import snake_case
from jaxplan.core.turns import after_instruction
from jaxplan.data.layouts import chats, pairs, tool_calls
from jaxplan.data.layouts.messages import turns_of
from jaxplan.data.layouts.values import filled

Prompt = Iterable[Message | Mapping[str, Any]] | Mapping[str, Any]


def unanswered(row: Row, where: str, field: str | None = None) -> Conversation | None:
    """The prompt in a row that has a question and no answer, or a chat with no turn to learn."""
    given = filled(row)
    if given.keys() & {*chats.ANSWER_KEYS, *pairs.CHOSEN_KEYS, "steps"}:
        return None
    keys = [snake_case(field)] if field else chats.chat_keys(given)
    try:
        turns = turns_of(given, keys[0]) if keys and keys[0] in given else chats.prompt_of(given)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if (
        not turns
        or turns[-1].role == "assistant"
        or any(message.is_learned for message in after_instruction(turns))
    ):
        return None
    chat = parse_prompt({**given, "messages": turns}, where)
    return dataclasses.replace(chat, source=where)


def parse_prompt(prompt: Prompt, where: str) -> Conversation:
    """Takes a list of messages or of dictionaries, or a row that has such a list as `messages`."""
    row = dict(prompt) if isinstance(prompt, Mapping) else {"messages": prompt}
    if isinstance(given := row.get("messages"), str) or not isinstance(given, Iterable):
        raise InputError(
            f'{where} must be a list of messages: [{{"role": "user", "content": ...}}].'
        )
    messages: tuple[Any, ...] = tuple(given)
    try:
        if not all(isinstance(each, Message) for each in messages):
            turns = [each.to_json() if isinstance(each, Message) else each for each in messages]
            messages = chats.conversation(row | {"messages": turns}).messages
        chat = Conversation(chats.opened(row, messages), tools=tool_calls.schemas_of(row))
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if not any(message.role == "user" for message in chat.messages):
        raise InputError(f"{where} has no task. Give it as a user's message.")
    return chat
