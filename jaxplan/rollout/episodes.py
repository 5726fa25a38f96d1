"""Plays episodes. The agent is shown the history and nothing else of its environment."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence

from etils import epath

from jaxplan.core import files, replies, turns, usage
from jaxplan.core.errors import ContextOverflowError, OutsideFaultError, in_environment
from jaxplan.core.help import Help, WorldModelTurn
from jaxplan.core.protocols import Agent, Asking, Environment, MakeEnvironment, Retrying, Simulating
from jaxplan.core.records import SITUATION_OF, Ending, Episode, History, Message, Outcome, Step
from jaxplan.core.rows import Row
from jaxplan.core.simulations import exchanged
from jaxplan.core.terminal import well_formed
from jaxplan.rollout.guard import Guard, Seat, guarded
from jaxplan.rollout.jobs import Job, StartAgainError, run_jobs, store_rows, try_jobs
from jaxplan.rollout.limits import DEFAULT_LIMITS, Limits

Tasks = Mapping[str, Sequence[str]]

_UNKNOWN = "unknown"


class _FailedEpisodeError(OutsideFaultError):
    """Its one argument is the episode, as far as it got."""

    def __str__(self) -> str:
        return cause_of(self.args[0])


def cause_of(failed: Episode) -> str:
    return f"{failed.task}: {failed.error}"


def require_no_error(episode: Episode) -> Episode:
    """Raises if an outside fault ended the episode, so that no job learns from it."""
    if episode.ending == "error":
        raise _FailedEpisodeError(episode)
    return episode


async def play_episode(
    make_env: MakeEnvironment, agent: Agent, *, split: str, task: str, max_steps: int | None = None
) -> Episode:
    """The best attempt, by success and then reward. Only a `Retrying` agent gets several."""
    attempts: list[Episode] = []
    player: Agent | None = agent
    with usage.counting() as counts:
        while player:
            last = await _attempt(guarded(make_env), player, split, task, max_steps)
            lost = last.steps and not last.success and last.ending != "error"
            try:
                player = await player.retry(last) if lost and isinstance(player, Retrying) else None
            except OutsideFaultError as fault:
                player, last = None, _as_an_error(last, str(fault))
            attempts.append(dataclasses.replace(last, attempt=len(attempts) + 1))
    return dataclasses.replace(_best(attempts), counts=dict(counts))


def _best(attempts: Sequence[Episode]) -> Episode:
    """An error comes before a loss, because the attempts that it cut off might have won."""
    best = max(attempts, key=lambda each: (each.success, each.ending == "error", each.reward))
    return dataclasses.replace(best, other_attempts=tuple(e for e in attempts if e is not best))


def _as_an_error(episode: Episode, cause: str) -> Episode:
    return dataclasses.replace(
        episode, ending="error", error=cause, reward=0.0, success=False, metrics={}
    )


async def _turn(
    agent: Agent, world: Simulating | None, history: History
) -> tuple[replies.ParsedReply, list[Help], tuple[WorldModelTurn, ...]]:
    """The reply that is acted on, the agent's own requests, and the turns that simulated."""
    asked: list[WorldModelTurn] = []
    help: list[Help] = []
    while True:
        turn = await agent((*history, *exchanged(asked)))
        said = replies.parse_turn(well_formed(turn.text))
        if not (world and (answer := await world.simulate(said.text, asked))):
            return said, [*help, *turn.help], tuple(asked)
        asked.append(answer)
        # A step has one situation, which is that of the turn that acts.
        help += (request for request in turn.help if request.kind not in SITUATION_OF)


async def _attempt(
    guard: Guard, agent: Agent, split: str, task: str, max_steps: int | None
) -> Episode:
    steps: list[Step] = []
    ending: Ending = "step_limit"
    name, task_type, instruction, seen = _UNKNOWN, _UNKNOWN, "", ""
    seat, outcome, error = Seat(guard), Outcome(""), None

    async def view(observation: str) -> str:
        return await seat.call("agent_view", lambda: well_formed(env.agent_view(observation)))

    async def act(text: str) -> tuple[str | None, Outcome]:
        if (action := await seat.call("parse_action", lambda: env.parse_action(text))) is None:
            return None, dataclasses.replace(outcome, observation=turns.NO_ACTION, valid=False)
        return action, _checked(await seat.step(env, action))

    try:
        env = await seat.make()
        name, task_type = await seat.call("task_type", lambda: _place_of(task, env))
        seen = await view(await seat.call("reset", lambda: env.reset(task)))
        instruction = await seat.call("instruction", lambda: well_formed(env.instruction()))
        history = turns.opening(instruction, seen)
        if isinstance(agent, Asking):
            agent = agent.with_knowledge(await seat.call("knowledge", lambda: env.knowledge()))
        world = env if isinstance(env, Simulating) else None  # Too slow to ask at each step.
        for _ in range(max_steps or env.max_steps):
            said, help, consultations = await _turn(agent, world, history)
            action, outcome = await act(said.text)
            step = Step(
                *(seen, said.text, action),
                valid=outcome.valid,
                help=help,
                consultations=consultations,
                reasoning=said.reasoning,
                tool_calls=said.tool_calls,
            )
            steps.append(step)
            seen = await view(outcome.observation)
            if outcome.done:
                ending = "done"
                break
            reply = Message("assistant", said.text, reasoning=said.reasoning)
            history += [*exchanged(consultations), reply, turns.observed(seen)]
    except ContextOverflowError:
        ending = "context_limit"
    except StartAgainError:
        raise
    except OutsideFaultError as fault:
        ending, error, outcome = "error", str(fault), Outcome("")
    finally:
        await seat.leave(lambda: env.close())  # It passes over the error if no `env` was made.
    return Episode(
        *(name, split, task, task_type, outcome.reward, outcome.success, tuple(steps), ending),
        *(seen, error, dict(outcome.metrics), instruction),
    )


