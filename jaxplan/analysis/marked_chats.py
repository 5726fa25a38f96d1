"""The lens on any chats, whose turns say by their markers what kind of thinking they took."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jaxplan.analysis.frames import Layers
from jaxplan.analysis.lens import LabelledStep
from jaxplan.core import markup, turns
from jaxplan.core.errors import InputError, require_number
from jaxplan.core.records import Conversation, Situation
from jaxplan.data.batch import PackingConfig
from jaxplan.data.from_rows import parse_given
from jaxplan.model.attention.mask import BLOCK
from jaxplan.model.model import Model, require_model
from jaxplan.model.vocabulary import with_situation_tokens


def lens(model: Model, rows: Iterable[Mapping[str, Any]], *, row_tokens: int = 4096) -> Layers:
    """Reads a model layer by layer at each assistant turn of some chats, in any layout.

    A turn with `[Knowledge]` is a knowledgeable step, one with `[Reflection]` a slow step, and any
    other a fast one. Turns that training would not learn are only context. A model that lacks the
    situation tokens gets them as training would give them. `row_tokens` is as for `make_batch`.
    """
    require_model(model)
    require_number("row_tokens", row_tokens, least=BLOCK)
    steps: list[LabelledStep] = []
    for episode, record in enumerate(parse_given(rows)):
        if not isinstance(record, Conversation):
            raise InputError(f"{record.source}: the lens reads conversations, and this is a pair.")
        steps += _steps_in(record, episode)
    if not steps:
        raise InputError("The rows have no assistant turn for the lens to read.")
    return Layers(with_situation_tokens(model), steps, PackingConfig(row_tokens=row_tokens))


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
            plain_turn=turns.without_asides(first_try).lstrip(),
            episode=episode,
            task=chat.task or chat.source,
            number=number,
            action=turns.last_action(text),
        )
