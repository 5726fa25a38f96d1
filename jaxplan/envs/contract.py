"""Checks that an environment behaves as the rollout loop and the recipes need it to."""

import contextlib
import math
import numbers
from collections.abc import Sequence

from jaxplan.core import turns
from jaxplan.core.errors import InputError
from jaxplan.core.protocols import Environment, MakeEnvironment
from jaxplan.core.records import Advice, Outcome

_ODD_ACTIONS = ("", "xyzzy", "click[", "[]]", "Action: ¿世界?", "{0} %s \\ \"'", "go " * 300)


def check_contract(make_env: MakeEnvironment, tasks_per_split: int) -> None:
    """Raises an `InputError` that names the first rule that is broken."""
    if tasks_per_split < 1:
        raise InputError(f"`tasks` must be 1 or more, not {tasks_per_split}.")
    env = make_env()
    _require(isinstance(getattr(env, "name", None), str), "it must have a `name`")
    _require(bool(getattr(env, "splits", ())), "it must list its `splits`")
    listed = {split: list(env.tasks(split)) for split in env.splits}
    for split, tasks in listed.items():
        named = bool(tasks) and all(isinstance(task, str) for task in tasks)
        _require(named, f"tasks({split!r}) must give one or more strings")
        _require(len(set(tasks)) == len(tasks), f"tasks({split!r}) must name each task once")
        _require(tasks == list(make_env().tasks(split)), f"tasks({split!r}) must keep its order")
    wins = [
        _check_task(make_env, task)
        for tasks in listed.values()
        for task in tasks[:: max(1, len(tasks) // tasks_per_split)][:tasks_per_split]
    ]
    _require(any(wins) or wins[0] is None, "its expert must win at least one of the tasks tried")


def _check_task(make_env: MakeEnvironment, task: str) -> bool | None:
    """Checks the rules on one task. Returns whether the expert won, or None if there is none."""
    on = f"on the task {task!r}"
    with contextlib.closing(make_env()) as env, contextlib.closing(make_env()) as twin:
        opening = env.reset(task)
        _require(isinstance(opening, str), f"reset must return text, {on}")
        texts = (env.instruction(), env.agent_view(opening), env.task_type(task))
        _require(
            all(isinstance(text, str) and text for text in texts),
            f"instruction, agent_view and task_type must give text, {on}",
        )
        _require(env.max_steps >= 1, "max_steps must be 1 or more")
        _require(env.parse_action("I wonder.") is None, "a turn with no action must parse to None")
        _require(twin.reset(task) == opening, f"reset must give the same opening each time, {on}")
        actions, outcomes = _expert_episode(env, on)
        # The twin was reset before any of that was played, so this finds state that is shared.
        same = _played(twin, actions, on) == outcomes
        _require(same, f"two instances must answer the same actions alike, {on}")
        _require(env.reset(task) == opening, f"reset must undo an episode, {on}")
        with contextlib.suppress(NotImplementedError), contextlib.closing(env.clone()) as clone:
            both = [_played(each, actions, on) for each in (clone, env)]
            _require(both == [outcomes] * 2, f"a clone must go on by itself, {on}")
        ended = True
        for action in _ODD_ACTIONS:
            if ended:
                env.reset(task)
            ended = _played(env, [action], on)[0].done
        if not _has_expert(env):
            return None
        if not ended:
            _advice(env, f"after mistakes, {on}")
    return outcomes[-1].success


def _has_expert(env: Environment) -> bool:
    try:
        env.expert()
    except InputError:
        return False
    return True


def _expert_episode(env: Environment, on: str) -> tuple[list[str], list[Outcome]]:
    """Plays the expert's episode, or without an expert a few of the actions that are listed."""
    actions: list[str] = []
    outcomes: list[Outcome] = []
    guided = _has_expert(env)
    while len(actions) < (env.max_steps if guided else min(3, env.max_steps)):
        listed = [_advice(env, on).action] if guided else env.admissible_actions()
        actions.append(listed[0] if listed else "look")
        outcomes += _played(env, actions[-1:], on)
        if outcomes[-1].done:
            break
    return actions, outcomes


def _advice(env: Environment, on: str) -> Advice:
    advice = env.expert().advise()
    _require(isinstance(advice, Advice), f"the expert must give an Advice, {on}")
    parsed = env.parse_action(turns.plain_turn(advice.thought, advice.action))
    _require(
        parsed == advice.action,
        f"parse_action must keep the expert's {advice.action!r}, and gave {parsed!r}, {on}",
    )
    return advice


def _played(env: Environment, actions: Sequence[str], on: str) -> list[Outcome]:
    outcomes = []
    for action in actions:
        try:
            outcome = env.step(action)
        except Exception as error:
            raise InputError(
                f"The environment breaks a rule: step must take any text, but {action[:40]!r} "
                f"raised {error!r}, {on}."
            ) from error
        shaped = isinstance(outcome, Outcome) and isinstance(outcome.observation, str)
        _require(shaped, f"step must return an Outcome with text in it, {on}")
        figures = (outcome.reward, *outcome.metrics.values())
        finite = all(isinstance(x, numbers.Real) and math.isfinite(x) for x in figures)
        _require(finite, f"rewards and metrics must be finite, {on}")
        outcomes.append(outcome)
    return outcomes


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise InputError(f"The environment breaks a rule: {rule}.")
