"""Plays episodes. The agent is shown the history and nothing else of its environment."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from etils import epath

from jaxplan.core import files, replies, tally, turns
from jaxplan.core.errors import (
    ContextOverflowError,
    EnvironmentFailedError,
    in_environment,
)
from jaxplan.core.progress import logger
from jaxplan.core.protocols import (
    Agent,
    Environment,
    MakeEnvironment,
    Retrying,
    Simulating,
    Waiting,
)
from jaxplan.core.records import (
    Consultation,
    Ending,
    Episode,
    History,
    Message,
    Outcome,
    Step,
    Turn,
)
from jaxplan.core.rows import Row
from jaxplan.core.simulations import exchanged
from jaxplan.rollout.jobs import run_jobs

Answer = TypeVar("Answer")

CONCURRENCY = 64


def at_once(make_env: MakeEnvironment, wanted: int) -> int:
    """How many episodes may be in play."""
    return min(wanted, make_env().worker_limit or wanted)


async def _answer(env: Environment, method: Callable[[str], Answer], text: str) -> Answer:
    """Other episodes go on while this one waits for its worker."""
    return await asyncio.to_thread(method, text) if env.worker_limit else method(text)


def _stepper(env: Environment) -> Callable[[str], Awaitable[Outcome]]:
    return env.step_async if isinstance(env, Waiting) else functools.partial(_answer, env, env.step)


async def play_episode(
    make_env: MakeEnvironment, agent: Agent, *, split: str, task: str, max_steps: int | None = None
) -> Episode:
    """The best attempt, by success and then reward. Only a `Retrying` agent gets several."""
    attempts: list[Episode] = []
    player: Agent | None = agent
    with tally.counting() as counts:
        while player:
            last = await _attempt(make_env, player, split, task, max_steps)
            attempts.append(dataclasses.replace(last, attempt=len(attempts) + 1))
            lost = last.steps and not last.success and last.ending != "error"
            player = await player.retry(last) if lost and isinstance(player, Retrying) else None
    best = max(attempts, key=lambda episode: (episode.success, episode.reward))
    others = tuple(episode for episode in attempts if episode is not best)
    return dataclasses.replace(best, counts=dict(counts), other_attempts=others)


async def _turn(
    agent: Agent, env: Environment, history: History
) -> tuple[Turn, replies.ParsedReply, tuple[Consultation, ...]]:
    """The turn that is acted on, as written and as parsed, and the simulations before it."""
    asked: list[Consultation] = []
    while True:
        turn = await agent((*history, *exchanged(asked)))
        said = replies.parse_turn(turn.text)
        if not (isinstance(env, Simulating) and (answer := await env.consult(said.text, asked))):
            return turn, said, tuple(asked)
        asked.append(answer)


async def _attempt(
    make_env: MakeEnvironment, agent: Agent, split: str, task: str, max_steps: int | None
) -> Episode:
    steps: list[Step] = []
    ending: Ending = "step_limit"
    name, task_type, seen, outcome, error = "unknown", "unknown", "", Outcome(""), None
    instruction = ""
    try:
        with in_environment():
            env = make_env()
            name, step = env.part_for(task).name, _stepper(env)
            task_type = env.task_type(task)
            seen = env.agent_view(await _answer(env, env.reset, task))
            instruction = env.instruction()
            history = turns.opening(instruction, seen)
        for _ in range(max_steps or env.max_steps):
            turn, said, consultations = await _turn(agent, env, history)
            with in_environment():
                action = env.parse_action(said.text)
                no_action = Outcome(
                    turns.NO_ACTION, outcome.reward, valid=False, metrics=outcome.metrics
                )
                outcome = no_action if action is None else await step(action)
                how = (turn.situation, outcome.valid, turn.rule, consultations)
                steps.append(Step(seen, said.text, action, *how, said.reasoning, said.tool_calls))
                seen = env.agent_view(outcome.observation)
            if outcome.done:
                ending = "done"
                break
            reply = Message("assistant", said.text, reasoning=said.reasoning)
            history += [*exchanged(consultations), reply, turns.observed(seen)]
    except ContextOverflowError:
        ending = "context_limit"
    except EnvironmentFailedError as failure:
        ending, error, outcome = "error", str(failure), Outcome("")
        logger.warning(f"The environment failed on {task}, which counts as lost. {error}")
    finally:
        with contextlib.suppress(Exception):  # The result stands, even if no `env` was made.
            env.close()
    return Episode(
        name,
        split,
        task,
        task_type,
        outcome.reward,
        outcome.success,
        tuple(steps),
        ending,
        seen,
        error,
        {key: float(value) for key, value in outcome.metrics.items()},
        instruction,
    )


def play_episodes(
    make_env: MakeEnvironment,
    agent: Agent,
    tasks: Mapping[str, Sequence[str]],
    *,
    max_steps: int | None = None,
    concurrency: int = CONCURRENCY,
    path: epath.Path | None = None,
) -> list[Episode]:
    """An episode for each split's tasks, in order. With a `path` they are stored, and resume."""

    async def play(item: tuple[str, str]) -> Row:
        episode = await play_episode(
            make_env, agent, split=item[0], task=item[1], max_steps=max_steps
        )
        return episode.to_json()

    items = [(split, task) for split, names in tasks.items() for task in names]
    rows = run_jobs(play, items, label="episodes", concurrency=concurrency, path=path)
    return [Episode.from_json(row) for row in rows]


def read_episodes(path: epath.PathLike) -> list[Episode]:
    return [Episode.from_json(row) for row in files.read_jsonl(path)]


def episodes_by_task(path: epath.PathLike) -> dict[str, Episode]:
    return {episode.task: episode for episode in read_episodes(path)}
