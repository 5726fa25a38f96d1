"""Labels each step of an expert's episode by what the agent needs to get it right."""

import dataclasses
import zlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple, Self

from jaxplan.core import turns
from jaxplan.core.protocols import Environment, LanguageModel, Sampling
from jaxplan.core.records import Advice, History, Message, Situation
from jaxplan.methods.knowself import prompts
from jaxplan.rollout.demonstrate import Demonstration, ExpertStep, Script


@dataclasses.dataclass(frozen=True)
class Label:
    """The agent's try at the turn `messages[index]`. Only a slow step has a reflection."""

    index: int
    situation: Situation
    advice: Advice
    attempt: str
    attempted_action: str | None
    reflection: str = ""


class Case(NamedTuple):
    """A label in its place."""

    history: History
    label: Label


@dataclasses.dataclass(frozen=True)
class ProbedEpisode:
    task: str
    task_type: str
    messages: tuple[Message, ...]
    labels: tuple[Label, ...]

    def cases(self) -> Iterator[Case]:
        return (Case(self.messages[: label.index], label) for label in self.labels)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"messages": [m.to_json() for m in self.messages]}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        def label(fields: dict[str, Any]) -> Label:
            advice = fields["advice"] | {"alternatives": tuple(fields["advice"]["alternatives"])}
            return dataclasses.replace(Label(**fields), advice=Advice(**advice))

        messages = tuple(map(Message.from_json, row["messages"]))
        return cls(row["task"], row["task_type"], messages, tuple(map(label, row["labels"])))


# (model, step, wrong turn, its action, sampling) -> (reflection, text that holds a second action)
Rethink = Callable[
    [LanguageModel, ExpertStep, str, str | None, Sampling], Awaitable[tuple[str, str]]
]


async def rethink_when_told(
    model: LanguageModel, step: ExpertStep, attempt: str, action: str | None, sampling: Sampling
) -> tuple[str, str]:
    """The paper's way: the agent hears that it is wrong, and writes the reflection itself."""
    told = [*step.history, Message("assistant", attempt), Message("user", prompts.RETHINK)]
    reply = await model.generate(told, sampling)
    reflection = reply.text.rpartition("Action:")[0].strip().removeprefix("Reflection:")
    return ("" if reply.cut else reflection), reply.text


async def rethink_by_resampling(
    model: LanguageModel, step: ExpertStep, attempt: str, action: str | None, sampling: Sampling
) -> tuple[str, str]:
    """For a model that can't follow a prompt: a second sample, and the expert's reflection."""
    reply = await model.generate(step.history, dataclasses.replace(sampling, temperature=1.0))
    return f"{step.expert.critique(action)} {step.advice.thought}", reply.text


RETHINKERS: dict[str, Rethink] = {"llm": rethink_when_told, "resample": rethink_by_resampling}


async def probe(
    model: LanguageModel,
    env: Environment,
    script: Script,
    *,
    rethink: Rethink,
    exact_match: bool,
    max_tokens: int,
) -> ProbedEpisode:
    """Fast if the agent is right at once, slow if it is on second thought, else knowledgeable."""
    labels = []
    for step in Demonstration(env, script):
        if step.slip:
            continue
        advice = dataclasses.replace(step.advice, alternatives=()) if exact_match else step.advice
        seed = zlib.crc32(f"{script} {len(step.history)}".encode())
        sampling = Sampling(max_tokens=max_tokens, stop=(turns.OBSERVATION,), seed=seed)
        attempt = (await model.generate(step.history, sampling)).text.strip()
        action = env.parse_action(attempt)
        label = Label(len(step.history), "fast", advice, attempt, action)
        if not advice.accepts(action):
            reflection, second = await rethink(model, step, attempt, action, sampling)
            reflection = turns.without_markers(reflection)
            if reflection and advice.accepts(env.parse_action(second)):
                label = dataclasses.replace(label, situation="slow", reflection=reflection)
            else:
                label = dataclasses.replace(label, situation="knowledgeable")
        labels.append(label)
    messages = (*step.history, step.turn)
    return ProbedEpisode(script.task, env.task_type(script.task), messages, tuple(labels))
