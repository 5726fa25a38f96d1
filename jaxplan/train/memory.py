"""The memory that training and generation take on each device, worked out from shapes."""

from typing import Any

import jax
import numpy as np
import optax

from jaxplan.data.batch import PackingConfig
from jaxplan.inference.cache import cache_shapes, most_pages
from jaxplan.model import lora
from jaxplan.model.compiling import for_training
from jaxplan.model.layer import LayerConfig
from jaxplan.model.logprobs import chunk_tokens
from jaxplan.model.model import ModelSpec
from jaxplan.model.parts.base import FLOAT32, Memory
from jaxplan.model.sharding import bytes_per_device
from jaxplan.train.step import state_shapes

Parts = dict[str, float]


def state_memory(spec: ModelSpec, optimizer: optax.GradientTransformation) -> Parts:
    shapes = spec.shapes()
    return {
        "weights": bytes_per_device(shapes),
        "optimizer": bytes_per_device(state_shapes(spec, optimizer).optimizer),
        "gradients": bytes_per_device(lora.split(spec, shapes)[0]),
    }


def micro_batch_memory(spec: ModelSpec, packing: PackingConfig, platform: str) -> Parts:
    """What the forward pass keeps for the backward, and the most that any moment needs besides.

    The small factors count the arrays that XLA keeps alive. benchmarks/memory.py checks them.
    """
    config, tensor = spec.config, spec.mesh.shape["tensor"]
    narrow = np.dtype(spec.compute.dtype).itemsize
    tokens = packing.row_tokens * packing.rows_per_device
    by_kind = {kind: _layer_memory(spec, kind) for kind in config.kinds}

    def gathered(size: float) -> float:
        """In the compute type, and its gradient before that is scattered."""
        return size * (narrow + (0 if config.adapter else FLOAT32))

    def in_layer(kind: LayerConfig) -> float:
        matrices, shards = kind.matrices(config.width).values(), spec.mesh.shape["expert"]
        dense = sum(matrix.size for matrix in matrices if not matrix.experts)
        routed = sum(matrix.size for matrix in matrices if matrix.experts) / shards
        # A GPU copies a layer's experts out of their stack, and without Triton again for each tile.
        tiled = 3 * narrow * routed * (platform == "gpu")
        return gathered(dense + routed) + tiled + tokens * by_kind[kind].working / 2

    chunk = chunk_tokens(platform, packing.row_tokens) * packing.rows_per_device
    vocabulary = config.padded_vocab_size
    logit = FLOAT32 + (0 if platform == "tpu" else narrow)  # A TPU never stores its gradient.
    head = gathered(vocabulary * config.width) + chunk * vocabulary * logit
    # The head picks its tokens from a whole row's, and hands their gradient back to it.
    head += 3 * FLOAT32 * config.width * tokens * (spec.mesh.shape["sequence"] - 1)
    is_copied = for_training(spec, platform).compute.unrolled and not config.adapter
    rounded = narrow * sum(matrix.size for _, matrix in config.matrices()) * is_copied
    return {
        "activations": tokens * sum(by_kind[kind].kept for kind in config.each_layer) / tensor,
        "workspace": rounded + max(*map(in_layer, config.kinds), head) / tensor,
    }


def _layer_memory(spec: ModelSpec, kind: LayerConfig) -> Memory:
    width, narrow = spec.config.width, np.dtype(spec.compute.dtype).itemsize
    parts = [part.memory(width, narrow) for part in (kind.mixer, kind.feed_forward)]
    matmuls = narrow * sum(
        matrix.outputs * matrix.active for matrix in kind.matrices(width).values()
    )
    # With no norm after it, the last matrix's result is of no use to the backward pass.
    stream, needed = FLOAT32 * width, matmuls - narrow * width * (kind.norms == "before")
    kept = {"full": 0, "matmuls": needed, "none": needed + sum(part.kept for part in parts)}
    streams = 5 if kind.norms == "before" else 8
    given = 2 * FLOAT32 * spec.config.input_width
    working = matmuls + streams * stream + sum(part.working for part in parts)
    return Memory(stream + given + kept[spec.compute.remat], working)


def cache_memory(spec: ModelSpec, slots: int) -> float:
    """The cache at full length. Its pages take a quarter more while they grow to that."""
    tokens, states = cache_shapes(spec, most_pages(spec, slots), slots)
    return 1.25 * bytes_per_device(tokens) + bytes_per_device(states)


def reported_memory(compiled: jax.stages.Compiled, platform: str) -> int:
    """What the compiler says that a program needs on each device."""
    report: Any = compiled.memory_analysis()
    if platform == "tpu":  # This is the figure that it holds against the chip's memory.
        return report.peak_memory_in_bytes
    fresh_outputs = report.output_size_in_bytes - report.alias_size_in_bytes
    return report.argument_size_in_bytes + fresh_outputs + report.temp_size_in_bytes
