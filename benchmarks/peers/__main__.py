"""Puts jaxplan beside its peers on this machine's CPU, with SmolLM2-135M and ALFWorld's games.

    python -m benchmarks.peers --short

The peers are installed on first use. The sides take turns, on all the cores that this process may
use: choose those with `taskset`. It needs Linux.

    python -m benchmarks.peers --gpu --model HuggingFaceTB/SmolLM2-1.7B-Instruct --at-once 4

That trains beside TRL on a GPU. It installs nothing, so it needs TRL and PyTorch for that GPU here.
"""

import argparse
import json
import os
import pathlib
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import huggingface_hub

from benchmarks.peers import install, work
from benchmarks.peers.job import MODEL
from benchmarks.peers.runner import Runner, Side, SideFailedError, Timing
from jaxplan.core.errors import InputError
from jaxplan.envs.alfworld.library import data_folder

_END = "<|im_end|>"


class Comparison(NamedTuple):
    rows: Callable[[str], work.Rows]
    ours: Side
    peers: dict[str, Side]


COMPARISONS = {
    "rpo": Comparison(
        lambda games: work.pairs(work.episodes(games, "train", 30)),
        Side("jaxplan", "ours:rpo"),
        {
            "trl": Side("TRL", "with_trl:rpo", "torch", stride=14),
            "tunix": Side("Tunix", "with_tunix:rpo", "tunix", stride=28),
        },
    ),
    "sft": Comparison(
        lambda games: work.conversations(work.episodes(games, "train", 30)),
        Side("jaxplan", "ours:sft"),
        {"trl": Side("TRL", "with_trl:sft", "torch", stride=4)},
    ),
    "eval": Comparison(
        lambda games: work.walks(work.episodes(games, "valid_seen", 32)),
        Side("jaxplan", "ours:evaluate"),
        {
            "transformers": Side("transformers", "with_transformers:evaluate", "torch", stride=16),
            "llama.cpp": Side("llama.cpp", "with_llama_cpp:evaluate", "torch"),
            "no-drafts": Side("no drafts", "ours:evaluate_without_drafts"),
        },
    ),
    "probe": Comparison(
        lambda games: work.conversations(work.episodes(games, "train", 30)),
        Side("jaxplan", "ours:probe"),
        {"transformers": Side("transformers", "with_transformers:probe", "torch", stride=6)},
    ),
}
NAMES = [f"{name}/{peer}" for name, found in COMPARISONS.items() for peer in found.peers]
DEFAULT_NAMES = [name for name in NAMES if name != "rpo/tunix"]  # It needs over 24 GB.
TRL_NAMES = [name for name in NAMES if name.endswith("/trl")]


def compare(name: str, peers: Sequence[Side], run: Runner, repeats: int) -> bool:
    """Whether every side finished. A peer that fails is left out, and the others go on."""
    comparison = COMPARISONS[name]
    rows = comparison.rows(run.games)
    timings: dict[Side, list[Timing]] = {side: [] for side in (comparison.ours, *peers)}
    print(f"\n{name}, {len(rows)} rows", flush=True)
    for repeat in range(1, repeats + 1):
        for side in list(timings):
            print(f"{side.name}, {repeat} of {repeats}", file=sys.stderr)
            try:
                timings[side].append(run(side, rows))
            except SideFailedError as error:
                print(error)
                if side == comparison.ours:
                    return False
                del timings[side]
    _print_table(comparison, timings, run.short)
    return len(timings) > len(peers)


