"""Plays on from a step of an episode. Any environment can be branched, by replaying its actions."""

import dataclasses
import textwrap

from jaxplan.core import turns
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Agent, MakeEnvironment
from jaxplan.core.records import History, Turn
from jaxplan.rollout.episodes import play_episode, require_no_error

_SHOWN = 200


async def play_branch(
    make_env: MakeEnvironment, task: str, history: History, first: Turn, agent: Agent, steps: int
) -> tuple[float, int]:
    """Takes the turn `first` after `history`, and lets the agent go on, for `steps` in all.

    Returns the reward, and the number of steps that the branch took.
    """
    replayed = (len(history) - 1 - turns.task_start(history)) // 2
    player = _Replaying(task, history, first, agent)
    episode = await play_episode(
        make_env, player, split="train", task=task, max_steps=replayed + steps
    )
    if len(require_no_error(episode).steps) <= replayed and episode.ending == "done":
        raise player.differs(len(episode.steps), "(more to do)", "(the end of the episode)")
    return episode.reward, len(episode.steps) - replayed


@dataclasses.dataclass(frozen=True)
class _Replaying:
    task: str
    history: History
    first: Turn
    agent: Agent

    async def __call__(self, now: History) -> Turn:
        if len(now) > len(self.history):
            return await self.agent(now)
        if (before := self.history[len(now) - 1].content) != now[-1].content:
            raise self.differs((len(now) - 1 - turns.task_start(now)) // 2, before, now[-1].content)
        return Turn(self.history[len(now)].content) if len(now) < len(self.history) else self.first

    def differs(self, actions: int, before: str, now: str) -> InputError:
        before, now = (textwrap.shorten(text, _SHOWN) for text in (before, now))
        return InputError(
            f"The environment does not replay the same way. On the task {self.task}, after the "
            f"same {actions} actions, it said {before!r} and then {now!r}. Branching from a step "
            "needs an environment whose `reset` seeds all that it draws from the task's name."
        )
