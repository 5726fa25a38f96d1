"""Runs a `jaxplan` command in this process, so that its time and memory can be measured."""

import contextlib
import sys
from collections.abc import Mapping

from jaxplan.cli.main import main


def command(*words: str, config: Mapping[str, object]) -> None:
    """What the command prints goes to standard error, apart from the benchmark's results."""
    with contextlib.redirect_stdout(sys.stderr):
        status = main([*words, *(f"--config.{key}={value}" for key, value in config.items())])
    if status:
        sys.exit(status)
