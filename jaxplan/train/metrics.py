"""The log of a training run: `metrics.jsonl`, and the same figures for dashboards."""

from typing import Any

from etils import epath

from jaxplan.core import files, hosts
from jaxplan.core.progress import Saver
from jaxplan.train.settings import TrainSettings
from jaxplan.train.tensorboard import TensorBoardWriter
from jaxplan.train.wandb_writer import WandbWriter

_SECONDS_BETWEEN_WRITES = 10


class MetricsLog:
    """Logs one stage's metrics, in a file that all stages share.

    The file is rewritten whole, since a bucket can't be appended to. Every host keeps the rows, and
    the lead writes them.
    """

    def __init__(self, workdir: epath.Path, stage: str) -> None:
        path = workdir / "metrics.jsonl"
        self._path, self._stage = path, stage
        self._rows = hosts.on_lead(lambda: files.read_jsonl(path) if path.exists() else [])
        self._saver = Saver(self.write, _SECONDS_BETWEEN_WRITES)
        self._writers: list[TensorBoardWriter | WandbWriter] = []

    def start_after(self, step: int, profiled: range, settings: TrainSettings) -> None:
        """Forgets the steps that a killed run logged after its last checkpoint."""
        self._rows = [r for r in self._rows if r["stage"] != self._stage or r["step"] <= step]
        if hosts.current().index == 0:
            workdir, stage = self._path.parent, self._stage
            self._writers = [TensorBoardWriter(workdir / "tensorboard" / stage, step + 1, profiled)]
            if project := settings.wandb:
                self._writers.append(WandbWriter(project, workdir, stage, settings.model_dump()))

    def add(self, step: int, metrics: dict[str, Any]) -> None:
        self._rows.append({"step": step} | metrics | {"stage": self._stage})
        for writer in self._writers:
            writer.add(step, metrics)
        self._saver.save_if_due()

    def by_step(self, name: str) -> dict[int, float]:
        own = (row for row in self._rows if row["stage"] == self._stage)
        return {row["step"]: row[name] for row in own if name in row}

    def total(self, name: str) -> float:
        return sum(self.by_step(name).values())

    def write(self) -> None:
        if self._writers:
            with hosts.alone():
                files.write_jsonl(self._path, self._rows)
        for writer in self._writers:
            writer.flush()

    def close(self) -> None:
        self.write()
        for writer in self._writers:
            writer.close()
