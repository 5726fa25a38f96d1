"""Times the GPU's forest attention with other tiles, to choose those of `gpu_tiles.tiling_for`.

    python -m benchmarks.tiles Gemma-2-2B

Each of the three kernels tries every tiling in turn, while the other two keep their own.
"""

import argparse
import functools
import itertools
from unittest import mock

import jax

from benchmarks.attention import MODELS, error, inputs, masks, milliseconds, with_gradients
from jaxplan.model import devices
from jaxplan.model.attention import forest_attention, fused, gpu_tiles
from jaxplan.model.attention.gpu_tiles import Tiling, tiling_for

TILINGS = [
    Tiling(owned, visited, warps, stages)
    for owned, visited in ((32, 32), (64, 32), (64, 64), (128, 32), (128, 64))
    for warps, stages in itertools.product((4, 8), (2, 3))
]
KERNELS = (fused.Attended, fused.QueryGradients, fused.KeyGradients)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", choices=MODELS)
    parser.add_argument("--tokens", type=int, default=4096)
    options = parser.parse_args()
    if (backend := devices.default_attention()) not in ("gpu", "triton"):
        parser.error("the tiles are for an A100, H100 or B200")
    heads = MODELS[options.heads]
    attention = functools.partial(forest_attention(backend), cap=heads.cap)
    queries, *others = inputs(heads, 1, options.tokens)
    arguments = (queries, *others, masks(1, options.tokens)["causal"])
    usual = with_gradients(attention)
    expected = tuple(part.astype("float32") for part in usual(*arguments))
    print(f"Today's tiles take {milliseconds(usual, *arguments):.3f} ms, forward and backward.")
    for kernel, tiling in itertools.product(KERNELS, TILINGS):
        chosen = {kind: tiling_for(kind, queries) for kind in KERNELS} | {kernel: tiling}
        jax.clear_caches()
        print(f"{kernel.__name__:16}{tiling}", end="  ")
        with mock.patch.object(gpu_tiles, "tiling_for", lambda kind, _, own=chosen: own[kind]):
            both = with_gradients(attention)
            try:
                off = error(both(*arguments), expected)
            except jax.errors.JaxRuntimeError as refusal:  # Such as too little shared memory.
                print(str(refusal).splitlines()[0])
            else:
                print(f"{milliseconds(both, *arguments):.3f} ms, off by {off:.1e}")


if __name__ == "__main__":
    main()
