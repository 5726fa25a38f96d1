"""The log of a training run: `metrics.jsonl`, and the same figures for TensorBoard."""

from typing import Any

from etils import epath

from jaxplan.core import files, hosts
from jaxplan.core.progress import Saver
from jaxplan.train.tensorboard import TensorBoardWriter

_SECONDS_BETWEEN_WRITES = 10


class MetricsLog:
    """Logs one stage's metrics, in a file that all stages share.

    The file is rewritten whole, since a bucket can't be appended to. Every host keeps the rows, and
    the lead writes them.
    """

    def __init__(self, workdir: epath.Path, stage: str) -> None:
        path = workdir / "metrics.jsonl"
        self._path, self._stage, self._writer_folder = path, stage, workdir / "tensorboard" / stage
        self._rows = hosts.on_lead(lambda: files.read_jsonl(path) if path.exists() else [])
        self._saver = Saver(self.write, _SECONDS_BETWEEN_WRITES)
        self._writer: TensorBoardWriter | None = None

    def start_after(self, step: int, profiled: range) -> None:
        """Forgets the steps that a killed run logged after its last checkpoint."""
        self._rows = [r for r in self._rows if r["stage"] != self._stage or r["step"] <= step]
        if hosts.current().index == 0:
            self._writer = TensorBoardWriter(self._writer_folder, step + 1, profiled)

    def add(self, step: int, metrics: dict[str, Any]) -> None:
        self._rows.append({"step": step} | metrics | {"stage": self._stage})
        if self._writer:
            self._writer.add(step, metrics)
        self._saver.save_if_due()

    def total(self, name: str) -> float:
        return sum(row[name] for row in self._rows if row["stage"] == self._stage)

    def write(self) -> None:
        if self._writer:
            with hosts.alone():
                files.write_jsonl(self._path, self._rows)
            self._writer.flush()

    def close(self) -> None:
        self.write()
        if self._writer:
            self._writer.close()
