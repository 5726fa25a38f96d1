"""The commands that need a model. Each imports JAX only when it runs, so `--help` is instant."""

import argparse
import contextlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jaxplan
from jaxplan.cli import tables, tools
from jaxplan.cli.configs import command_config
from jaxplan.core.errors import UnfinishedError
from jaxplan.envs import environment_maker

if TYPE_CHECKING:
    from jaxplan.pipeline.workdir import Workdir


def run(arguments: argparse.Namespace) -> None:
    """Run a recipe from start to end."""
    from jaxplan.pipeline.workdir import Workdir

    endpoint = {"endpoint.url": arguments.endpoint} if arguments.endpoint else {}
    with _printing_results(workdir := Workdir(arguments.workdir)):
        config = arguments.overrides | endpoint
        jaxplan.run(arguments.recipe, workdir.path, data_dir=arguments.data_dir, config=config)
    for plot in workdir.path.glob("lens/*.png"):
        tables.say(f"Layer lens: {plot}")
    for plot in sorted(workdir.plots.glob("*.png")):
        tables.say(f"Plot: {plot}")
    for diff in workdir.knowledge.glob("manual.diff"):
        tables.say(f"What changed: {diff}")


def sft(arguments: argparse.Namespace) -> None:
    """Fine-tune a model on conversations."""
    _finetune("sft", arguments)


def rpo(arguments: argparse.Namespace) -> None:
    """Train a model on preference pairs, by RPO or DPO."""
    _finetune("rpo", arguments)


def _finetune(objective: str, arguments: argparse.Namespace) -> None:
    from jaxplan.pipeline.finetune import finetune
    from jaxplan.pipeline.workdir import Workdir

    workdir = Workdir(arguments.workdir)
    finetune(objective, command_config(objective, arguments), arguments.data, workdir)
    tables.say(f"Model: {workdir.path}")


def score(arguments: argparse.Namespace) -> None:
    """Print the log-probability of each example's scored tokens."""
    from jaxplan.pipeline import finetune

    for row in finetune.score(command_config("score", arguments), arguments.data):
        tables.say(json.dumps(row))


def evaluate(arguments: argparse.Namespace) -> None:
    """Evaluate an agent on a split."""
    from jaxplan.methods import REGISTRY
    from jaxplan.pipeline import eval_command
    from jaxplan.pipeline.workdir import Workdir

    make_env = environment_maker(arguments.env, arguments.data_dir)
    is_scripted = (
        arguments.method not in REGISTRY.agents and arguments.method in make_env().baselines()
    )
    method = "plain" if is_scripted else arguments.method  # It reads as few keys.
    config = command_config("eval", arguments, endpoint=arguments.endpoint, method=method)
    names = {name: getattr(arguments, name) for name in ("env", "split", "method")}
    with _printing_results(workdir := Workdir(arguments.workdir)):
        eval_command.evaluate(REGISTRY, config, make_env, workdir, **names)


@contextlib.contextmanager
def _printing_results(workdir: "Workdir") -> Iterator[None]:
    """It prints them also if errors leave the run unfinished, so that the table shows those."""
    from jaxplan.methods import REGISTRY
    from jaxplan.pipeline.reporting import columns_of

    try:
        yield
    except UnfinishedError:
        if results := workdir.results():
            tables.print_results(results, columns_of(workdir, REGISTRY))
        raise
    tables.print_results(workdir.results(), columns_of(workdir, REGISTRY))


def export(arguments: argparse.Namespace) -> None:
    """Write a model as a folder that `transformers` loads, or refined tools as schemas."""
    if arguments.tools:
        return tools.export_schemas(arguments)

    from jaxplan.pipeline import export

    options = {name: getattr(arguments, name) for name in ("model", "out", "dtype", "adapter")}
    tables.say(export.export(command_config("export", arguments), **options))


def plan(arguments: argparse.Namespace) -> None:
    """Say how much memory a recipe needs on some devices, and what would fit."""
    from jaxplan.cli.plans import print_plan
    from jaxplan.methods import REGISTRY
    from jaxplan.pipeline.config import require_used

    config = REGISTRY.read_config(arguments.recipe, arguments.overrides)
    require_used(arguments.overrides, [config])
    print_plan(config, arguments.devices)


def lens(arguments: argparse.Namespace) -> None:
    """Print and plot the probability of each situation token at each layer."""
    from jaxplan.methods import REGISTRY
    from jaxplan.methods.knowself.lens import as_trained, write_lens
    from jaxplan.pipeline.models import Loader
    from jaxplan.pipeline.workdir import Workdir

    for workdir in map(Workdir, arguments.workdirs):
        config = REGISTRY.command_config("lens", as_trained(workdir) | arguments.overrides)
        rows, plot = write_lens(workdir, arguments.run, Loader.of(config), config.train.packing)
        tables.print_lens(rows)
        tables.say(f"Layer lens: {plot}")
