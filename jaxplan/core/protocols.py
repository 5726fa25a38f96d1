"""The interfaces of environments and their experts, language models, and agents."""

import abc
import dataclasses
import hashlib
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, Protocol, Self, runtime_checkable

from jaxplan.core import replies, turns
from jaxplan.core.action_knowledge import ANY_TYPE, ActionKnowledge
from jaxplan.core.errors import InputError
from jaxplan.core.help import WorldModelTurn
from jaxplan.core.records import Advice, Episode, History, Outcome, Slip, Turn

# How the name of a built-in environment's practice task starts.
PRACTICE = "practice/"

Effort = Literal["low", "medium", "high"]


def practice_names(count: int) -> list[str]:
    return [f"{PRACTICE}{number}" for number in range(count)]


class Expert(abc.ABC):
    """Follows one episode of its environment. It makes training data and never sees a test."""

    @abc.abstractmethod
    def advise(self) -> Advice:
        """The right move from the present state, whatever mistakes led to it."""

    def critique(self, action: str | None) -> str:
        """One sentence on why `action` would be wrong now."""
        return "That is not the right action."

    def slip(self, rng: random.Random, rate: float) -> Slip | None:
        """A plausible mistake to correct or recover from. `rate` scales how often; 0 is never."""
        return None


class Environment(abc.ABC):
    """Plays one episode at a time. The rollout loop makes an instance for each episode.

    The last of the `splits` is a test, as are the `other_tests`: nothing is tuned on them.
    `reset` may set `max_steps` for its task. If each episode needs a process, `worker_limit` is
    how many may be in play. An environment with `main_thread` is never called from a thread of its
    own, so it has no time limit. `example_plan` shows an agent what it may ask a world model.
    """

    name: str
    splits: tuple[str, ...]
    other_tests: tuple[str, ...] = ()
    max_steps: int = 40
    worker_limit: int | None = None
    main_thread: bool = False
    example_plan: tuple[str, ...] = ("first action", "second action")

    @abc.abstractmethod
    def tasks(self, split: str) -> Sequence[str]:
        """The names of a split's tasks, in a fixed order."""

    @abc.abstractmethod
    def reset(self, task: str) -> str:
        """Starts a task and returns its opening observation."""

    @abc.abstractmethod
    def step(self, action: str) -> Outcome:
        """Plays one action. Any text may be given, and one that is no action must not raise."""

    @abc.abstractmethod
    def instruction(self) -> str:
        """What the agent is told before the task that was last reset."""

    def practice_tasks(self, count: int) -> Sequence[str]:
        """The names of more tasks to train on, made up from the `train` split alone."""
        return ()

    def origin(self, split: str) -> str:
        """Where a split's tasks come from, as results will say."""
        return self.name

    def fingerprint(self, split: str) -> str:
        """A hash that changes with the split's tasks, so that a resumed run can't mix two sets."""
        return hashlib.sha256("\n".join(self.tasks(split)).encode()).hexdigest()

    def part_for(self, task: str) -> "Environment":
        """The environment that a task's results belong to. Only a mixture has several."""
        return self

    def task_type(self, task: str) -> str:
        return ANY_TYPE

    def shown_type(self, opening: str) -> str:
        """A task's type as far as its opening observation tells, so that an agent may know it."""
        return ANY_TYPE

    def knowledge(self) -> Mapping[str, str] | None:
        """The knowledge base of the task that was last reset, as texts by their titles.

        An agent may look entries up in it, and is never shown it whole.
        """
        return None

    def action_knowledge(self) -> ActionKnowledge:
        """For each shown type, the actions and which may follow which."""
        return {}

    def agent_view(self, observation: str) -> str:
        """The part of an observation that an agent is shown."""
        return observation

    def parse_action(self, text: str) -> str | None:
        """The action in an agent's turn, in the one spelling that makes equal actions equal."""
        return turns.whole_action(text)

    def near_enough(self, history: History, advice: Advice) -> Callable[[str], bool] | None:
        """Tells the actions that pass for the expert's under a lenient match.

        It is None where any may, as in a search. The history need not be of the episode in play.
        """
        return advice.accepts

    def admissible_actions(self) -> Sequence[str]:
        """The actions that would work now, if they can be listed. No agent is shown them."""
        return ()

    def clone(self) -> Self:
        """An independent copy of the episode in play."""
        raise NotImplementedError(f"The environment {self.name!r} can't be cloned.")

    def imagined(self, seed: int) -> Self:
        """The clone that a world model plays on. It must not give away what is still to be drawn.

        So an environment with chance in it reseeds the clone, and a question's takes no answer.
        """
        return self.clone()

    def simulation_note(self) -> str:
        """What an agent with a world model is told, if simulations have actions of their own."""
        return ""

    def expert(self) -> Expert:
        """An expert for the episode in play."""
        raise InputError(
            f"The environment {self.name!r} has no expert: give it an `expert` method."
        )

    def baselines(self) -> Mapping[str, "Agent"]:
        """Scripted agents by name, which need no model. A recipe's results include them."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Frees whatever the episode held."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampling:
    """How to generate. Temperature 0 is greedy. The same seed and prompt give the same text.

    With `top_p`, a sample is among the fewest likeliest tokens that hold that much probability.
    `opening_bias` is a text, and what to add to the logit of its first token as an answer opens.
    `reasoning_effort` turns a local model's thinking on, and gpt-oss is also told the level.
    """

    max_tokens: int = 256
    temperature: float = 0.0
    top_p: float | None = None
    stop: tuple[str, ...] = ()
    seed: int = 0
    opening_bias: tuple[str, float] | None = None
    reasoning_effort: Effort | None = None

    def until_stop(self, text: str) -> str:
        """Cuts a reply at its first stop string. One inside its thinking doesn't count."""
        if (start := replies.answer_start(text)) is None:
            return text
        stops = (place for stop in self.stop if (place := text.find(stop, start)) >= 0)
        return text[: min(stops, default=len(text))]


