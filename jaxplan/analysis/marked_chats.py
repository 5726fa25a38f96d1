"""The lens on any chats, whose turns say by their markers what kind of thinking they took."""

import asyncio
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from jaxplan.analysis.frames import Layers
from jaxplan.analysis.lens import LabelledStep
from jaxplan.core import hosts, markup, turns
from jaxplan.core.errors import ContextOverflowError, InputError, require_number
from jaxplan.core.progress import warn_once
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import Conversation, Message, Situation
from jaxplan.core.rows import PlainText
from jaxplan.core.waiting import wait_for
from jaxplan.data.batch import PackingConfig
from jaxplan.data.layouts import MarkedBadError, parse_example
from jaxplan.data.layouts.prompts import unanswered
from jaxplan.inference.engine import Engine
from jaxplan.model.attention.mask import BLOCK
from jaxplan.model.model import Model, require_model
from jaxplan.model.vocabulary import with_situation_tokens

_TURN_TOKENS = 64


def lens(
    model: Model, rows: Iterable[Mapping[str, Any] | str], *, row_tokens: int = 4096
) -> Layers:
    """Reads a model layer by layer at each assistant turn of some chats, in any layout.

    A turn with `[Knowledge]` is a knowledgeable step, one with `[Reflection]` a slow step, and any
    other a fast one. Turns that training would not learn are only context. A prompt, which is a
    text or a row with no answer, is read at the turn that the model itself gives. A model that
    lacks the situation tokens gets them as training would give them. `row_tokens` is as for
    `make_batch`.
    """
    require_model(model)
    require_number("row_tokens", row_tokens, least=BLOCK)
    if isinstance(rows, str | Mapping) or not isinstance(rows, Iterable):
        raise InputError('`rows` must be a list of prompts or rows, such as [{"messages": [...]}].')
    named = ((f"rows[{n}]", {"prompt": r} if isinstance(r, str) else r) for n, r in enumerate(rows))
    return lens_on(model, chats_in(named), PackingConfig(row_tokens=row_tokens))


def lens_on(model: Model, chats: Iterable[Conversation], packing: PackingConfig) -> Layers:
    model, chats = with_situation_tokens(model), list(chats)
    if not all(map(_is_answered, chats)):
        engine, prompts = Engine(model), chats
        chats = hosts.on_lead(lambda: wait_for(_answered(engine, prompts)))
    if not (steps := [step for n, chat in enumerate(chats) for step in _steps_in(chat, n)]):
        raise InputError("The rows have no assistant turn for the lens to read.")
    return Layers(model, steps, packing)


def chats_in(rows: Iterable[tuple[str, Any]], field: str | None = None) -> Iterator[Conversation]:
    """Each row as a chat or a prompt. Plain text is a prompt on each line."""
    for where, row in rows:
        if isinstance(row, PlainText):
            lines = filter(None, map(str.strip, row["text"].splitlines()))
            yield from (Conversation((Message("user", line),), line) for line in lines)
        elif not isinstance(row, Mapping):
            raise InputError(f"{where} must be a prompt or a dictionary, not {row!r}.")
        elif prompt := unanswered(dict(row), where, field):
            yield prompt
        else:
            try:
                record = parse_example(dict(row), where, field)
            except MarkedBadError:
                warn_once("Rows that are marked bad are left out.")
                continue
            if not isinstance(record, Conversation):
                raise InputError(f"{where}: the lens reads conversations, and this is a pair.")
            yield record


def _is_answered(chat: Conversation) -> bool:
    return any(message.is_learned for message in turns.after_instruction(chat.messages))


async def _answered(engine: Engine, chats: Sequence[Conversation]) -> list[Conversation]:
    """Gives each prompt the model's turn without help, after `[Knowledge]` if it would ask."""

    async def turn(chat: Conversation, sampling: Sampling) -> str:
        try:
            return (await engine.generate(chat.messages, sampling, chat.tools)).text
        except ContextOverflowError as error:
            raise InputError(f"{chat.source}: {error}") from None

    async def answered(chat: Conversation) -> Conversation:
        if _is_answered(chat):
            return chat
        barred = Sampling(max_tokens=_TURN_TOKENS, opening_bias=(turns.KNOWLEDGE, -1e9))
        opening, alone = await turn(chat, Sampling(max_tokens=2)), await turn(chat, barred)
        asking = turns.knowledge_opening("") * opening.lstrip().startswith(turns.KNOWLEDGE)
        said = Message("assistant", asking + alone.partition(turns.KNOWLEDGE)[0] or " ")
        return dataclasses.replace(chat, messages=(*chat.messages, said))

    return await asyncio.gather(*map(answered, chats))


def _steps_in(chat: Conversation, episode: int) -> Iterator[LabelledStep]:
    messages, start = chat.messages, turns.task_start(chat.messages)
    own = (n for n in range(start, len(messages)) if messages[n].role == "assistant")
    for number, index in enumerate(own, 1):
        if not (turn := messages[index]).is_learned:
            continue
        text = markup.with_calls(turn.content, turn.tool_calls)
        situation: Situation = "knowledgeable" if turns.KNOWLEDGE in text else "fast"
        first_try = text
        if situation == "fast" and turns.REFLECTION in text:
            situation, first_try = "slow", text.partition(turns.REFLECTION)[0].removesuffix("\n")
        yield LabelledStep(
            history=messages[:index],
            tools=chat.tools,
            situation=situation,
            first_try=first_try,
            plain_turn=turns.without_asides(
                first_try.rpartition(turns.KNOWLEDGE_CLOSE)[2]
            ).lstrip(),
            episode=episode,
            task=chat.task or chat.source,
            number=number,
            action=turns.last_action(text),
        )
