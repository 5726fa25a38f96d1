"""The episodes that every side plays, so that all see the same observations."""

import asyncio
from collections.abc import Awaitable, Callable

from benchmarks.peers.job import Job
from jaxplan import Message, make_env


def play(job: Job, env_name: str, reply: Callable[[list[Message]], Awaitable[str]]) -> list[str]:
    """The history holds the model's own replies, and the game is given the listed actions.

    Returns each episode's first reply. If `reply` never waits, episodes go one at a time.
    """

    async def episode(task: str, actions: list[str]) -> str:
        env = make_env(env_name, data_dir=job.games)
        seen = env.agent_view(env.reset(task))
        history = [
            Message("user", env.instruction()),
            Message("assistant", "OK"),
            Message("user", seen),
        ]
        replies = []
        for action in actions:
            replies.append(await reply(history))
            seen = env.agent_view(env.step(action).observation)
            history += [Message("assistant", replies[-1]), Message("user", f"Observation: {seen}")]
        return replies[0]

    async def episodes() -> list[str]:
        return await asyncio.gather(*(episode(row["task"], row["actions"]) for row in job.rows()))

    return asyncio.run(episodes())
