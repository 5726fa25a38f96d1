"""Runs one side's job in a fresh process, with nothing compiled beforehand."""

import dataclasses
import json
import os
import pathlib
import resource
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

from benchmarks.peers import install
from benchmarks.peers.job import Job, Result
from benchmarks.peers.work import Rows

_NO_GPU = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}


class SideFailedError(Exception):
    pass


class Side(NamedTuple):
    """In short mode, it does only every `stride`th row. Without an `environment` it is ours."""

    name: str
    function: str
    environment: str | None = None
    stride: int = 1


class Timing(NamedTuple):
    whole: float
    steady: float
    result: Result


@dataclasses.dataclass(frozen=True)
class Runner:
    games: str
    tools: pathlib.Path
    torch_dtype: str
    own_dtype: str
    short: bool
    memory_gb: float
    model: str
    gpu: bool
    at_once: int

    def __call__(self, side: Side, rows: Rows) -> Timing:
        """If the side does a part of the rows, its steady time is scaled up by their length."""
        apart = None if self.gpu else side.environment
        python = install.python(self.tools, apart) if apart else sys.executable
        part = rows[side.stride // 2 :: side.stride] if self.short else rows
        log = self.tools / f"{side.function.replace(':', '.')}.log"
        with tempfile.TemporaryDirectory(dir=self.tools) as scratch, log.open("w") as output:
            data = pathlib.Path(scratch, "work.jsonl")
            data.write_text("".join(json.dumps(row) + "\n" for row in part))
            dtype = self.torch_dtype if side.environment else self.own_dtype
            paths = (str(data), self.games, scratch, str(self.tools))
            job = Job(*paths, dtype, self.model, self.gpu, self.at_once)
            command = [str(python), "-m", "benchmarks.peers.sides", side.function]
            variables = {"JAX_COMPILATION_CACHE_DIR": scratch} | ({} if self.gpu else _NO_GPU)
            started = time.time()
            if subprocess.call(
                [*command, json.dumps(dataclasses.asdict(job))],
                cwd=install.ROOT,
                env=os.environ | variables,
                stdout=output,
                stderr=output,
                preexec_fn=None if self.gpu else self._cap_memory,
            ):
                raise SideFailedError(
                    f"{side.name} failed, perhaps at the memory cap. Its output is in {log}."
                )
            result = Result(**json.loads(pathlib.Path(scratch, "result.json").read_text()))
        steady = result.steady * len(json.dumps(rows)) / len(json.dumps(part))
        return Timing(result.finished - started + steady - result.steady, steady, result)

    def _cap_memory(self) -> None:
        """CUDA reserves far more than it uses, so on a GPU only the device's memory is a cap."""
        cap = int(self.memory_gb * 1e9)
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
