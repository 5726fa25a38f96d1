"""Times forest attention on an accelerator, and measures its error.

    python -m benchmarks.attention

Inputs are bfloat16. The error is the largest relative norm, over the result and the three
gradients, of the difference from blockwise attention in float32. cuDNN is a yardstick: it takes
only the causal row, and has no soft cap.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxplan.data.forest import forest_size, grow
from jaxplan.model.attention import (
    Kernel,
    blockwise,
    forest_attention,
    has_pallas_for_gpus,
    has_triton,
)
from jaxplan.model.attention.mask import ForestMask

Attention = Callable[[Array, Array, Array, ForestMask], Array]


class Heads(NamedTuple):
    queries: int
    keys: int
    head_dim: int
    cap: float


MODELS = {"Llama-8B": Heads(32, 8, 128, 0.0), "Gemma-2-2B": Heads(8, 4, 256, 50.0)}
NAMES = {"triton": "Triton", "gpu": "Pallas", "tpu": "Pallas", "blockwise": "blockwise"}


def episodes(tokens: int) -> list[np.ndarray]:
    """A row's worth: a 600-token instruction, then episodes with a rejected turn at every step."""
    rng = np.random.default_rng(0)

    def extended(prefix: np.ndarray, length: int) -> np.ndarray:
        return np.concatenate([prefix, rng.integers(2**30, size=length)])

    instruction = rng.integers(2**30, size=600)
    sequences = [instruction]
    while True:
        history = extended(instruction, 150)
        for _ in range(10):
            rejected, history = extended(history, 15), extended(history, 55)
            if forest_size([*sequences, rejected, history]) > tokens:
                return sequences
            sequences += [rejected, history]


def masks(rows: int, tokens: int) -> dict[str, ForestMask]:
    def mask(sequences: list[np.ndarray]) -> ForestMask:
        forest = grow(sequences, tokens)
        parts = (forest.ends, forest.positions, forest.positions + tokens)
        return ForestMask._make(jnp.tile(part, (rows, 1)) for part in parts)

    return {"causal": mask([np.arange(tokens)]), "forest": mask(episodes(tokens))}


def inputs(heads: Heads, rows: int, tokens: int) -> list[Array]:
    """Queries, keys, values and the result's cotangent."""
    rng = np.random.default_rng(0)
    counts = (heads.queries, heads.keys, heads.keys, heads.queries)
    q, k, v, d = (rng.standard_normal((rows, tokens, n, heads.head_dim), "f") for n in counts)
    return [jnp.asarray(x, jnp.bfloat16) for x in (q / heads.head_dim**0.5, k, v, d)]


def cudnn(queries: Array, keys: Array, values: Array, _: ForestMask) -> Array:
    return jax.nn.dot_product_attention(
        queries, keys, values, scale=1.0, is_causal=True, implementation="cudnn"
    )


def with_gradients(attention: Attention) -> Callable[..., tuple[Array, ...]]:
    def run(q: Array, k: Array, v: Array, d_attended: Array, mask: ForestMask) -> tuple[Array, ...]:
        attended, pull_back = jax.vjp(lambda q, k, v: attention(q, k, v, mask), q, k, v)
        return attended, *pull_back(d_attended.astype(attended.dtype))

    return jax.jit(run)


def milliseconds(function: Callable[..., object], *arguments: object, calls: int = 10) -> float:
    """The median of five bursts, after one to compile. Within a burst, dispatch overlaps work."""
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        jax.block_until_ready([function(*arguments) for _ in range(calls)])
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[1:]) / calls


def error(actual: tuple[Array, ...], expected: tuple[Array, ...]) -> float:
    pairs = zip(actual, expected, strict=True)
    return float(np.max([jnp.linalg.norm(a - b) / jnp.linalg.norm(b) for a, b in pairs]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=4096)
    options = parser.parse_args()
    platform = jax.default_backend()
    if platform not in ("gpu", "tpu"):
        parser.error("the fused kernels need a GPU or a TPU")
    usable: dict[Kernel, bool] = {
        "triton": platform == "gpu" and has_triton(),
        "gpu": platform == "gpu" and has_pallas_for_gpus(),
        "tpu": platform == "tpu",
        "blockwise": True,
    }

    print(
        f"{jax.devices()[0].device_kind}, jax {jax.__version__}, {options.rows} x {options.tokens}"
    )
    print(f"{'heads':12}{'row':8}{'kernel':10}{'forward ms':>12}{'+ backward ms':>15}{'error':>10}")
    for model, heads in MODELS.items():
        arrays = inputs(heads, options.rows, options.tokens)
        exact = [x.astype(jnp.float32) for x in arrays]
        kernels: dict[str, tuple[Callable[..., Array], float]] = {
            NAMES[kernel]: (functools.partial(forest_attention(kernel), cap=heads.cap), heads.cap)
            for kernel, is_usable in usable.items()
            if is_usable
        }
        if platform == "gpu":
            kernels["cuDNN"] = (cudnn, 0.0)
        references = {
            cap: with_gradients(functools.partial(blockwise.attention, cap=cap))
            for _, cap in kernels.values()
        }
        for name, (attention, cap) in kernels.items():
            forward, both = jax.jit(attention), with_gradients(attention)
            for row, mask in masks(options.rows, options.tokens).items():
                if attention is cudnn and row != "causal":
                    continue
                label = f"{model:12}{row:8}{name:10}"
                try:
                    actual = both(*arrays, mask)
                except NotImplementedError as refusal:
                    # Before Hopper, cuDNN takes no head wider than 128.
                    print(label, refusal)
                    continue
                print(
                    f"{label}{milliseconds(forward, *arrays[:3], mask):12.3f}"
                    f"{milliseconds(both, *arrays, mask):15.3f}"
                    f"{error(actual, references[cap](*exact, mask)):10.1e}"
                )


if __name__ == "__main__":
    main()
