"""Labels each step of an expert's episode by what the agent needs to get it right."""

import asyncio
import dataclasses
import random
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple, Self

from jaxplan import Advice, Environment, History, LanguageModel, Message, Sampling, Slip, Turn
from jaxplan.agents.few_shot import Examples, primed
from jaxplan.agents.plain import next_turn
from jaxplan.core import replies, turns
from jaxplan.core.records import Situation
from jaxplan.methods.knowself import prompts
from jaxplan.rollout.demonstrate import Demonstration, DemonstrationSpec, ExpertStep


@dataclasses.dataclass(frozen=True)
class Label:
    """A try at the turn `messages[index]`: the agent's, or if `staged` a slip of the expert's.

    Only a slow step has a reflection.
    """

    index: int
    situation: Situation
    advice: Advice
    attempt: str
    attempted_action: str | None
    reflection: str = ""
    staged: bool = False


class Case(NamedTuple):
    """A step's label, with the history that led to the step."""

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

    def new_cases(self) -> Iterator[Case]:
        """Those whose query, if they have one, no earlier step had."""
        earlier = set[str]()
        for case in self.cases():
            if (query := case.label.advice.query) not in earlier:
                yield case
            earlier.update([query] if query else [])

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"messages": [m.to_json() for m in self.messages]}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        def label(fields: dict[str, Any]) -> Label:
            advice = fields["advice"] | {"alternatives": tuple(fields["advice"]["alternatives"])}
            return dataclasses.replace(Label(**fields), advice=Advice(**advice))

        messages = tuple(map(Message.from_json, row["messages"]))
        return cls(row["task"], row["task_type"], messages, tuple(map(label, row["labels"])))


# Tells a step's right actions, as `Environment.near_enough` does.
Match = Callable[[History, Advice], Callable[[str], bool] | None]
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
    text = replies.parse_turn(reply.text).text
    before = found.before if (found := replies.labelled_action(text)) and not reply.cut else ""
    return replies.plain_answer(replies.without_labels(before, "Reflection")), text


async def rethink_by_resampling(
    model: LanguageModel, step: ExpertStep, attempt: str, action: str | None, sampling: Sampling
) -> tuple[str, str]:
    """For a model that can't follow a prompt: a second sample, and the expert's reflection."""
    reply = await next_turn(model, step.history, dataclasses.replace(sampling, temperature=1.0))
    return f"{step.expert.critique(action)} {step.advice.thought}", reply.text


RETHINKERS: dict[str, Rethink] = {"llm": rethink_when_told, "resample": rethink_by_resampling}


def exactly(history: History, advice: Advice) -> Callable[[str], bool]:
    return advice.accepts


def is_right(match: Match, history: History, advice: Advice, action: str | None) -> bool:
    return (passes := match(history, advice)) is None or (action is not None and passes(action))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Probe:
    """Labels an expert's steps as fast, slow or knowledgeable. The defaults are the paper's.

    Those are one second try, exact match, and the expert's history alone.
    `follow_rate` of wrong tries are played instead of labelled, so that the steps after them show
    how to recover. That goes for the expert's slips too, and one that can't be corrected is always
    played. A slip that is not played makes a slow step if the agent corrects it. Without
    `tries_first` the agent is asked nothing, and every step is fast until its outcome is known.
    `examples` are shown in the agent's prompt, and are in no label's history.
    """

    rethink: Rethink = rethink_when_told
    second_tries: int = 1
    exact_match: bool = True
    match: Match = exactly
    skip_unreadable: bool = False
    examples: Examples = lambda _: []
    follow_rate: float = 0.0
    max_tokens: int = 256
    tries_first: bool = True

    async def __call__(
        self, model: LanguageModel, env: Environment, script: DemonstrationSpec
    ) -> ProbedEpisode:
        steps, labels, rng = [], [], random.Random(f"probe {script}")
        if self._steps_are_independent(script):
            # Asked at once, they fill batches. The last goes first, and holds the others' prompts.
            steps = [step async for step in Demonstration(env, script)]
            tries = [asyncio.create_task(self._label(model, env, s, rng)) for s in reversed(steps)]
            try:
                labels = (await asyncio.gather(*tries))[::-1]
            finally:
                for task in tries:  # If one fails, the episode is dropped.
                    task.cancel()
        else:
            async for step in Demonstration(env, script):
                steps.append(step)
                labels.append(await self._label(model, env, step, rng))
        messages, kept = (*steps[-1].history, steps[-1].turn), tuple(filter(None, labels))
        return ProbedEpisode(script.task, env.task_type(script.task), messages, kept)

    async def turn(self, model: LanguageModel, history: History) -> Turn:
        return Turn((await next_turn(model, self._prompt(history), self._sampling)).text)

    def _steps_are_independent(self, script: DemonstrationSpec) -> bool:
        """No mistake is played, nothing is sampled, and the expert is asked nothing more."""
        return not (self.follow_rate or script.slip_rate) and self.rethink is rethink_when_told

    async def _label(
        self, model: LanguageModel, env: Environment, step: ExpertStep, rng: random.Random
    ) -> Label | None:
        """Labels a step, or returns None and puts in `step.slip` a mistake to be played."""
        if not self.tries_first:
            return None if step.slip else self._first_try(env, step, "")
        if slip := step.slip:
            if not slip.correctable or rng.random() < self.follow_rate:
                return None
            step.slip = None
            wrong = self._first_try(env, step, slip.turn)
            label = await self._on_second_thought(model, env, step, wrong, rng)
            if label.situation == "slow":
                return dataclasses.replace(label, staged=True)
        if not self.match(step.history, step.advice):
            return self._first_try(env, step, "")
        label = self._first_try(env, step, (await self.turn(model, step.history)).text)
        if self._passes(step, label, label.attempted_action):
            return label
        if label.attempted_action and rng.random() < self.follow_rate:
            step.slip = Slip(label.attempt)
            return None
        return await self._on_second_thought(model, env, step, label, rng)

    def _passes(self, step: ExpertStep, label: Label, action: str | None) -> bool:
        is_skipped = self.skip_unreadable and action is None
        return is_skipped or is_right(self.match, step.history, label.advice, action)

    def _prompt(self, history: History) -> History:
        shown = self.examples(turns.task_of(history))
        return primed(history, shown) if shown else history

    @property
    def _sampling(self) -> Sampling:
        return Sampling(max_tokens=self.max_tokens, stop=(turns.STOP,))

    def _first_try(self, env: Environment, step: ExpertStep, attempt: str) -> Label:
        advice = step.advice
        if self.exact_match:
            advice = dataclasses.replace(advice, alternatives=())
        return Label(len(step.history), "fast", advice, attempt, env.parse_action(attempt))

    async def _on_second_thought(
        self,
        model: LanguageModel,
        env: Environment,
        step: ExpertStep,
        wrong: Label,
        rng: random.Random,
    ) -> Label:
        """Slow if the agent then gets it right, and knowledgeable if it doesn't."""
        shown = dataclasses.replace(step, history=tuple(self._prompt(step.history)))
        for _ in range(self.second_tries):
            sampling = dataclasses.replace(self._sampling, seed=rng.getrandbits(31))
            reflection, second = await self.rethink(
                model, shown, wrong.attempt, wrong.attempted_action, sampling
            )
            reflection, action = turns.without_markers(reflection), env.parse_action(second)
            if self.skip_unreadable and action is None:
                return wrong
            if reflection and self._passes(step, wrong, action):
                return dataclasses.replace(wrong, situation="slow", reflection=reflection)
        return dataclasses.replace(wrong, situation="knowledgeable")
