"""One small lake, and scripted play on it with a world model."""

import asyncio

from jaxplan import Turn
from jaxplan.envs.grids.lake import FrozenLake
from jaxplan.envs.world.clone import Clone
from jaxplan.envs.world.wrapper import WorldModelWrapper
from jaxplan.rollout.episodes import play_episode

WINS, FALLS = "right; right", "down"


class Pond(FrozenLake):
    """The goal is two cells to the right, and a hole one down."""

    def level(self, task):
        return ("SFGFFF", "HFFFFF", *["FFFFFF"] * 4)


class Puddles(FrozenLake):
    """The goal is two cells away in a straight line, which a small model learns in seconds."""

    name, max_steps = "puddles", 3
    goal, legend = "Cross.", "You are @."

    def tasks(self, split):
        return [f"{split}/{n}" for n in range(200 if split == "train" else 12)]

    def level(self, task):
        signs = list("F" * 36)
        signs[14], signs[(2, 12, 16, 26)[int(task.split("/")[1]) % 4]] = "S", "G"
        return tuple("".join(signs[at : at + 6]) for at in range(0, 36, 6))

    def board(self):
        return tuple(row[:5:2] for row in super().board()[:5:2])


def lent(make_env=Pond, world=None, **how):
    return WorldModelWrapper(make_env=make_env, world=world or Clone(), **how)


def saying(*texts):
    """An agent that says these in turn, and keeps the histories that it was shown."""
    left = list(texts)

    async def act(history):
        act.shown.append(history)
        return Turn(left.pop(0))

    act.shown = []
    return act


def played(agent, make_env=None, task="test/0", steps=None):
    episode = play_episode(make_env or lent(), agent, split="test", task=task, max_steps=steps)
    return asyncio.run(episode)
