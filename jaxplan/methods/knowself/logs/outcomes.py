"""Plays logs again in their environment, so that their steps can be labelled by outcome."""

import contextlib
import dataclasses
from collections.abc import Sequence

from jaxplan import Environment, Episode, History, InputError, Turn
from jaxplan.core import simulations, turns
from jaxplan.core.protocols import MakeEnvironment
from jaxplan.core.records import Conversation
from jaxplan.data import overlap
from jaxplan.methods.knowself.logs.agent import HandbookAgent
from jaxplan.methods.knowself.logs.labels import Need
from jaxplan.methods.knowself.logs.layout import Layout
from jaxplan.methods.knowself.outcomes import Branches
from jaxplan.rollout.episodes import play_episode, require_no_error


def tasks_of(logs: Sequence[Conversation], env: Environment) -> list[str | None]:
    """The training task that each log is on, by its name or else by its opening."""
    with contextlib.closing(env):
        return overlap.training_tasks_of(list(map(overlap.row_task, logs)), env)


async def replayed(
    log: Conversation, task: str, layout: Layout, make_env: MakeEnvironment
) -> Episode:
    """The episode in which the log's turns are taken again."""
    said = [m for m in turns.after_instruction(log.messages) if m.role == "assistant"]
    parse_action, left = make_env().parse_action, iter(said)

    async def act(history: History) -> Turn:
        return Turn(layout.text_for(next(left), turns.instruction_of(history), parse_action))

    episode = await play_episode(make_env, act, split="train", task=task, max_steps=len(said))
    return require_no_error(episode)


def not_won(log: Conversation, episode: Episode) -> InputError:
    taken = "; ".join(f"{step.action!r}" for step in episode.steps[-2:])
    return InputError(
        f"{log.source}: it doesn't win the task {episode.task} of {episode.env} when it is played "
        f"again, and nor do the next logs. Its last actions were read as {taken}, and the answer "
        f"was {episode.last_observation!r}. Have the environment's `parse_action` read the logs' "
        "turns, or drop --env."
    )


@dataclasses.dataclass(frozen=True)
class OutcomeCheck:
    """Keeps those of a log's needs at which the entry also improves the episode."""

    agent: HandbookAgent
    branches: Branches

    async def __call__(self, log: Conversation, needs: Sequence[Need], won: Episode) -> list[Need]:
        start = turns.task_start(log.messages)
        places = [n for n, m in enumerate(log.messages) if n > start and m.role == "assistant"]
        histories = dict(zip(places, simulations.histories(won), strict=False))
        kept = []
        for need in (need for need in needs if need.step in histories):
            history, left = histories[need.step][0], len(won.steps) - places.index(need.step)
            response = await self.agent.look_up(self.agent.request_for(history), need.query)
            helped = self.agent.turn_of(response, history)
            if await self.branches.help_pays(won.task, history, left, helped, self._alone):
                kept.append(need)
        return kept

    async def _alone(self, history: History, draw: int = 0) -> Turn:
        barred = self.agent.asking(0)
        return barred.turn_of(await barred.respond(barred.request_for(history, draw)), history)
