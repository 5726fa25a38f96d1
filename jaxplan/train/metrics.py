"""The log of a training run: `metrics.jsonl`, and the same figures for TensorBoard."""

import time
from typing import Any

from etils import epath
from tensorboardX import SummaryWriter

from jaxplan.core import files

_SECONDS_BETWEEN_WRITES = 10


class MetricsLog:
    """All stages share the file, which is rewritten whole: a bucket can't be appended to."""

    def __init__(self, workdir: epath.Path, stage: str) -> None:
        self._path, self._stage = workdir / "metrics.jsonl", stage
        self._board_folder = workdir / "tensorboard" / stage
        self._rows = files.read_jsonl(self._path) if self._path.exists() else []
        self._written = time.monotonic()

    def start_after(self, step: int) -> None:
        """Forgets the steps that a killed run logged after its last checkpoint."""
        self._rows = [r for r in self._rows if r["stage"] != self._stage or r["step"] <= step]
        self._board = SummaryWriter(str(self._board_folder), purge_step=step + 1)

    def add(self, step: int, metrics: dict[str, Any]) -> None:
        self._rows.append({"step": step} | metrics | {"stage": self._stage})
        for name, value in metrics.items():
            self._board.add_scalar(name, value, step)
        if time.monotonic() - self._written > _SECONDS_BETWEEN_WRITES:
            self.write()

    def total(self, name: str) -> float:
        return sum(row[name] for row in self._rows if row["stage"] == self._stage)

    def write(self) -> None:
        files.write_jsonl(self._path, self._rows)
        self._written = time.monotonic()

    def close(self) -> None:
        self.write()
        self._board.close()
