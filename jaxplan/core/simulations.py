"""How an agent asks a world model about a plan, and how it is answered."""

import re
from collections.abc import Iterable, Iterator, Sequence

from jaxplan.core import decoration, marks, replies, turns
from jaxplan.core.help import WorldModelTurn
from jaxplan.core.records import Episode, History, Message, Step

PREDICTION = "Prediction"
# Models like to go on and write the prediction too.
STOPS = (turns.STOP, f"\n{PREDICTION}")
NONE_LEFT = "No simulations are left for this step. Act now."

_QUERY = re.compile(
    rf"{marks.LEAD}Simulat(?:ion|e)(?: \d+)?[*_`]*[\]:\uff1a][\]:*_]*(?:`(?= ))?(.*)$",
    re.MULTILINE | re.IGNORECASE,
)
_ACTION = re.compile(r"(?:[(\[{][^)\]}]{0,400}+[)\]}]|[^;,])+")
_PREDICTED = re.compile(rf"\n{marks.LEAD}{PREDICTION}", re.MULTILINE)
_PLAN = re.compile(r"\bplan\**:\** (.+)", re.IGNORECASE)


def written(plan: Iterable[str]) -> str:
    return "; ".join(plan)


def query(plan: Iterable[str]) -> str:
    return f"{turns.SIMULATION} {written(plan)}"


def plan_thought(plan: Sequence[str]) -> str:
    return f"My plan: {written(plan)}."


def before_prediction(text: str) -> str:
    """A turn without the answer that it made up for its own query."""
    return _PREDICTED.split(text, maxsplit=1)[0]


def queries(text: str) -> list[tuple[str, ...]]:
    """The plans that a turn asks to have simulated, one a line."""
    return [_actions(line) for line in _QUERY.findall(_own_words(text))]


def plan_in(text: str) -> tuple[str, ...]:
    """The plan that a turn's thought states, if it does."""
    found = _PLAN.search(_own_words(text))
    return _actions(found[1]) if found else ()


def exchanged(consultations: Iterable[WorldModelTurn]) -> list[Message]:
    return [
        message
        for each in consultations
        for message in (Message("assistant", each.text), Message("user", each.reply))
    ]


def histories(episode: Episode) -> Iterator[tuple[History, Step]]:
    """Each step, after what the agent had been shown when it began."""
    history: list[Message] = []
    for step in episode.steps:
        seen = step.observation
        history += [turns.observed(seen)] if history else turns.opening(episode.instruction, seen)
        yield tuple(history), step
        history += [*exchanged(step.consultations), Message("assistant", step.text)]


def step_start(history: History) -> int:
    """Where the last real observation is. The turns after it are this step's simulations."""
    index, task = len(history) - 1, turns.task_start(history)
    while index > task and history[index].content.startswith(PREDICTION):
        index -= 2
    return index


def _own_words(text: str) -> str:
    return turns.without_asides(replies.parse_turn(text).text)


def _actions(line: str) -> tuple[str, ...]:
    """Commas divide actions too, except in brackets."""
    listed = _ACTION.findall(decoration.unwrapped(line))
    return tuple(filter(None, (decoration.unwrapped(action).strip(" .") for action in listed)))
