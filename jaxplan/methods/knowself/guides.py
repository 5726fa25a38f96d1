"""The released code's first-step guides. An agent that asks at once gets its type of task's.

Training teaches it to ask there in the games in which it can't find what it needs by itself.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from etils import epath

from jaxplan import Environment, History, Turn
from jaxplan.core import files, turns
from jaxplan.core.protocols import Agent, MakeEnvironment
from jaxplan.methods.knowself.probe import Label, ProbedEpisode
from jaxplan.methods.knowself.rules import Rule
from jaxplan.methods.knowself.selectors import Selector
from jaxplan.rollout.episodes import play_episode, require_no_error

GUIDES_FILE = "guides.json"


@dataclasses.dataclass
class GuidedSelector:
    """Leaves every later step to `inner`. The `guides` are by the type that an opening shows."""

    inner: Selector
    guides: Mapping[str, str]
    shown_type: Callable[[str], str]
    rules: Sequence[Rule] = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.rules = self.inner.rules

    async def select(self, history: History, label: Label | None = None, query: str = "") -> Rule:
        guide = self.guides.get(self.shown_type(turns.task_of(history)))
        if guide and not turns.actions_in(history):
            return Rule(guide, "process")
        return await self.inner.select(history, label, query)


def save_guides(folder: epath.Path, env: Environment) -> None:
    """As the authors' do, these say in words what KnowAgent's action knowledge says."""
    guides = {
        task_type: f"{graph.in_words()} The actions are:\n{graph.definitions()}"
        for task_type, graph in env.action_knowledge().items()
    }
    files.write_json(folder / GUIDES_FILE, {"guides": guides})


def load_guides(folder: epath.Path) -> dict[str, str]:
    path = folder / GUIDES_FILE
    return files.read_json(path, guides=dict)["guides"] if path.exists() else {}


async def asking_first_if_lost(
    episode: ProbedEpisode, agent: Agent, make_env: MakeEnvironment, task: str, steps: int | None
) -> ProbedEpisode:
    """The first step needs help if the agent never gets to the end of the expert's search."""
    env = make_env()
    judges = (env.near_enough(history, label.advice) for history, label in episode.cases())
    if next(judges) or not (is_found := next(filter(None, judges), None)):
        return episode

    def has_found(history: History) -> bool:
        said = (m.content for m in turns.after_instruction(history) if m.role == "assistant")
        return any(is_found(env.parse_action(text) or "") for text in said)

    async def search(history: History) -> Turn:
        return Turn("") if has_found(history) else await agent(history)  # Idling costs nothing.

    own = await play_episode(make_env, search, split="train", task=task, max_steps=steps)
    if require_no_error(own).success or any(is_found(step.action or "") for step in own.steps):
        return episode
    first = dataclasses.replace(episode.labels[0], situation="knowledgeable")
    return dataclasses.replace(episode, labels=(first, *episode.labels[1:]))
