"""Times the train step and decoding for a model's shape, beside PyTorch where that is installed.

    python -m benchmarks.train_step google/gemma-2-2b-it --row-tokens 2048
    python -m benchmarks.train_step meta-llama/Llama-3.1-8B-Instruct --lora-rank 16 --batch 8
    python -m benchmarks.train_step HuggingFaceTB/SmolLM2-135M-Instruct --batch 8 --tokens 1024

The first two download nothing. Weights and tokens are random, nothing is shared, and every token is
scored. Decoding tries no drafts, because a random model's loops would flatter them.
"""

import argparse
import asyncio
import dataclasses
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
from jaxplan.core.chat import ChatFormat, ScoredTokens
from jaxplan.core.protocols import Sampling
from jaxplan.core.records import Message
from jaxplan.data.batch import PackingConfig, forest_batch
from jaxplan.data.examples import Example
from jaxplan.inference.engine import Engine
from jaxplan.model import devices
from jaxplan.model.architecture import PROJECTIONS, Adapter, Compute, DecoderConfig
from jaxplan.model.hardware import GIB, peak_flops
from jaxplan.model.huggingface.shapes import SHAPES
from jaxplan.model.model import Model, ModelSpec
from jaxplan.model.sharding import make_mesh
from jaxplan.model.sources import open_source
from jaxplan.model.tokenizer import train_tokenizer
from jaxplan.train import memory
from jaxplan.train.cost import Work, work_in

OPTIMIZER = optax.adamw(2e-5, weight_decay=0.0)


def random_model(spec: ModelSpec) -> Model:
    def filled(shape: jax.ShapeDtypeStruct) -> jax.Array:
        def draw() -> jax.Array:
            key = jax.random.key(0, impl="rbg")
            noise = 0.02 * jax.random.normal(key, shape.shape, shape.dtype)
            return noise + (noise.size <= spec.config.layers * spec.config.width)  # norms

        return jax.jit(draw, out_shardings=shape.sharding)()

    return Model(spec, jax.tree.map(filled, spec.shapes()), ChatFormat(train_tokenizer([])))


def sequences(config: DecoderConfig, count: int, length: int) -> list[Example]:
    tokens = np.random.default_rng(0).integers(config.vocab_size, size=(count, length), dtype="i")
    weights = (np.arange(length) > 0).astype(np.float32)
    return [Example(((ScoredTokens(own, weights),),), n) for n, own in enumerate(tokens)]


def time_training(
    model: Model, examples: list[Example], packing: PackingConfig, steps: int
) -> tuple[Model, list[float]]:
    spec, seconds = model.spec, []
    step = jaxplan.make_train_step(model, jaxplan.sft_loss, OPTIMIZER, clip_norm=1.0, donate=True)
    state = jaxplan.init_train_state(model, OPTIMIZER)
    batch = forest_batch(examples, packing, mesh=spec.mesh, slots=len(examples))
    for _ in range(1 + steps):
        started = time.perf_counter()
        state, metrics = step(state, batch)
        loss = float(metrics["loss"])
        seconds.append(time.perf_counter() - started)
    print(f"first step, with its compile: {seconds[0]:.0f} s; last loss {loss:.3f}")
    if stats := jax.local_devices()[0].memory_stats():
        planned = memory.state_memory(spec, OPTIMIZER)
        planned |= memory.micro_batch_memory(spec, packing, jax.default_backend())
        used = stats["peak_bytes_in_use"]
        print(f"GiB: planned {sum(planned.values()) / GIB:.1f}, used {used / GIB:.1f}")
    return model.with_params(state.params), seconds[1:]


def decode_rate(model: Model) -> float:
    """New tokens a second, once the prompts are in the cache."""
    model.chat.stop_ids = (model.spec.config.padded_vocab_size,)  # Never written.
    engine, rng = Engine(model, slots=DECODE_ROWS), np.random.default_rng(0)
    engine.shapes = engine.shapes._replace(decode=((DECODE_ROWS, 1),))
    texts = ["".join(rng.choice(list("abcdef"), DECODE_PROMPT)) for _ in range(DECODE_ROWS)]

    async def seconds(tokens: int) -> float:
        started, sampling = time.perf_counter(), Sampling(max_tokens=tokens)
        await asyncio.gather(*(engine.generate([Message("user", t)], sampling) for t in texts))
        return time.perf_counter() - started

    asyncio.run(seconds(DECODE_TOKENS))
    return DECODE_ROWS * DECODE_TOKENS / asyncio.run(seconds(DECODE_TOKENS))


def with_pytorch(config: DecoderConfig, options: argparse.Namespace) -> dict[str, Any] | None:
    """In a process that ends before JAX takes the device."""
    if options.alone or not importlib.util.find_spec("torch"):
        return None
    job = json.dumps(dataclasses.asdict(config) | {"options": vars(options)})
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.train_step_torch", job], stdout=subprocess.PIPE
    )
    if done.returncode:
        sys.exit("PyTorch failed. Try --remat full or a lower --row-tokens, or go on with --alone.")
    return json.loads(done.stdout)


def report(
    work: Work, name: str, dtype: str, devices: int, seconds: list[float], decode_rate: float
) -> None:
    step, peak = statistics.median(seconds), peak_flops(jax.devices()[0], dtype)
    print(
        f"{name}, {dtype}, on {devices}: step {step:.3f} s ({min(seconds):.3f} to "
        f"{max(seconds):.3f}), {work.tokens / step:,.0f} tokens/s, "
        f"{work.flops / step / peak / devices:.1%} of {peak / 1e12:.3g} TFLOP/s; "
        f"decoding {decode_rate:,.0f} tokens/s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help=f"{', '.join(SHAPES)}, or any that jaxplan imports")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=2048, help="in each example")
    parser.add_argument("--row-tokens", type=int, default=4096, help="in each micro-batch")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--lora-rank", type=int)
    parser.add_argument("--dtype", choices=("float32", "bfloat16"))
    parser.add_argument("--remat", choices=("none", "matmuls", "full"), default="none")
    parser.add_argument("--alone", action="store_true", help="leave PyTorch out")
    options = parser.parse_args()
    config, rank = SHAPES.get(options.model) or open_source(options.model).config, options.lora_rank
    baseline = with_pytorch(config, options)

    devices.start()
    compute = Compute(
        dtype=options.dtype or devices.default_dtype(config.width),
        remat=options.remat,
        attention=devices.default_attention(),
        narrow_weights=jax.default_backend() != "cpu",
    )
    spec = ModelSpec(config, compute, make_mesh(data=1, fsdp=-1)).changed(
        context=2048, adapter=rank and Adapter(rank=rank, alpha=2.0 * rank, targets=PROJECTIONS)
    )
    device, examples = jax.devices()[0], sequences(config, options.batch, options.tokens)
    print(f"{spec.mesh.size} x {device.device_kind}, jax {jax.__version__}, {vars(options)}")
    packing, work = PackingConfig(row_tokens=options.row_tokens), work_in(examples, spec.config)
    model, seconds = time_training(random_model(spec), examples, packing, options.steps)
    report(work, "jaxplan", compute.dtype, spec.mesh.size, seconds, decode_rate(model))
    if baseline:
        report(work, **baseline)


if __name__ == "__main__":
    main()
