"""What a logged turn does, and whether another turn does the same."""

import json
from typing import Any

from jaxplan import Message
from jaxplan.core import turns
from jaxplan.core.tools import Call
from jaxplan.knowledge.similarity import rouge_l

_SAME_WORDS = 0.8


def action_of(turn: Message) -> str | None:
    """A turn's calls, or its "Action:", in the one spelling that makes equal actions equal."""
    calls = [Call(call.name, dict(call.arguments)) for call in turn.tool_calls]
    if not calls and (action := turns.whole_action(turn.content)):
        if not (call := Call.parse(action)):
            return " ".join(action.split())
        calls = [call]
    return "\n".join(sorted(str(Call(c.name, _plain(c.arguments))) for c in calls)) or None


def does_the_same(turn: Message, logged: Message) -> bool:
    """Plain words match if they are nearly the same words."""
    if (action := action_of(logged)) or action_of(turn):
        return action == action_of(turn)
    return rouge_l(turn.content, logged.content) >= _SAME_WORDS


def arguments_of(turn: Message) -> str | None:
    """The text that an action has been given, without the names of tools and parameters."""
    if turn.tool_calls:
        return " ".join(_values([dict(call.arguments) for call in turn.tool_calls]))
    if not (action := turns.whole_action(turn.content)):
        return None
    if call := Call.parse(action):
        return " ".join(_values(call.arguments))
    return action.removeprefix(turns.first_word(action))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return " ".join(value.split()) if isinstance(value, str) else value


def _values(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return [text for each in inner for text in _values(each)]
    if value is None or isinstance(value, bool):
        return []
    return [value if isinstance(value, str) else json.dumps(value)]
