"""What a side is asked to do, and what it reports. Every environment can import this."""

import dataclasses
import json
import pathlib
import time
from collections.abc import Callable
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH, LEARNING_RATE, BETA = 8, 1e-6, 0.5
TURNS, NEW_TOKENS = 10, 32


@dataclasses.dataclass(frozen=True)
class Job:
    """`data` has the work, a row a line. `scratch` is an empty folder.

    `at_once` is the examples in each of TRL's forward passes. The batch is the same.
    """

    data: str
    games: str
    scratch: str
    tools: str
    dtype: str
    model: str
    gpu: bool
    at_once: int

    def rows(self) -> list[dict[str, Any]]:
        return list(map(json.loads, pathlib.Path(self.data).read_text().splitlines()))


@dataclasses.dataclass(frozen=True)
class Result:
    """`finished` is the clock time, and `peak_bytes` the memory, when the work was first done.

    `steady` is the seconds that it takes with nothing left to import or compile. `replies` are the
    first that were generated, to show that both sides ran the same model. `steps` are the seconds
    of each train step.
    """

    settings: str
    steady: float
    replies: list[str] = dataclasses.field(default_factory=list)
    steps: list[float] = dataclasses.field(default_factory=list)
    finished: float = dataclasses.field(default_factory=time.time)
    peak_bytes: int = dataclasses.field(default_factory=lambda: peak_bytes())


def peak_bytes(process: int | str = "self") -> int:
    """Unlike `getrusage`'s figure, this one doesn't start from the parent process's."""
    status = pathlib.Path(f"/proc/{process}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def timed(settings: str, work: Callable[[], list[str] | None]) -> Result:
    started = time.perf_counter()
    replies = work()
    return Result(settings, time.perf_counter() - started, replies or [])


def timed_without_compiles(settings: str, work: Callable[[], list[str] | None]) -> Result:
    """Leaves out the time in which JAX traces, lowers or compiles. Such spans can nest."""
    import jax

    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(listen)
    result, compiling, counted_to = timed(settings, work), 0.0, 0.0
    for start, end in sorted(spans):
        compiling += max(0.0, end - max(start, counted_to))
        counted_to = max(counted_to, end)
    return dataclasses.replace(result, steady=result.steady - compiling)
