"""`jaxplan preflight`, which a launcher runs before it pays for anything."""

import argparse
import os
import urllib.parse
from collections.abc import Iterator, Sequence
from functools import partial

import jax

from jaxplan.cli import plans
from jaxplan.cli.arguments import parse
from jaxplan.cli.learning import overrides_of_run
from jaxplan.cli.studies import grid_of
from jaxplan.core.checks import check_all, refuse
from jaxplan.core.errors import InputError
from jaxplan.core.progress import logger
from jaxplan.envs import NEEDS, check_name
from jaxplan.inference.remote.config import ClientConfig
from jaxplan.methods import REGISTRY
from jaxplan.model import hardware
from jaxplan.model.huggingface.shapes import GATED
from jaxplan.pipeline.config import Config, RecipeConfig


def preflight(arguments: argparse.Namespace) -> None:
    """Refuses what needs no data or devices to see, and prints what the hosts will need."""
    jax.config.update("jax_platforms", "cpu")  # A run may be using this machine's accelerators.
    command = parse(arguments.words)
    configs = configs_of(arguments.words[0], command)
    envs = [getattr(each, "env", "") or getattr(command, "env", "") or "" for each in configs]
    parts = [part for env in dict.fromkeys(envs) if env for part in env.split("+")]
    recipes = [each for each in configs if isinstance(each, RecipeConfig)]
    machine = _machine(arguments.devices) if recipes else None
    check_all(
        *(each.check for each in recipes),
        *(partial(check_name, part) for part in parts),
        lambda: refuse(*dict.fromkeys(m for each in configs for m in _mistakes_with_keys(each))),
        *(partial(plans.require_fit, e, machine) for e in recipes if machine and e.model.source),
    )
    needs = [need for part in parts for need in NEEDS.get(part.partition(":")[0], ())]
    for each in configs:
        needs += ["extra wandb", "variable WANDB_API_KEY"] * bool(each.train.wandb)
        needs += (f"variable {server.key_variable}" for _, server in _servers(each))
    for need in dict.fromkeys(needs):
        print(need)


def configs_of(name: str, command: argparse.Namespace) -> Sequence[Config]:
    if name == "run":
        return [REGISTRY.recipe_config(command.recipe, overrides_of_run(command))]
    if name == "study":
        return [cell.config for cell in grid_of(command).chosen(command.cell)]
    if name == "eval" and command.model and command.method in REGISTRY.agents:
        options = {key: getattr(command, key) for key in ("model", "endpoint", "method")}
        return [REGISTRY.command_config(name, command.overrides, **options)]
    if name not in ("sft", "rpo", "score"):
        return [Config()]
    return [REGISTRY.command_config(name, command.overrides, model=command.model)]


def _machine(devices: str | None) -> hardware.Machine | None:
    try:
        return hardware.machine(devices or "")
    except InputError as error:
        why = str(error) if devices else "Give the launcher --devices, such as h100-8."
        logger.warning(f"Whether the run fits is not checked. {why}")
        return None


def _mistakes_with_keys(config: Config) -> Iterator[str]:
    import huggingface_hub

    is_gated = config.model.source in GATED and not os.environ.get("HF_HUB_OFFLINE")
    if is_gated and not huggingface_hub.get_token():
        yield f"{config.model.source} is gated. Export HF_TOKEN, from an account that may use it."
    for section, server in _servers(config):
        url = urllib.parse.urlsplit(server.url or "")
        if url.username or url.password:
            yield f"{section}.url holds a password. Export that as {server.key_variable}."


def _servers(config: Config) -> list[tuple[str, ClientConfig]]:
    return [(name, own) for name, own in config if isinstance(own, ClientConfig) and own.url]
