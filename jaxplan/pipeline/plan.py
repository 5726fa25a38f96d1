"""Whether a recipe fits some devices, and what would. It needs neither them nor the weights."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxplan.core.config import flatten
from jaxplan.core.errors import InputError
from jaxplan.core.turns import SITUATION_TOKENS
from jaxplan.data.packing import ROW_LENGTHS
from jaxplan.model import lora
from jaxplan.model.architecture import Compute, DecoderConfig
from jaxplan.model.from_scratch import TINY_SHAPE, tiny_config
from jaxplan.model.hardware import Machine
from jaxplan.model.huggingface.shapes import SHAPES
from jaxplan.model.loading import config_to_train
from jaxplan.model.model import ModelSpec
from jaxplan.model.replica import Generation, generation_shape
from jaxplan.model.sharding import AXES, abstract_mesh, bytes_per_device, mesh_shape
from jaxplan.pipeline import models
from jaxplan.pipeline.config import TINY, Config
from jaxplan.train import memory

Changes = dict[str, Any]

_TINY_VOCABULARY = 8192  # Its tokenizer isn't trained yet, and is smaller than this.
_SHORTEST_ROW, _FEWEST_SLOTS, _SUGGESTED_RANK = 1024, 4, 16
_SHARE_TO_FREE = 0.2


class Shortfall(NamedTuple):
    """The bytes on each device that a run needs beyond its plan."""

    training: float = 0.0
    generation: float = 0.0


NO_SHORTFALL = Shortfall()


@dataclasses.dataclass(frozen=True)
class Plan:
    """Bytes on each device, by part. `longest_row` is the most tokens that there is room for.

    `replica` is the copy that generates. A run that doesn't train, or generate, has no such parts.
    """

    spec: ModelSpec
    replica: ModelSpec
    training: memory.Parts
    generation: memory.Parts
    longest_row: int
    available: float
    shortfall: Shortfall

    @property
    def trains(self) -> bool:
        return sum(self.training.values()) + self.shortfall.training <= self.available

    @property
    def generates(self) -> bool:
        return sum(self.generation.values()) + self.shortfall.generation <= self.available


def shortfall(plan: Plan, *, generated: bool) -> Shortfall:
    """For a run that ran out of memory: enough that a part of its batch or cache must go."""
    generated = bool(plan.generation) and (generated or not plan.training)
    parts = plan.generation if generated else plan.training
    adjustable = sum(parts.get(name, 0) for name in ("activations", "workspace", "KV cache"))
    spare = plan.available - sum(parts.values())
    missed = spare + _SHARE_TO_FREE * adjustable if spare >= 0 else 0.0
    return Shortfall(generation=missed) if generated else Shortfall(training=missed)


def decoder_of(config: Config) -> DecoderConfig:
    """The architecture of a recipe's model. At most its `config.json` is downloaded."""
    if not (source := config.model.source):
        raise InputError("This recipe names no model to plan for. Give its config a model.source.")
    if source == TINY:
        tiny = tiny_config(_TINY_VOCABULARY, **config.tiny.model_dump(include=set(TINY_SHAPE)))
        return dataclasses.replace(tiny, context=config.model.context or tiny.context)
    decoder = SHAPES.get(source) or models.source_at(source).config
    return dataclasses.replace(
        decoder,
        vocab_size=decoder.vocab_size + len(SITUATION_TOKENS),
        context=config.model.context or decoder.context,
    )


def make_plan(
    config: Config, decoder: DecoderConfig, machine: Machine, missed: Shortfall = NO_SHORTFALL
) -> Plan:
    platform, packing = machine.accelerator.platform, config.train.packing
    sizes, footprint = config.mesh.model_dump(include=set(AXES)), config.footprint()
    spec = ModelSpec(
        config_to_train(decoder, config.lora.wanted),
        _compute(config),
        abstract_mesh(mesh_shape(machine.devices, **sizes)),
    )
    state: memory.Parts = memory.state_memory(spec, config.train.make_optimizer())
    if footprint.has_reference:
        state["reference"] = bytes_per_device(spec.shapes(frozen=True))

    replica, trains = _copy_on(spec, config.mesh.generation, machine), config.is_read("train.steps")
    # The model that was just trained stays where it is, and between rounds so does its optimiser.
    kept = ("weights", "reference", *["optimizer"] * footprint.plays_between_steps)
    generation = {part: size for part, size in state.items() if part in kept and trains}
    is_new = replica != spec or not (spec.config.adapter and trains)
    generation |= _playing(replica, config, is_new=is_new)
    if footprint.overlaps and (free := machine.devices - spec.mesh.size):
        rest = dataclasses.replace(spec, mesh=abstract_mesh(mesh_shape(free, fsdp=-1)))
        apart = _playing(_copy_on(rest, "host", machine), config, is_new=True)
        generation = max(generation, apart, key=lambda parts: sum(parts.values()))
    elif footprint.overlaps:
        state["older weights"] = bytes_per_device(lora.split(spec, spec.shapes(frozen=True))[0])
        state |= _playing(replica, config, is_new=replica != spec)

    def training(row_tokens: int) -> memory.Parts:
        rows = dataclasses.replace(packing, row_tokens=row_tokens)
        return state | memory.micro_batch_memory(spec, rows, platform)

    lengths = (n for n in ROW_LENGTHS if sum(training(n).values()) <= machine.usable_memory)
    return Plan(
        spec,
        replica,
        training(packing.row_tokens) if trains else {},
        generation if config.is_read("eval.concurrency") else {},
        min(max(lengths, default=0) * spec.mesh.shape["sequence"], decoder.context),
        machine.usable_memory,
        missed,
    )


