"""Runs the GPU's tests and benchmarks in parts of under ten minutes, and keeps what they print.

python -m benchmarks.gpu [PART] [--out DIR]
"""

import argparse
import pathlib
import shlex
import subprocess
import sys
import time

SECONDS = 540
_STEP = "benchmarks.train_step --alone --head-chunk 2048"
_LLAMA, _GEMMA = "meta-llama/Llama-3.1-8B-Instruct --lora-rank 16 --batch 8", "google/gemma-2-2b-it"
PARTS = {
    "tests": [
        "pytest -q tests/inference/test_engine.py tests/model/test_layer.py",
        "pytest -q tests/train/test_unrolled.py",
        "pytest -q tests/model/test_attention.py -k compiled",
        "pytest -q tests/inference/test_paged_attention.py -k compiled",
        "pytest -q tests/model/test_parts.py -k 'not dropped'",
    ],
    "steps": [
        f"{_STEP} {_LLAMA} --profile {{out}}/llama",
        f"{_STEP} {_GEMMA} --profile {{out}}/gemma",
        f"{_STEP} meta-llama/Llama-3.1-8B-Instruct --only-decoding",
    ],
    "attention": ["benchmarks.attention"],
    "rows": [f"{_STEP} --no-decoding {model} --row-tokens 8192" for model in (_LLAMA, _GEMMA)],
    "tiles": ["benchmarks.tiles Gemma-2-2B"],
    "rpo": [
        "benchmarks.peers --gpu --only rpo/trl --repeats 1 --at-once 4 "
        "--model HuggingFaceTB/SmolLM2-1.7B-Instruct"
    ],
    "recipe": ["jaxplan run alfworld_smollm2 --workdir {out}/alfworld_smollm2"],
    "families": [
        f"{_STEP} Qwen/Qwen3.5-4B --lora-rank 16 --batch 4 --remat matmuls",
        f"{_STEP} Qwen/Qwen3-30B-A3B-Instruct-2507 --lora-rank 16 --batch 4 --remat full "
        "--lora-bits 4",
    ],
}


def run_part(part: str, out: pathlib.Path) -> bool:
    """A command that fails holds up no other. Returns whether all passed."""
    out.mkdir(parents=True, exist_ok=True)
    deadline, passed = time.monotonic() + SECONDS, True
    with (path := out / f"{part}.txt").open("w") as log:
        for line in PARTS[part]:
            print(f"$ python -m {line}", file=log, flush=True)
            words = [sys.executable, "-um", *(word.format(out=out) for word in shlex.split(line))]
            try:
                left = max(deadline - time.monotonic(), 0)
                passed &= not subprocess.run(words, stdout=log, stderr=log, timeout=left).returncode
            except subprocess.TimeoutExpired:
                passed = False
                print(
                    f"This was stopped, as the part had used its {SECONDS} s.", file=log, flush=True
                )
    print(path.read_text())
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS)
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("runs/gpu"))
    options = parser.parse_args()
    if options.part:
        sys.exit(not run_part(options.part, options.out))
    for part, lines in PARTS.items():
        print(part, *lines, sep="\n  ")


if __name__ == "__main__":
    main()
