"""Episodes played by an environment's expert, from which training data is made."""

import dataclasses
import random
from collections.abc import AsyncIterator, Callable, Iterator, Sequence

from etils import epath

from jaxplan.core import hosts, turns
from jaxplan.core.errors import (
    EnvironmentFailedError,
    InputError,
    in_environment,
    raise_mistake_in,
)
from jaxplan.core.progress import logger
from jaxplan.core.protocols import Environment, Expert, MakeEnvironment
from jaxplan.core.records import Advice, Conversation, Message, Outcome, Slip
from jaxplan.core.rows import Row
from jaxplan.core.terminal import well_formed
from jaxplan.rollout.guard import Guard, Seat, overlapping
from jaxplan.rollout.jobs import run_jobs
from jaxplan.rollout.limits import DEFAULT_LIMITS, Limits


@dataclasses.dataclass
class ExpertStep:
    """The expert's position. `slip` is a mistaken turn to play instead, which a caller may set."""

    history: tuple[Message, ...]
    advice: Advice
    slip: Slip | None
    expert: Expert
    follows_a_valid_one: bool = True

    @property
    def turn(self) -> Message:
        """What is played. A slip is there to be recovered from, never to be learned."""
        if self.slip:
            return Message("assistant", self.slip.turn, unscored=((0, len(self.slip.turn)),))
        return Message("assistant", turns.plain_turn(self.advice.thought, self.advice.action))


@dataclasses.dataclass(frozen=True)
class DemonstrationSpec:
    """Decides a demonstration: the same spec always plays out the same way."""

    task: str
    seed: int = 0
    slip_rate: float = 0.0

    def __str__(self) -> str:
        return f"{self.task}#{self.seed}"


class Demonstration:
    """Iterating plays the episode, and pauses before each step while the expert can be asked."""

    def __init__(self, env: Environment, spec: DemonstrationSpec) -> None:
        self._env, self._spec = env, spec
        self.success = False

    def __iter__(self) -> Iterator[ExpertStep]:
        with in_environment():
            yield from self._play()

    async def __aiter__(self) -> AsyncIterator[ExpertStep]:
        playing = iter(self)
        while step := await overlapping(self._env, "step or expert", lambda: next(playing, None)):
            yield step

    def _play(self) -> Iterator[ExpertStep]:
        env, rng = self._env, random.Random(str(self._spec))
        observation = well_formed(env.agent_view(env.reset(self._spec.task)))
        history = turns.opening(env.instruction(), observation)
        expert, outcome = env.expert(), Outcome(observation)
        try:
            for _ in range(env.max_steps):
                slip = expert.slip(rng, self._spec.slip_rate)
                step = ExpertStep(tuple(history), expert.advise(), slip, expert, outcome.valid)
                yield step
                if (action := env.parse_action(step.turn.content)) is None and step.slip:
                    outcome = Outcome(turns.NO_ACTION, valid=False)
                else:
                    outcome = env.step(action or "")
                if outcome.done:
                    self.success = outcome.success
                    return
                observation = well_formed(env.agent_view(outcome.observation))
                history += [step.turn, turns.observed(observation)]
        finally:
            env.close()


def demonstrate(
    make_env: MakeEnvironment, specs: Sequence[DemonstrationSpec], limits: Limits = DEFAULT_LIMITS
) -> dict[DemonstrationSpec, Conversation]:
    """The conversation of each spec that the expert wins within the step limit."""

    def row(spec: DemonstrationSpec, chat: Conversation, cues: list[str]) -> Row:
        return {"spec": spec, "chat": chat}

    return {won["spec"]: won["chat"] for won in _won(make_env, specs, row, None, limits)}


def store_demonstrations(
    make_env: MakeEnvironment, tasks: Sequence[str], path: epath.Path, limits: Limits
) -> None:
    """Writes each conversation that the expert wins, with its `task` and each step's cue."""

    def row(spec: DemonstrationSpec, chat: Conversation, cues: list[str]) -> Row:
        return chat.to_json() | {"task": spec.task, "cues": cues}

    _won(make_env, list(map(DemonstrationSpec, tasks)), row, path, limits)


def _won(
    make_env: MakeEnvironment,
    specs: Sequence[DemonstrationSpec],
    row: Callable[[DemonstrationSpec, Conversation, list[str]], Row],
    path: epath.Path | None,
    limits: Limits,
) -> list[Row]:
    guard = Guard(make_env, limits)

    async def job(spec: DemonstrationSpec) -> Row:
        if not (steps := await _winning_steps(Seat(guard), spec)):
            return {}
        chat = Conversation((*steps[-1].history, steps[-1].turn), source=f"episode {spec}")
        return row(spec, chat, [step.advice.cue for step in steps])

    won = run_jobs(
        job, specs, label="expert episodes", limits=limits.fitted_to(make_env()), path=path
    )
    if not won:
        hosts.on_lead(lambda: path and path.unlink())
        raise InputError(f"The expert won none of {len(specs)} episodes, so there is no data.")
    if lost := len(specs) - len(won):
        logger.info(f"  left out {lost} episodes that the expert did not win")
    return won


async def _winning_steps(seat: Seat, spec: DemonstrationSpec) -> list[ExpertStep]:
    """The steps of the expert's episode, or none if it loses."""
    try:
        demonstration = Demonstration(seat.proxy(await seat.make()), spec)
        steps = [step async for step in demonstration]
    except EnvironmentFailedError as error:
        raise_mistake_in(error)
        raise
    return steps if demonstration.success else []
