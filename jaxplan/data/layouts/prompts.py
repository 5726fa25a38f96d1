"""A chat that a program hands to a model or an agent, which needs no answer to learn."""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation, Message
from jaxplan.data.layouts import chats, tool_calls

Prompt = Iterable[Message | Mapping[str, Any]] | Mapping[str, Any]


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
