"""Episodes played by an environment's expert, from which training data is made."""

import dataclasses
import random
from collections.abc import Iterator, Sequence

from jaxplan.core import turns
from jaxplan.core.errors import EnvironmentFailedError, InputError, in_environment
from jaxplan.core.progress import Progress, logger
from jaxplan.core.protocols import Environment, Expert, MakeEnvironment
from jaxplan.core.records import Advice, Conversation, Message, Slip


@dataclasses.dataclass
class ExpertStep:
    """The expert's position. `slip` is a mistaken turn to play instead, which a caller may set."""

    history: tuple[Message, ...]
    advice: Advice
    slip: Slip | None
    expert: Expert

    @property
    def turn(self) -> Message:
        """What is played. A slip is there to be recovered from, never to be learned."""
        if self.slip:
            return Message("assistant", self.slip.turn, unscored=((0, len(self.slip.turn)),))
        return Message("assistant", turns.plain_turn(self.advice.thought, self.advice.action))


@dataclasses.dataclass(frozen=True)
class Script:
    """Decides a demonstration: the same script always plays out the same way."""

    task: str
    seed: int = 0
    slip_rate: float = 0.0

    def __str__(self) -> str:
        return f"{self.task}#{self.seed}"


class Demonstration:
    """Iterating plays the episode, and pauses before each step while the expert can be asked."""

    def __init__(self, env: Environment, script: Script) -> None:
        self._env, self._script = env, script
        self.success = False

    def __iter__(self) -> Iterator[ExpertStep]:
        with in_environment():
            yield from self._play()

    def _play(self) -> Iterator[ExpertStep]:
        env, rng = self._env, random.Random(str(self._script))
        observation = env.agent_view(env.reset(self._script.task))
        history = turns.opening(env.instruction(), observation)
        expert = env.expert()
        try:
            for _ in range(env.max_steps):
                slip = expert.slip(rng, self._script.slip_rate)
                step = ExpertStep(tuple(history), expert.advise(), slip, expert)
                yield step
                outcome = env.step(env.parse_action(step.turn.content) or "")
                if outcome.done:
                    self.success = outcome.success
                    return
                history += [step.turn, turns.observed(env.agent_view(outcome.observation))]
        finally:
            env.close()


def demonstrate(make_env: MakeEnvironment, scripts: Sequence[Script]) -> dict[Script, Conversation]:
    """The conversation of each script that the expert wins within the step limit."""
    return {script: chat for script, chat, _ in won_episodes(make_env, scripts)}


def won_episodes(
    make_env: MakeEnvironment, scripts: Sequence[Script]
) -> list[tuple[Script, Conversation, list[str]]]:
    """The same, with the expert's cue at each step."""
    progress = Progress("expert episodes", len(scripts))
    won = []
    for script in scripts:
        demonstration = Demonstration(make_env(), script)
        try:
            steps = list(demonstration)
        except EnvironmentFailedError as error:
            if isinstance(error.__cause__, InputError):
                raise error.__cause__ from None
            logger.warning(f"The environment failed on {script.task}, which is left out. {error}")
        if demonstration.success:
            chat = Conversation((*steps[-1].history, steps[-1].turn), source=f"episode {script}")
            won.append((script, chat, [step.advice.cue for step in steps]))
        progress.advance()
    if not won:
        raise InputError(f"The expert won none of {len(scripts)} episodes, so there is no data.")
    if lost := len(scripts) - len(won):
        logger.info(f"  left out {lost} episodes that the expert did not win")
    return won