def _copy_on(spec: ModelSpec, generation: Generation, machine: Machine) -> ModelSpec:
    """The copy that generates, on the devices of `spec`."""
    per_host = min(machine.per_host, spec.mesh.size)
    shape = generation_shape(spec, generation, per_host, machine.usable_memory)
    return dataclasses.replace(spec, mesh=abstract_mesh(shape))


def _playing(copy: ModelSpec, config: Config, *, is_new: bool) -> memory.Parts:
    """A copy that is not new shares its weights with the model that trains."""
    weights = {"generating copy": bytes_per_device(copy.shapes(frozen=True))} if is_new else {}
    cache = memory.cache_memory(copy, config.eval.concurrency)
    return weights | {"KV cache": config.footprint().engines * cache}


def changes_that_fit(
    config: Config, decoder: DecoderConfig, machine: Machine, missed: Shortfall = NO_SHORTFALL
) -> Changes | None:
    """Config overrides under which the recipe fits, those that cost least first."""
    for changes in _candidates(config, decoder, machine):
        changed = config.changed(changes)
        try:
            plan = make_plan(changed, decoder, machine, missed)
        except InputError:  # This mesh doesn't divide the model.
            continue
        while _needs_less_cache(plan) and changed.eval.concurrency > _FEWEST_SLOTS:
            changes["eval.concurrency"] = changed.eval.concurrency // 2
            plan = make_plan(changed := config.changed(changes), decoder, machine, missed)
        if plan.trains and plan.generates:
            now = flatten(config.model_dump())
            return {key: value for key, value in changes.items() if value != now[key]}
    return None


def _needs_less_cache(plan: Plan) -> bool:
    return not plan.generates if plan.trains else "KV cache" in plan.training


def _candidates(config: Config, decoder: DecoderConfig, machine: Machine) -> Iterator[Changes]:
    """All but LoRA and its bits leave the results as they are."""
    train, count = config.train, machine.devices
    adapters = [(config.lora.rank, config.lora.bits)]
    rank = config.lora.rank if decoder.adapter else config.lora.rank or _SUGGESTED_RANK
    adapters += [(rank, bits) for bits in (None, 8, 4) if (bits or 32) <= (config.lora.bits or 32)]
    adapters = adapters if config.is_read("lora.rank") else adapters[:1]
    shorter = [n for n in (2 * _SHORTEST_ROW, _SHORTEST_ROW) if n < train.row_tokens]
    rows = [
        (train.row_tokens, train.rows_per_device),
        *((n, 1) for n in (train.row_tokens, *shorter)),
    ]
    widest = machine.per_host if machine.accelerator.platform == "gpu" else count
    heads = math.gcd(count, *(kind.mixer.shares for kind in decoder.kinds))
    tensors = [n for n in range(1, widest + 1) if heads % n == 0]
    # The fewest that leave no more rows than a batch has examples, as further rows would be empty.
    tensors.sort(key=lambda n: max(count // n - train.batch_size, 0))
    meshes = [tuple(getattr(config.mesh, axis) for axis in AXES)]
    meshes += [(1, -1, 1, math.gcd(widest // n, decoder.experts or 1, 8), n) for n in tensors]
    choices: list[list[Any]] = [adapters, rows, meshes, [config.model.remat, "full"]]
    distinct = (list(dict.fromkeys(own)) for own in choices)
    for (rank, bits), (tokens, per_device), sizes, remat in itertools.product(*distinct):
        yield {f"mesh.{axis}": size for axis, size in zip(AXES, sizes, strict=True)} | {
            "model.remat": remat,
            "train.row_tokens": tokens,
            "train.rows_per_device": per_device,
            "lora.rank": rank,
            "lora.bits": bits,
        }


def _compute(config: Config) -> Compute:
    wide = config.model.dtype == "float32"
    return Compute(dtype="float32" if wide else "bfloat16", remat=config.model.remat)