def _print_table(comparison: Comparison, timings: dict[Side, list[Timing]], short: bool) -> None:
    print(f"{'':14}{'whole s':>9}{'steady s':>10}{'host GB':>9}  {'ratio, whole':22}ratio, steady")
    for side, own in timings.items():
        whole = statistics.median(timing.whole for timing in own)
        steady = statistics.median(timing.steady for timing in own)
        peak = max(timing.result.peak_bytes for timing in own) / 1e9
        turns = list(zip(own, timings[comparison.ours], strict=True))
        ratios = [
            _spread([a.whole / b.whole for a, b in turns]),
            _spread([a.steady / b.steady for a, b in turns]),
        ]
        figures = f"{side.name:14}{whole:9.1f}{steady:10.1f}{peak:9.2f}"
        print(f"{figures}  {ratios[0]:22}{ratios[1]}" if side != comparison.ours else figures)
    for side, (first, *_) in timings.items():
        stride, ours = side.stride if short else 1, timings[comparison.ours][0].result.replies
        notes = [first.result.settings]
        if steps := first.result.steps:
            notes.append(f"the median step takes {statistics.median(steps):.3f} s")
        if stride > 1:
            notes.append(f"scaled up from every {stride}th row")
        if side != comparison.ours and ours:
            pairs = list(zip(first.result.replies, ours[stride // 2 :: stride], strict=True))
            # llama.cpp may not write the end token, so it must differ from there on.
            same = sum(a.strip().startswith(b.partition(_END)[0].strip()) for a, b in pairs)
            notes.append(f"{same} of {len(pairs)} first replies begin with jaxplan's")
        print(f"  {side.name}: {'; '.join(notes)}", flush=True)


def _spread(ratios: Sequence[float]) -> str:
    spread = f" ({min(ratios):.2f}-{max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{statistics.median(ratios):.2f}{spread}"


def _cpu() -> str:
    info = pathlib.Path("/proc/cpuinfo").read_text()
    name = re.findall(r"model name\s*: (.*)", info) or [os.uname().machine]
    features = sorted(set(info.split()) & {"avx2", "avx512f", "avx512_bf16", "amx_bf16", "bf16"})
    return f"{len(os.sched_getaffinity(0))} cores of {name[0]} ({', '.join(features)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="slow peers do a part, scaled up")
    parser.add_argument("--repeats", type=int, default=3, choices=range(1, 10), metavar="N")
    parser.add_argument("--only", nargs="+", choices=NAMES)
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), help="default: the faster")
    parser.add_argument("--memory-gb", type=float, default=16, help="the cap on each process")
    parser.add_argument("--data-dir", help="ALFWorld's, by default $ALFWORLD_DATA")
    parser.add_argument("--tools", type=pathlib.Path, default=install.ROOT / ".cache/peers")
    parser.add_argument("--gpu", action="store_true", help="only beside TRL")
    parser.add_argument("--model", default=MODEL, help="a Hub id or a folder, only beside TRL")
    parser.add_argument(
        "--at-once",
        type=int,
        default=1,
        choices=(1, 2, 4, 8),
        help="examples in each of TRL's passes. On a CPU, less padding beats more rows",
    )
    options = parser.parse_args()
    only_trl = options.gpu or options.model != MODEL
    names = options.only or (TRL_NAMES if only_trl else DEFAULT_NAMES)
    if only_trl and set(names) - set(TRL_NAMES):
        parser.error(f"with --gpu or --model, --only takes {' and '.join(TRL_NAMES)}")
    games, tools = str(data_folder(options.data_dir)), options.tools.resolve()
    try:
        work.episodes(games, "valid_seen", 1)  # Missing games are better found before the installs.
    except InputError as error:
        parser.error(str(error))
    if not pathlib.Path(options.model).is_dir():
        patterns = ["*.json", "*.txt", "*.safetensors"]
        huggingface_hub.snapshot_download(options.model, allow_patterns=patterns)
    tools.mkdir(parents=True, exist_ok=True)
    if options.gpu:
        dtype = options.dtype or "bfloat16"
        subprocess.run(["nvidia-smi", "--list-gpus"], check=True)
    else:
        measure = [str(install.python(tools, "torch")), "-m", "benchmarks.peers.sides.torch_rates"]
        rates = json.loads(subprocess.check_output(measure, cwd=install.ROOT))
        dtype = options.dtype or max(rates, key=rates.get)
        print(f"{_cpu()}. PyTorch's GFLOP/s: {rates}")
    if "eval/llama.cpp" in names:
        install.llama_cpp(tools, dtype)
    print("A ratio is the peer's time over jaxplan's: the median, and the range of the repeats.")
    given = {key: vars(options)[key] for key in ("short", "memory_gb", "model", "gpu", "at_once")}
    run = Runner(games, tools, dtype, options.dtype or "auto", **given)
    finished = True
    for name, comparison in COMPARISONS.items():
        if peers := [s for peer, s in comparison.peers.items() if f"{name}/{peer}" in names]:
            finished &= compare(name, peers, run, options.repeats)
    sys.exit(not finished)


if __name__ == "__main__":
    main()
