"""Real processes, stopped by real signals."""

import os
import random
import shutil
import signal
import threading
import time

import pytest
from etils import epath

from jaxplan.cli.main import main
from jaxplan.core import lock
from jaxplan.core.errors import InputError
from jaxplan.core.records import Conversation
from jaxplan.model.storage import Checkpoint
from jaxplan.pipeline.config import Config
from jaxplan.pipeline.models import Loader
from tests.helpers import WORDS, chat, flags, logged, opened, write_rows
from tests.processes import in_process, run_commands, wait_until

STEPS = 60


class Run:
    def __init__(self, folder, data, **train):
        self.workdir, self.log = folder / "run", folder / "log"
        self.saves = self.workdir / "checkpoints/sft"
        train = {"steps": STEPS, "batch_size": 3, "learning_rate": 0.01, "row_tokens": 128} | train
        settings = flags(tiny={"layers": 1, "width": 32}, mesh={"fsdp": 1}, train=train)
        self.command = [
            "sft",
            "--model",
            "tiny",
            "--data",
            data,
            "--workdir",
            self.workdir,
            *settings,
        ]

    def start(self):
        cache = {"XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]}
        return in_process(run_commands, [self.command], cache, self.log)

    def finish(self):
        (process := self.start()).join(120)
        assert process.exitcode == 0, self.log.read_text()

    def saved(self):
        return sorted(path.name for path in self.saves.glob("[0-9]*"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    talks = [Conversation(chat(f"say {word}", f"{word} {word}")).to_json() for word in WORDS]
    return write_rows(tmp_path_factory.mktemp("data") / "talks.jsonl", talks)


@pytest.fixture(scope="module")
def undisturbed(data, tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("undisturbed"), data, checkpoint_every=10, keep_checkpoints=3)
    run.command.append("--profile")
    run.finish()
    return run


def assert_ends_as(run, undisturbed):
    run.finish()
    assert logged(run.workdir, "step") == list(range(1, STEPS + 1))
    assert logged(run.workdir) == logged(undisturbed.workdir)


def test_only_the_last_checkpoints_are_kept_and_a_profile_is_recorded(undisturbed):
    assert undisturbed.saved() == ["40", "50", "60"]
    assert list(undisturbed.workdir.glob("tensorboard/sft/plugins/profile/*/*.xplane.pb"))
    assert "tokens/s, MFU" in undisturbed.log.read_text()


def test_sigterm_saves_the_step_in_hand_and_a_second_run_is_locked_out(
    data, undisturbed, tmp_path, capsys
):
    run = Run(tmp_path, data, checkpoint_every=25)
    process = run.start()
    wait_until(run.saved, process)
    os.kill(process.pid, signal.SIGSTOP)
    try:
        assert main(list(map(str, run.command))) == 2
        assert f"is in use by process {process.pid}" in capsys.readouterr().err
    finally:
        process.terminate()
        os.kill(process.pid, signal.SIGCONT)
    process.join(60)
    assert process.exitcode == 143
    last = logged(run.workdir, "step")[-1]
    assert str(last) in run.saved()
    assert f"saving step {last}, after SIGTERM" in run.log.read_text()
    assert_ends_as(run, undisturbed)
    assert f"resuming after step {last}" in run.log.read_text()


def test_a_resumed_run_keeps_its_tokenizer(undisturbed):
    saves = epath.Path(undisturbed.saves)
    model = Loader.of(Config()).starting("tiny", ["other words now"], saves)
    assert model.chat.tokenizer.get_vocab() == Checkpoint(saves).chat().tokenizer.get_vocab()


@pytest.mark.slow
def test_sigkill_at_random_moments_and_during_a_save(data, undisturbed, tmp_path):
    run, rng = Run(tmp_path, data, checkpoint_every=3, keep_checkpoints=1), random.Random(0)

    def saving():
        return [name for name in run.saved() if not name.isdigit()]

    for delay in (rng.uniform(0, 0.3), 0, rng.uniform(0, 0.3), 0):
        before, process = set(run.saved()), run.start()
        wait_until(lambda before=before: set(saving()) - before, process)
        time.sleep(delay)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert_ends_as(run, undisturbed)
    assert "was cut short, and is passed over" in run.log.read_text()
    assert run.saved() == [str(STEPS)]


@pytest.mark.parametrize("damage", ["truncated", "empty"])
def test_a_checkpoint_cut_short_is_passed_over(data, undisturbed, tmp_path, caplog, damage):
    run = Run(tmp_path, data)
    shutil.copytree(undisturbed.workdir, run.workdir)
    if damage == "truncated":
        largest = max((run.saves / "60/params").rglob("d/*"), key=lambda f: f.stat().st_size)
        os.truncate(largest, largest.stat().st_size - 1)
    else:
        shutil.rmtree(run.saves / "60")
        (run.saves / "60").mkdir()
    shutil.copytree(run.saves / "40", run.saves / "40.bak")
    opened(run.saves)
    assert "sft/60 was cut short" in caplog.text
    assert "sft/50 is from partway" in caplog.text
    assert_ends_as(run, undisturbed)
    assert "resuming after step 50" in run.log.read_text()
    assert "40.bak" in run.saved()


def test_a_disk_too_full_for_a_checkpoint_is_found_before_training(
    data, tmp_path, monkeypatch, capsys
):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert main(list(map(str, Run(tmp_path, data).command))) == 1
    assert "is too full: a checkpoint takes" in capsys.readouterr().err


def test_a_lease_shuts_others_out_until_its_holder_leaves_or_dies(tmp_path):
    path = epath.Path(tmp_path / lock.LOCK_FILE)
    threads = threading.active_count()
    with lock.lease(path, period=0.2):
        with (
            pytest.raises(InputError, match=f"in use by process {os.getpid()}"),
            lock.lease(path, period=0.2),
        ):
            pass
        left_by_the_dead = path.read_bytes()
    assert (path.exists(), threading.active_count()) == (False, threads)
    path.write_bytes(left_by_the_dead)
    with lock.lease(path, period=0.01):
        assert path.read_bytes() != left_by_the_dead