def _place_of(task: str, env: Environment) -> tuple[str, str]:
    return env.part_for(task).name, env.task_type(task)


def _checked(outcome: Outcome) -> Outcome:
    """Checks a step's outcome, and gives it plain numbers that can be stored and averaged."""
    with in_environment():
        if not isinstance(outcome, Outcome):
            raise TypeError(f"step must return an Outcome, and gave {type(outcome).__name__}")
        reward, metrics = float(outcome.reward), {k: float(v) for k, v in outcome.metrics.items()}
        if not math.isfinite(reward):
            raise ValueError(f"step gave a reward of {reward}")
        done, success, valid = map(bool, (outcome.done, outcome.success, outcome.valid))
        return Outcome(outcome.observation, reward, done, success, valid, metrics)


def play_episodes(
    make_env: MakeEnvironment,
    agent: Agent,
    tasks: Tasks,
    *,
    max_steps: int | None = None,
    limits: Limits = DEFAULT_LIMITS,
    path: epath.Path | None = None,
    catalogue: Environment | None = None,
) -> list[Episode]:
    """An episode for each split's tasks, in order. One that met an outside fault is an error.

    With a `path` they are stored, and the next call plays only the errors and what is missing.
    A `catalogue` gives the worker limit, and the names for an episode that never began.
    """
    stored = read_episodes(path) if path and path.exists() else []
    if stored and all(episode.ending != "error" for episode in stored):
        return stored
    done = {n: episode.to_json() for n, episode in enumerate(stored) if episode.ending != "error"}
    play, items = _job(guarded(make_env, limits), agent, max_steps), _items(tasks)
    limits = limits.fitted_to(catalogue) if catalogue else limits
    rows, faults = try_jobs(play, items, done, label="episodes", limits=limits, path=path)
    for index, fault in faults.items():
        failed = Episode(_UNKNOWN, *items[index], _UNKNOWN, 0.0, False, (), "error", "", str(fault))
        if isinstance(fault, _FailedEpisodeError):
            failed = fault.args[0]
        if catalogue and failed.env == _UNKNOWN:
            with contextlib.suppress(Exception):  # That may be just what failed.
                failed = dataclasses.replace(failed, env=catalogue.part_for(failed.task).name)
                failed = dataclasses.replace(failed, task_type=catalogue.task_type(failed.task))
        rows[index] = failed.to_json()
    return list(map(Episode.from_json, store_rows(rows, path)))


def play_for_data(
    make_env: MakeEnvironment,
    agent: Agent,
    tasks: Tasks,
    *,
    max_steps: int | None,
    limits: Limits,
    path: epath.Path,
) -> list[Episode]:
    """Episodes to learn from. None of them is an error: those fail as in `run_jobs`."""
    play, items = _job(guarded(make_env, limits), agent, max_steps), _items(tasks)
    limits = limits.fitted_to(make_env())
    rows = run_jobs(play, items, label="episodes", limits=limits, path=path)
    return [episode for episode in map(Episode.from_json, rows) if episode.ending != "error"]


def _items(tasks: Tasks) -> list[tuple[str, str]]:
    return [(split, task) for split, names in tasks.items() for task in names]


def _job(guard: Guard, agent: Agent, max_steps: int | None) -> Job[tuple[str, str]]:
    async def play(item: tuple[str, str]) -> Row:
        episode = await play_episode(guard, agent, split=item[0], task=item[1], max_steps=max_steps)
        return require_no_error(episode).to_json()

    return play


def read_episodes(path: epath.PathLike) -> list[Episode]:
    return [_with_faults_as_errors(Episode.from_json(row)) for row in files.read_jsonl(path)]


def _with_faults_as_errors(episode: Episode) -> Episode:
    """Format version 1 stored a loss after a server's empty reply, or a later attempt's error."""
    if episode.success or episode.ending == "error":
        return episode
    attempts = (episode, *episode.other_attempts)
    for cause in (attempt.error for attempt in attempts if attempt.error):
        return _as_an_error(episode, cause)
    if episode.counts.get("empty_replies") and any(
        not (step.text or step.reasoning) for attempt in attempts for step in attempt.steps
    ):
        return _as_an_error(episode, "The server's reply was empty.")
    return episode


def episodes_by_task(path: epath.PathLike) -> dict[str, Episode]:
    return {episode.task: episode for episode in read_episodes(path)}
