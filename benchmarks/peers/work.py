"""The work, from the expert's episodes of official ALFWorld games."""

import itertools
import random
from typing import Any

from benchmarks.peers.job import TURNS
from jaxplan.core.records import Conversation, Message, Pair
from jaxplan.envs import environment_maker
from jaxplan.rollout.demonstrate import DemonstrationSpec, demonstrate
from jaxplan.rollout.tasks import some_tasks

Rows = list[dict[str, Any]]


def episodes(games: str | None, split: str, count: int) -> dict[str, Conversation]:
    make_env = environment_maker("alfworld", games)
    scripts = [DemonstrationSpec(task) for task in some_tasks(make_env(), split, 2 * count)]
    won = [(script.task, chat) for script, chat in demonstrate(make_env, scripts).items()]
    return dict(random.Random(0).sample(won, count))


def conversations(won: dict[str, Conversation]) -> Rows:
    return [chat.to_json() | {"task": task} for task, chat in won.items()]


def pairs(won: dict[str, Conversation]) -> Rows:
    """One for every step. The rejected turn has the same thought, and another step's action."""
    rows = []
    for chat in (chat.messages for chat in won.values()):
        steps = range(3, len(chat), 2)
        for n, other in zip(steps, [*steps[1:], steps[0]], strict=True):
            thought, action = chat[n].content.rpartition("Action:")[0], _action(chat[other])
            wrong = "look" if action == _action(chat[n]) else action
            rejected = Message("assistant", f"{thought}Action: {wrong}")
            rows.append(Pair(chat[:n], (chat[n],), (rejected,)).to_json())
    return rows


def walks(won: dict[str, Conversation]) -> Rows:
    """The expert's actions short of the winning one, repeated to fill the turns."""
    actions = ([_action(turn) for turn in chat.messages[3:-1:2]] for chat in won.values())
    return [
        {"task": task, "actions": list(itertools.islice(itertools.cycle(own), TURNS))}
        for task, own in zip(won, actions, strict=True)
    ]


def _action(turn: Message) -> str:
    return turn.content.rpartition("Action:")[2].strip()
