"""The commands that need only an environment, or its stored episodes."""

import argparse
import contextlib
import inspect
import json
import random
from typing import Any

from jaxplan.cli.tables import say
from jaxplan.core import files, images, plugins
from jaxplan.core.errors import InputError, unknown
from jaxplan.core.protocols import Environment
from jaxplan.core.records import Outcome
from jaxplan.core.rows import read_rows
from jaxplan.envs import DOWNLOADS, environment_maker
from jaxplan.envs.world.wrapper import SIMULATE_FIRST
from jaxplan.rollout.episodes import episodes_by_task

_PLAY_HELP = "Type an action. Or: ? for the possible actions, ! for the expert's advice, quit."


def get(arguments: argparse.Namespace) -> None:
    download = plugins.resolve("data set", arguments.name, DOWNLOADS)
    options = {key: value for key in ("grammar", "size") if (value := getattr(arguments, key))}
    if foreign := options.keys() - inspect.signature(download).parameters.keys():
        raise InputError(f"{arguments.name} has no --{min(foreign)}. Drop it.")
    say(download(arguments.data_dir, mirror=arguments.mirror, **options))


def replay(arguments: argparse.Namespace) -> None:
    make_env = environment_maker(arguments.env, arguments.data_dir)
    scripts = [(where, *_script(row, where)) for where, row in read_rows(arguments.file)]
    for where, task, actions in scripts:
        with contextlib.closing(make_env()) as env:
            try:
                opening = env.reset(task)
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
            outcomes = [env.step(action) for action in actions]
        row: dict[str, Any] = {
            "task": task,
            "observations": [opening, *(outcome.observation for outcome in outcomes)],
            "rewards": [outcome.reward for outcome in outcomes],
            "done": bool(outcomes) and outcomes[-1].done,
        }
        if outcomes and outcomes[-1].metrics:
            row["metrics"] = outcomes[-1].metrics
        print(json.dumps(row), flush=True)


def _script(row: dict[str, Any], where: str) -> tuple[str, list[str]]:
    files.without_version(row, where, needed=False)
    task = row.get("task", row.get("goal_index"))
    actions, steps = row.get("actions"), row.get("steps")
    task = str(task) if isinstance(task, int) else task
    if actions is None and isinstance(steps, list) and all(isinstance(s, dict) for s in steps):
        # The forced mode turns an action away before the environment sees it.
        answers = [*(step.get("observation") for step in steps[1:]), row.get("last_observation")]
        taken = (s for s, said in zip(steps, answers, strict=False) if said != SIMULATE_FIRST)
        actions = [step["action"] for step in taken if step.get("action") is not None]
    listed = isinstance(actions, list) and all(isinstance(action, str) for action in actions)
    if not (isinstance(task, str) and isinstance(actions, list) and listed):
        raise InputError(f'{where}: a row needs a "task" and a list of strings, "actions".')
    return task, actions


def play(arguments: argparse.Namespace) -> None:
    with contextlib.closing(environment_maker(arguments.env, arguments.data_dir)()) as env:
        task = arguments.task or random.choice(env.tasks(arguments.split or env.splits[-1]))
        say(f"{task}\n\n{_viewable(env.reset(task))}\n\n{_PLAY_HELP}")
        outcome, steps = Outcome(""), 0
        while not outcome.done:
            try:
                typed = input("> ").strip()
            except EOFError:
                typed = "quit"
            if typed == "quit":
                return
            if typed in ("", "?", "!"):
                say(_hint(env, typed))
                continue
            outcome, steps = env.step(env.parse_action(f"Action: {typed}") or typed), steps + 1
            say(_viewable(outcome.observation))
        verdict = "won" if outcome.success else "lost"
        say(f"You {verdict} in {steps} steps. Reward: {outcome.reward:g}")


def _viewable(observation: str) -> str:
    """Images go to files whose names stay the same, so that a viewer can be left open."""
    parts = images.split(observation)
    for number, picture in enumerate(images.pictures(observation), 1):
        picture.save(path := f"jaxplan-view-{number}.png")
        parts[2 * number - 1] = f"[{path}]"
    return "".join(parts)


def _hint(env: Environment, typed: str) -> str:
    if typed == "?":
        return "\n".join(env.admissible_actions()) or env.instruction()
    if typed == "!":
        try:
            advice = env.expert().advise()
        except InputError as error:
            return str(error)
        return f"{advice.thought}\nTry: {advice.action}"
    return _PLAY_HELP


def watch(arguments: argparse.Namespace) -> None:
    from jaxplan.analysis.animation import gif  # It takes a second to import.

    try:
        episodes = episodes_by_task(arguments.file)
    except (KeyError, TypeError, IsADirectoryError):
        episodes = {}
    if not episodes:
        raise InputError(
            f"{arguments.file} holds no episodes. Give a file in a workdir's episodes."
        )
    if not arguments.out.lower().endswith(".gif"):
        raise InputError(f"--out must end in .gif, and is {arguments.out}.")
    if arguments.task and arguments.task not in episodes:
        raise unknown("task", arguments.task, episodes)
    task = arguments.task or max(
        episodes, key=lambda task: sum(len(step.help) for step in episodes[task].steps)
    )
    files.write_bytes(arguments.out, gif(episodes[task]))
    say(f"{task}: {arguments.out}")
