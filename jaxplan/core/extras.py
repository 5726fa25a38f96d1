"""Imports the optional dependencies, and says how to install one that is missing."""

import importlib
import importlib.metadata
import re
import shlex
import sys
from types import ModuleType

from jaxplan.core.errors import InputError


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports a module that one of pyproject.toml's extras provides."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"Can't import {module}: {error}. It comes with jaxplan's `{extra}` extra. "
            f"Install that with: {install_command(*requirements(extra))}"
        ) from None


def requirements(extra: str) -> list[str]:
    """The packages of an extra.

    Advice names these and not jaxplan, which no index has. It then holds for a checkout, a wheel
    and a git URL alike.
    """
    declared = (line.partition(";") for line in importlib.metadata.requires("jaxplan") or ())
    marker = re.compile(rf"extra == ['\"]{extra}['\"]")
    return [package.strip() for package, _, when in declared if marker.search(when)]


def install_command(*packages: str) -> str:
    """The shell command that installs packages beside jaxplan. uv's environments have no pip."""
    installer = importlib.metadata.distribution("jaxplan").read_text("INSTALLER") or ""
    if installer.strip() == "uv":
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *packages])
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])