@dataclasses.dataclass(frozen=True)
class Completion:
    """Generated text, without its stop string. `cut` says that it ran out of tokens.

    A local model also gives the `tokens` that it drew, with whatever ended them.
    """

    text: str
    cut: bool = False
    tokens: tuple[int, ...] = dataclasses.field(default=(), compare=False, repr=False)


class LanguageModel(Protocol):
    """A local engine or a server, which can play any role: agent, teacher or selector."""

    async def generate(self, messages: History, sampling: Sampling) -> Completion:
        """The next assistant turn, or the rest of it if `messages` ends with its start."""

    async def score(self, messages: History, continuations: Sequence[str]) -> list[float]:
        """The summed log-probability of each text at the point where `generate` would start."""


@runtime_checkable
class AsyncEnvironment(Protocol):
    """An environment whose steps wait for a model or a server, while other episodes go on."""

    async def step_async(self, action: str) -> Outcome: ...


@runtime_checkable
class Simulating(Protocol):
    """An environment whose agent may call a world model."""

    async def simulate(self, text: str, earlier: Sequence[WorldModelTurn]) -> WorldModelTurn | None:
        """The answer to a turn, after the step's `earlier` ones. None if it is to be acted on."""


@dataclasses.dataclass(frozen=True)
class Query:
    """Actions to try after the `observation`. Only a clone may use `imagine`, given the `seed`."""

    observation: str
    actions: tuple[str, ...]
    seed: int
    imagine: Callable[[int], Environment]
    instruction: str = ""


class WorldModel(Protocol):
    async def predict(self, query: Query) -> Sequence[Outcome]:
        """What each action leads to, up to one that ends the episode or is not valid.

        A model that sees only the end gives one outcome, which is not done, for all the actions.
        """


Agent = Callable[[History], Awaitable[Turn]]
MakeEnvironment = Callable[[], Environment]


@runtime_checkable
class Retrying(Protocol):
    """An agent that may try a task again after it has lost."""

    async def __call__(self, history: History) -> Turn: ...

    async def retry(self, lost: Episode) -> Agent | None:
        """The agent for the next attempt, or None to leave it at that."""


@runtime_checkable
class Asking(Protocol):
    """An agent that can look things up in the knowledge base of each task."""

    async def __call__(self, history: History) -> Turn: ...

    def with_knowledge(self, entries: Mapping[str, str] | None) -> Agent:
        """The agent for a task that has these entries."""


@runtime_checkable
class Audited(Protocol):
    """An agent whose method can fail to act, and that then refuses to have a result recorded."""

    async def __call__(self, history: History) -> Turn: ...

    def audit(self, episodes: Sequence[Episode]) -> None: ...
