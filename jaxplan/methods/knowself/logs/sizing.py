"""Chooses what the user has left open: the copies of each log, the learning rates, and LoRA."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from jaxplan.core import hosts
from jaxplan.core.config import flatten
from jaxplan.data.batch import PackingConfig
from jaxplan.methods.knowself.logs.config import LogsConfig
from jaxplan.model.hardware import memory_of, peak_flops
from jaxplan.model.loading import config_to_train
from jaxplan.model.model import ModelSpec
from jaxplan.train import memory

_ENOUGH_LOGS, _MOST_COPIES, _BATCH = 600, 15, 8
_RANK, _LARGEST_IN_FULL = 16, 1e9
# The rate that suits all the weights of a model of this width. A wider one takes less.
_RATE, _WIDTH = 2e-4, 576
_LORA_FACTOR, _HIGHEST_RATE, _PAIRS_FACTOR = 10, 5e-4, 1 / 20
_SHARE_OF_PEAK, _SHARE_OF_MEMORY = 0.4, {"cpu": 0.4, "gpu": 0.8, "tpu": 0.8}
_SHORTEST_ROW = 1024


def sized(
    config: LogsConfig, spec: ModelSpec, logs: int, tokens: int, longest: int
) -> dict[str, Any]:
    """Values for the keys that are at their defaults. `tokens` is one pass over the logs."""
    row = min(
        max(_SHORTEST_ROW, 1 << longest.bit_length()), max(spec.config.context, _SHORTEST_ROW)
    )
    rank, remat = _what_fits(config, spec, row)
    rate = _RATE * min(1.0, _WIDTH / spec.config.width) ** 1.5
    rate = min(_LORA_FACTOR * rate, _HIGHEST_RATE) if rank or spec.config.adapter else rate
    affordable = int(60 * config.logs.minutes * tokens_per_second(spec) / tokens)
    copies = max(1, min(affordable, math.ceil(_ENOUGH_LOGS / logs), _MOST_COPIES))
    values: dict[str, Any] = {
        "lora.rank": rank,
        "model.remat": remat,
        "train.row_tokens": row,
        "logs.copies": copies,
    }
    for stage, factor in (("warm", 1), ("stage1", 1), ("stage2", _PAIRS_FACTOR)):
        values |= {f"{stage}.learning_rate": float(f"{factor * rate:.2g}"), f"{stage}.epochs": 1.0}
        values |= {f"{stage}.batch_size": max(_BATCH, spec.mesh.size)}
    return hosts.on_lead(lambda: left_open(config, values))


def left_open(config: LogsConfig, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values whose keys the user has not changed."""
    own, defaults = (flatten(each.model_dump()) for each in (config, LogsConfig()))
    return {key: value for key, value in values.items() if own[key] == defaults[key]}


def tokens_per_second(spec: ModelSpec) -> float:
    """A rough rate of training, from the devices' rate of matrix multiplies."""
    first = spec.mesh.local_devices[0]
    devices = 1 if first.platform == "cpu" else spec.mesh.size  # A CPU's devices share its cores.
    return (
        _SHARE_OF_PEAK
        * devices
        * peak_flops(first, spec.compute.dtype)
        / (6 * spec.config.active_weights)
    )


def _what_fits(config: LogsConfig, spec: ModelSpec, row_tokens: int) -> tuple[int | None, str]:
    """A rank and a `model.remat`. Few logs can't train all of a large model, so it gets LoRA."""
    device = spec.mesh.local_devices[0]
    room = _SHARE_OF_MEMORY[device.platform] * memory_of(device)
    is_small = spec.config.weights <= _LARGEST_IN_FULL or bool(spec.config.adapter)
    is_chosen = config.lora.rank or not config.logs.allow_lora
    ranks = [config.lora.rank] if is_chosen else [*[None] * is_small, _RANK]
    optimizer, packing = (
        config.train.make_optimizer(),
        PackingConfig(row_tokens=row_tokens),
    )
    for rank in ranks[:1] if spec.config.adapter else ranks:
        wanted = config_to_train(spec.config, config.lora.changed({"rank": rank}).wanted)
        for remat in ("none", "full"):
            own = dataclasses.replace(spec, config=wanted)
            own = dataclasses.replace(own, compute=dataclasses.replace(own.compute, remat=remat))
            parts = memory.state_memory(own, optimizer) | memory.micro_batch_memory(
                own, packing, device.platform
            )
            if sum(parts.values()) <= room:
                return rank, remat
    return rank, "full"
