"""The command that shows a stored episode."""

import argparse

from jaxplan.cli.tables import say
from jaxplan.core import files
from jaxplan.core.errors import InputError, unknown
from jaxplan.rollout.episodes import episodes_by_task


def watch(arguments: argparse.Namespace) -> None:
    """Write an episode as a GIF, with the help that it asked for."""
    from jaxplan.analysis.animation import gif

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
