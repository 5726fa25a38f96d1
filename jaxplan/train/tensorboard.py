"""A stage's folder for TensorBoard: its figures, and a profile of a few steps."""

import contextlib
import os
import time
from collections.abc import Mapping
from typing import Any

import jax
from etils import epath

from jaxplan.core import files
from jaxplan.core.progress import logger

_STEPS_BEFORE_PROFILE, _PROFILED_STEPS = 3, 3


def steps_to_profile(done: int, total: int) -> range:
    """Chooses steps to profile. The first ones compile, so they are passed over if possible."""
    first = max(done, min(done + _STEPS_BEFORE_PROFILE, total - 1)) + 1
    return range(first, first + _PROFILED_STEPS)


class TensorBoardWriter:
    """Writes TensorBoard's events, with no thread that a full disk would kill unnoticed."""

    def __init__(self, folder: epath.Path, first_step: int, profiled: range) -> None:
        from tensorboardX.event_file_writer import EventsWriter  # It imports PyTorch if it can.

        self._folder, self._profiled, self._trace = folder, profiled, contextlib.ExitStack()
        with files.naming_a_full_disk(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._writer = EventsWriter(str(folder / "events"), f".{os.getpid()}")
        # TensorBoard then drops what an earlier try logged from this step on.
        self._write(step=first_step, session_log={"status": "START"})
        self._profile_before(first_step)

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in metrics.items()]
        self._write(step=step, summary={"value": values})
        self._profile_before(step + 1)

    def flush(self) -> None:
        with files.naming_a_full_disk(self._folder):
            self._writer.flush()

    def close(self) -> None:
        with files.naming_a_full_disk(self._folder):
            self._trace.close()
            self._writer.close()

    def _write(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        with files.naming_a_full_disk(self._folder):
            self._writer.write_event(Event(wall_time=time.time(), **fields))

    def _profile_before(self, step: int) -> None:
        if self._profiled and step == self._profiled.start:
            logger.info(f"  recording a profile in {self._folder}")
            self._trace.enter_context(jax.profiler.trace(str(self._folder)))
        elif step == self._profiled.stop:
            self._trace.close()
