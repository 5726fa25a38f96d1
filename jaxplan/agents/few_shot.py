"""What a method adds to a prompt: notes after the instruction, and worked examples as turns."""

import collections
from collections.abc import Callable, Iterable

from pydantic import NonNegativeInt

from jaxplan.agents.setup import AgentSetup, environment
from jaxplan.core import turns
from jaxplan.core.config import Section
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import MakeEnvironment
from jaxplan.core.records import History, Message
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate
from jaxplan.rollout.limits import Limits
from jaxplan.rollout.tasks import shuffled_tasks

# From a task's opening observation to whole episodes, each with its instruction.
Examples = Callable[[str], list[History]]

_CANDIDATES = 3  # For each example that is wanted. The shortest are shown.


class FewShotOptions(Section):
    examples: NonNegativeInt | None = None
    """The expert's episodes to show first. By default it is 2 for a prompted agent, and else 0."""


def example_count(setup: AgentSetup, default: int) -> int:
    count = setup.options_as(FewShotOptions).examples
    return default if count is None else count


def examples_for(setup: AgentSetup, default: int) -> Examples:
    return worked_examples(lambda: environment(setup), example_count(setup, default), setup.limits)


def worked_examples(make_env: MakeEnvironment, count: int, limits: Limits) -> Examples:
    """The expert's episodes on training tasks of the type that an opening shows."""
    if not count:
        return lambda _: []
    env, episodes = make_env(), expert_episodes(make_env, count, limits)
    by_type = collections.defaultdict(list)
    for episode in episodes:
        by_type[env.shown_type(turns.task_of(episode))].append(episode)
    return lambda seen: of_other_tasks(by_type.get(env.shown_type(seen), episodes), seen)[:count]


def of_other_tasks(episodes: Iterable[History], opening: str) -> list[History]:
    """On the train split, an example could be the answer to the very task in play."""
    return [episode for episode in episodes if turns.task_of(episode) not in opening]


def expert_episodes(make_env: MakeEnvironment, per_type: int, limits: Limits) -> list[History]:
    """Of every type of training task, the shortest first."""
    env, by_type = make_env(), collections.defaultdict(list)
    if "train" not in env.splits:
        raise InputError(f"{env.name} has no train split for examples. Set agent.examples=0.")
    for task in shuffled_tasks(env, "train"):
        by_type[env.task_type(task)].append(DemonstrationSpec(task))
    specs = [spec for own in by_type.values() for spec in own[: _CANDIDATES * per_type]]
    won = demonstrate(make_env, specs, limits).values()
    return sorted((chat.messages for chat in won), key=len)


def primed(history: History, examples: Iterable[History] = (), notes: str = "") -> list[Message]:
    shown = [message for example in examples for message in turns.after_instruction(example)]
    history = instructed(history, notes)
    start = turns.task_start(history)
    return [*history[:start], *shown, *history[start:]]


def instructed(history: History, notes: str) -> list[Message]:
    """The history with `notes` at the end of its instruction."""
    parts = filter(None, [turns.instruction_of(history), notes])
    return turns.with_instruction(history, "\n\n".join(parts))


def with_task_notes(history: History, notes: str) -> list[Message]:
    return turns.with_task(history, "\n".join(filter(None, [turns.task_of(history), notes])))
