"""The memory that training and generation take on each device, worked out from shapes."""

import math
from typing import Any

import jax
import numpy as np
import optax

from jaxplan.data.batch import PackingConfig
from jaxplan.inference.cache import cache_shapes, most_pages
from jaxplan.model import lora
from jaxplan.model.logprobs import chunk_tokens
from jaxplan.model.model import ModelSpec
from jaxplan.model.sharding import bytes_per_device
from jaxplan.train.step import state_shapes

Parts = dict[str, float]

_FLOAT32 = 4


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
    # Bytes for each token in each layer.
    matmuls = narrow * sum(outputs for _, outputs in config.projections.values())
    stream, mlp = _FLOAT32 * config.width, _FLOAT32 * config.mlp_width
    streams, mlps = 8 if config.post_norms else 5, 4 if config.activation == "silu" else 7
    everything = matmuls + streams * stream + mlps * mlp
    needed = matmuls - (0 if config.post_norms else narrow * config.width)
    attended = config.heads * (narrow * config.head_dim + _FLOAT32)
    kept = {"full": stream, "matmuls": stream + needed, "none": stream + needed + attended}

    def matrix(size: int) -> int:
        """Gathered in the compute type, and its gradient before that is scattered."""
        return size * (narrow + (0 if config.adapter else _FLOAT32))

    layer = matrix(sum(map(math.prod, config.projections.values()))) + tokens * everything / 2
    chunk = chunk_tokens(platform, packing.row_tokens) * packing.rows_per_device
    vocabulary = config.padded_vocab_size
    logit = _FLOAT32 + (0 if platform == "tpu" else narrow)  # A TPU never stores its gradient.
    head = matrix(vocabulary * config.width) + chunk * vocabulary * logit
    return {
        "activations": config.layers * tokens * kept[spec.compute.remat] / tensor,
        "workspace": max(layer, head) / tensor,
    }


def cache_memory(spec: ModelSpec, slots: int) -> float:
    """The KV cache at full length, and a quarter more while it grows to that."""
    return 1.25 * bytes_per_device(cache_shapes(spec, most_pages(spec, slots)))


def reported_memory(compiled: jax.stages.Compiled, platform: str) -> int:
    """What the compiler says that a program needs on each device."""
    report: Any = compiled.memory_analysis()
    if platform == "tpu":  # This is the figure that it holds against the chip's memory.
        return report.peak_memory_in_bytes
    fresh_outputs = report.output_size_in_bytes - report.alias_size_in_bytes
    return report.argument_size_in_bytes + fresh_outputs + report.temp_size_in_bytes
