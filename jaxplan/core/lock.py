"""Keeps two runs out of one workdir. No lock outlives its process, however that ends."""

import contextlib
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from typing import TextIO

import filelock
from etils import epath

from jaxplan.core import files, hosts
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger

LOCK_FILE = ".lock"
_SECONDS_BETWEEN_RENEWALS = 10.0


@contextlib.contextmanager
def locked(folder: epath.Path) -> Iterator[None]:
    """Keeps other runs out of the folder. With several hosts, the lead holds the lock for all."""

    def acquire() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        if files.in_bucket(folder):
            held.enter_context(lease(path))
        elif os.access(folder, os.W_OK):  # A finished run can be read where it can't be changed.
            file = held.enter_context(open(path, "a+"))  # noqa: SIM115
            if not _flock(file):
                held.enter_context(lease(path))

    path = folder / LOCK_FILE
    with files.naming_a_full_disk(folder), contextlib.ExitStack() as held:
        hosts.on_lead(acquire)
        yield


def _flock(file: TextIO) -> bool:
    """Locks the file and writes its owner there. Returns False if the file system has no locks."""
    try:
        if not filelock.lock_descriptor(file.fileno(), blocking=False):
            raise _in_use(epath.Path(file.name))
    except OSError:
        return False
    file.truncate(0)
    print(json.dumps({"version": files.FORMAT_VERSION} | _owner()), file=file, flush=True)
    return True


@contextlib.contextmanager
def lease(path: epath.Path, period: float = _SECONDS_BETWEEN_RENEWALS) -> Iterator[None]:
    """A lock for buckets: its holder keeps rewriting the file, and one left unchanged is free."""

    def claim() -> str:
        with hosts.alone():
            files.write_json(path, _owner() | {"renewal": (renewal := uuid.uuid4().hex)})
        return renewal

    def renew() -> None:
        while not released.wait(period):
            with contextlib.suppress(Exception):  # One lost renewal of three does no harm.
                claim()

    if path.exists() and (before := path.read_bytes()):
        logger.info(f"  waiting {3 * period:.0f} s to see whether another run still holds {path}")
        time.sleep(3 * period)
        if path.exists() and path.read_bytes() != before:
            raise _in_use(path)
    renewal = claim()
    time.sleep(period / 5)  # Of two runs that start together, the last to write wins.
    if files.read_json(path)["renewal"] != renewal:
        raise _in_use(path)
    released, renewer = threading.Event(), threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        path.unlink(missing_ok=True)


def _owner() -> dict[str, str]:
    return {"owner": f"process {os.getpid()} on {socket.gethostname()}"}


def _in_use(path: epath.Path) -> InputError:
    owner = "another process"
    with contextlib.suppress(ValueError, KeyError, OSError):  # It may be writing its name now.
        owner = json.loads(path.read_text())["owner"]
    return InputError(
        f"{path.parent} is in use by {owner}. Stop that run, or give another --workdir."
    )
