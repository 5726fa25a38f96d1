"""Prints a plan: memory by part, whether it fits, what would, and how long it takes."""

import argparse
import math

import jax

from jaxplan.cli.tables import print_table
from jaxplan.cli.workloads import print_workload
from jaxplan.core.config import flatten
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.methods import REGISTRY
from jaxplan.model import hardware
from jaxplan.model.architecture import DecoderConfig
from jaxplan.model.decoder import param_shapes
from jaxplan.model.hardware import GIB, Machine
from jaxplan.model.huggingface import hub
from jaxplan.model.sharding import row_shards
from jaxplan.pipeline.config import Config, RecipeConfig, require_used
from jaxplan.pipeline.hours import Rates
from jaxplan.pipeline.plan import (
    NO_SHORTFALL,
    Plan,
    Shortfall,
    changes_that_fit,
    decoder_of,
    make_plan,
)
from jaxplan.pipeline.workdir import Workdir
from jaxplan.pipeline.workload import TYPICAL


def plan(arguments: argparse.Namespace) -> None:
    config = REGISTRY.read_config(arguments.recipe, arguments.overrides)
    require_used(arguments.overrides, [config])
    jax.config.update("jax_platforms", "cpu")  # A run may be using this machine's accelerators.
    machine, decoder = hardware.machine(arguments.devices), decoder_of(config)
    plan = _plan_or_advise(config, decoder, machine)
    size = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(param_shapes(decoder)))
    print(f"Model: {config.model.source}, {size / 1e9:.3g} billion parameters")
    print(
        f"Devices: {machine.devices}, {machine.per_host} to a host, "
        f"with {plan.available / GIB:.1f} GiB usable on each"
    )
    print(f"Mesh: {', '.join(f'{axis} {n}' for axis, n in plan.spec.mesh.shape.items())}")
    shards, batch = row_shards(plan.spec.mesh), config.train.batch_size
    rates = Rates(
        plan.spec, plan.replica, machine, config.eval.concurrency, config.train.split_rows
    )
    print(
        f"Micro-batch: {shards * config.train.rows_per_device} x "
        f"{config.train.row_tokens * plan.spec.mesh.shape['sequence']} tokens, "
        f"remat {config.model.remat}"
    )
    if rates.fewest_rows < shards:
        print(
            f"A small batch's rows are split over up to {shards // rates.fewest_rows} devices each."
        )
    if rates.fewest_rows > batch:
        print(
            f"Idle: at least {1 - batch / rates.fewest_rows:.0%} of the devices, as a batch has "
            f"only {batch} examples. Raise mesh.tensor or train.batch_size."
        )
    if plan.replica.mesh.size > machine.per_host:
        print("One copy generates on all the devices, and host 0 plays the episodes.")
    print()
    _print_parts(plan)
    if plan.trains and plan.generates:
        room = f" Training has room for examples of up to {plan.longest_row:,} tokens."
        print(f"\nIt fits.{room if plan.training else ''}\n")
        _print_hours(config, rates, arguments.data_dir)
    else:
        print(f"\nIt does not fit. {advice(config, decoder, machine)}")


def require_fit(config: RecipeConfig, machine: Machine) -> None:
    try:
        decoder = decoder_of(config)
    except InputError:
        if hub.is_model_id(config.model.source or ""):
            raise
        logger.warning(f"{config.model.source} is not here, so whether it fits is not checked.")
        return
    plan = _plan_or_advise(config, decoder, machine)
    if not (plan.trains and plan.generates):
        raise InputError(f"The run does not fit its devices. {advice(config, decoder, machine)}")


def _plan_or_advise(config: RecipeConfig, decoder: DecoderConfig, machine: Machine) -> Plan:
    try:
        return make_plan(config, decoder, machine)
    except InputError as error:
        raise InputError(f"{error} {advice(config, decoder, machine)}") from None


def _print_hours(config: RecipeConfig, rates: Rates, data_dir: str | None) -> None:
    recipe = REGISTRY.make_recipe(config, Workdir("unused"), data_dir)
    if not recipe.has_workload:
        return print(
            "This recipe has no estimate of its time. `jaxplan recipes` has measured ones."
        )
    is_typical = config.env in TYPICAL and not (
        data_dir or flatten(config.model_dump()).get("expert.data")
    )
    try:
        sizes = TYPICAL[config.env] if is_typical else recipe.sizes()
    except InputError as error:
        return print(f"Its time can't be estimated here. {error}")
    return print_workload(recipe.workload(sizes), sizes, rates)


def _print_parts(plan: Plan) -> None:
    columns = [parts | {"total": sum(parts.values())} for parts in (plan.training, plan.generation)]
    print_table(
        ["GiB on each device"],
        ["training", "generation"],
        (
            [name, *(f"{parts[name] / GIB:.1f}" if name in parts else "" for parts in columns)]
            for name in [*(plan.training | plan.generation), "total"]
        ),
    )


def advice(
    config: Config, decoder: DecoderConfig, machine: Machine, missed: Shortfall = NO_SHORTFALL
) -> str:
    changes = changes_that_fit(config, decoder, machine, missed)
    flags = " ".join(f"--config.{key}={value}" for key, value in (changes or {}).items())
    if changes is None:
        return "No mesh or micro-batch would, even with LoRA. Use more devices, or larger ones."
    if "lora.bits" in changes:
        return f"The whole weights don't fit. LoRA on a quantised base would fit:\n  {flags}"
    if "lora.rank" in changes:
        return f"No mesh or micro-batch lets all the weights train. LoRA would fit:\n  {flags}"
    return f"This would fit:\n  {flags}"
