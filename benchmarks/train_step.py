"""Times the train step and decoding for a model's shape, beside PyTorch where that is installed.

    python -m benchmarks.train_step google/gemma-2-2b-it --row-tokens 2048
    python -m benchmarks.train_step meta-llama/Llama-3.1-8B-Instruct --lora-rank 16 --batch 8
    python -m benchmarks.train_step HuggingFaceTB/SmolLM2-135M-Instruct --batch 8 --tokens 1024

The first two download nothing. Weights and tokens are random, nothing is shared, and every token is
scored. Decoding tries no drafts, because a random model's loops would flatter them. The model
runs through the public functions, and the other imports count its work or try a tuning.
"""

import argparse
import asyncio
import importlib.util
import json
import statistics
import subprocess
import sys
import time
from typing import Any

import jax
import numpy as np
import optax

import jaxplan
from benchmarks.train_step_torch import DECODE_PROMPT, DECODE_ROWS, DECODE_TOKENS
from jaxplan.data.batch import PackingConfig
from jaxplan.model import logprobs
from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.from_scratch import config_named
from jaxplan.model.hardware import GIB, peak_flops
from jaxplan.model.parts.mlp import Mlp
from jaxplan.train import memory
from jaxplan.train.cost import Work, work_in

OPTIMIZER = optax.adamw(2e-5, weight_decay=0.0)


def time_training(
    model: jaxplan.Model, rows: list[dict[str, Any]], row_tokens: int, steps: int, trace: str | None
) -> tuple[jaxplan.Model, list[float]]:
    step = jaxplan.make_train_step(model, jaxplan.sft_loss, OPTIMIZER, clip_norm=1.0, donate=True)
    state, seconds = jaxplan.init_train_state(model, OPTIMIZER), []
    batch = jaxplan.make_batch(model, rows, row_tokens=[row_tokens], batch_size=len(rows))
    for _ in range(1 + steps):
        started = time.perf_counter()
        state, metrics = step(state, batch)
        loss = float(metrics["loss"])
        seconds.append(time.perf_counter() - started)
    if trace:
        with jax.profiler.trace(trace):
            state = jax.block_until_ready(step(state, batch)[0])
    print(f"first step, with its compile: {seconds[0]:.0f} s; last loss {loss:.3f}")
    return model.with_params(state.params), seconds[1:]


def decode_rate(model: jaxplan.Model) -> float:
    """New tokens a second, once the prompts are in the cache."""
    engine = jaxplan.Engine(model, slots=DECODE_ROWS, drafts=False, ignore_eos=True)
    letters = np.random.default_rng(0).choice(list("abcdef"), (DECODE_ROWS, DECODE_PROMPT))
    chats = [[jaxplan.Message("user", "".join(row))] for row in letters]

    async def seconds() -> float:
        started, sampling = time.perf_counter(), jaxplan.Sampling(max_tokens=DECODE_TOKENS)
        await asyncio.gather(*(engine.generate(chat, sampling) for chat in chats))
        return time.perf_counter() - started

    asyncio.run(seconds())
    return DECODE_ROWS * DECODE_TOKENS / statistics.median(asyncio.run(seconds()) for _ in range(3))


def report_memory(model: jaxplan.Model, row_tokens: int) -> None:
    """Holds the estimate of `jaxplan plan` against what an accelerator says was used."""
    if stats := jax.local_devices()[0].memory_stats():
        packing = PackingConfig(row_tokens=row_tokens)
        planned = memory.state_memory(model.spec, OPTIMIZER)
        planned |= memory.micro_batch_memory(model.spec, packing, jax.default_backend())
        used = stats["peak_bytes_in_use"]
        print(f"GiB: planned {sum(planned.values()) / GIB:.1f}, used {used / GIB:.1f}")


