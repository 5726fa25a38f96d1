"""Packs small workdirs as a release writes them, for later releases to open.

PYTHONPATH=THAT_CHECKOUT:. python -P -m tests.releases.write tests/releases/format_1.tar.xz
"""

import contextlib
import os
import pathlib
import signal
import sys
import tarfile
import tempfile
import threading
import time
from unittest import mock

from jaxplan.cli.main import main
from tests.releases.commands import COMMANDS, GUESS, command, halving_server
from tests.releases.programs import Guess


def run(words, status=0):
    assert main(words) == status, words


def stopped(name, condition):
    def watch():
        while not condition(pathlib.Path(f"{name}_stopped")):
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    run(command(name, f"{name}_stopped"), 143)


def printed(name, words):
    with open(name, "w") as file, contextlib.redirect_stdout(file):
        run(words)


def write():
    for name in COMMANDS:
        if name != "served":
            run(command(name))
        if name == "sft":
            run(["export", "sft", "exported"])
    stopped("sft", lambda workdir: (workdir / "metrics.jsonl").exists())
    stopped("knowself", lambda workdir: (workdir / "data/turns.jsonl").exists())

    reset = Guess.reset

    def down_from_80(env, task):
        if int(task) >= 80:
            raise ConnectionError("down")
        return reset(env, task)

    with halving_server([]) as url, mock.patch.object(Guess, "reset", down_from_80):
        main([*command("served"), "--endpoint", url])

    for name in ("knowself", "sft", "rpo", "lora"):
        data = ["--data", "knowself/data/pairs.jsonl", "--config.mesh.fsdp=1"]
        printed(f"{name}.scores", ["score", "--model", name, *data])
    printed("replayed.jsonl", ["replay", "--env", GUESS, "eval/episodes/knowself.jsonl"])


def anonymous(entry):
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return None if entry.name.endswith((".lock", "/tensorboard", ".png")) else entry


if __name__ == "__main__":
    archive = pathlib.Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write()
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(".", filter=anonymous)
