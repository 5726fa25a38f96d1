"""What a result was made with: the code, the libraries and the hardware."""

import contextlib
import functools
import importlib.metadata
import json
import os
import pathlib
import platform
import re
import subprocess
from typing import Any

import jax

_LIBRARIES = ("jaxplan", "jax", "flax", "optax", "orbax-checkpoint", "transformers")


def provenance() -> dict[str, Any]:
    return {
        "commit": _commit(),
        "libraries": {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "devices": [device.device_kind for device in jax.devices()],
        "cpu": _cpu(),
    }


@functools.cache
def _commit() -> str | None:
    """A launcher names it, since its hosts get no `.git`. It ends in "-dirty" after an edit."""
    if named := os.environ.get("JAXPLAN_COMMIT"):
        return named
    if ((checkout := pathlib.Path(__file__).parents[2]) / ".git").exists():
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(describe, cwd=checkout, text=True).strip()
    installed = importlib.metadata.distribution("jaxplan").read_text("direct_url.json") or "{}"
    return json.loads(installed).get("vcs_info", {}).get("commit_id")


@functools.cache
def _cpu() -> str:
    info = pathlib.Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}"