def with_pytorch(config: DecoderConfig, options: argparse.Namespace) -> dict[str, Any] | None:
    """In a process that ends before JAX takes the device."""
    if options.alone or options.only_decoding or not importlib.util.find_spec("torch"):
        return None
    kind = config.kinds[0]
    if not (len(config.stacks) == 1 and isinstance(kind.feed_forward, Mlp)):
        sys.exit("PyTorch's side has only dense models. Go on with --alone.")
    shape = {key: getattr(config, key) for key in ("vocab_size", "width", "layers", "tied_head")}
    shape |= {key: getattr(kind.mixer, key) for key in ("heads", "kv_heads", "head_dim")}
    shape |= {"mlp_width": kind.feed_forward.width, "post_norms": kind.norms == "around"}
    job = json.dumps(shape | {"options": vars(options)})
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.train_step_torch", job], stdout=subprocess.PIPE
    )
    if done.returncode:
        sys.exit("PyTorch failed. Try --remat full or a lower --row-tokens, or go on with --alone.")
    return json.loads(done.stdout)


def report(
    work: Work, name: str, dtype: str, devices: int, seconds: list[float], decode_rate: float | None
) -> None:
    step, peak = statistics.median(seconds), peak_flops(jax.devices()[0], dtype)
    print(
        f"{name}, {dtype}, on {devices}: step {step:.3f} s ({min(seconds):.3f} to "
        f"{max(seconds):.3f}), {work.tokens / step:,.0f} tokens/s, "
        f"{work.flops / step / peak / devices:.1%} of {peak / 1e12:.3g} TFLOP/s"
        + (f"; decoding {decode_rate:,.0f} tokens/s" if decode_rate else "")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hub id or a folder")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=2048, help="in each example")
    parser.add_argument("--row-tokens", type=int, default=4096, help="in each micro-batch")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--lora-rank", type=int)
    parser.add_argument("--lora-bits", type=int, choices=(4, 8))
    parser.add_argument("--profile", metavar="DIR", help="traces one more step into that folder")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"))
    parser.add_argument("--remat", choices=("none", "matmuls", "full"), default="none")
    parser.add_argument("--attention", choices=("auto", "blockwise", "triton"), default="auto")
    parser.add_argument("--head-chunk", type=int, help="tokens whose logits exist at once")
    parser.add_argument("--no-decoding", action="store_true")
    parser.add_argument("--only-decoding", action="store_true", help="it leaves PyTorch out")
    parser.add_argument("--alone", action="store_true", help="leave PyTorch out")
    options = parser.parse_args()
    config = config_named(options.model)
    baseline = with_pytorch(config, options)
    if options.head_chunk:
        logprobs.CHUNKS[jax.default_backend()] = options.head_chunk

    model = jaxplan.random_model(
        options.model,
        lora=options.lora_rank and {"rank": options.lora_rank, "bits": options.lora_bits},
        dtype=options.dtype or "auto",
        remat=options.remat,
        attention=options.attention,
        context=max(2048, options.tokens),
    )
    devices, dtype = model.mesh.size, model.spec.compute.dtype
    print(f"{devices} x {jax.devices()[0].device_kind}, jax {jax.__version__}, {vars(options)}")
    if options.only_decoding:
        print(f"jaxplan, {dtype}, on {devices}: decoding {decode_rate(model):,.0f} tokens/s")
        return
    shape = (options.batch, options.tokens)
    tokens = np.random.default_rng(0).integers(config.vocab_size, size=shape, dtype="i")
    rows = [{"input_ids": ids} for ids in tokens]
    work = work_in(jaxplan.make_examples(model, rows), model.spec.config)
    model, seconds = time_training(model, rows, options.row_tokens, options.steps, options.profile)
    report_memory(model, options.row_tokens)
    decoding = None if options.no_decoding else decode_rate(model)
    report(work, "jaxplan", dtype, devices, seconds, decoding)
    if baseline:
        report(work, **baseline)


if __name__ == "__main__":
    main()
