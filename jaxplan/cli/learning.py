"""The commands that need a model. Each imports JAX only when it runs, so `--help` is instant."""

import argparse
import contextlib
import json
from collections.abc import Iterator

from jaxplan.cli import tables, tools
from jaxplan.core.errors import InputError, UnfinishedError


def run(arguments: argparse.Namespace) -> None:
    """Run a recipe from start to end."""
    from jaxplan.pipeline.config_files import recipe_config
    from jaxplan.pipeline.overrides import configured

    config, overrides = recipe_config(arguments.recipe), arguments.overrides
    if arguments.endpoint and "url" not in config.endpoint:
        raise InputError(f"{arguments.recipe} trains its agent, so it takes no --endpoint.")
    endpoint = {"endpoint.url": arguments.endpoint} if arguments.endpoint else {}
    config = configured(config, overrides | endpoint, "run")

    from jaxplan.pipeline.run import run_recipe

    with _printing_results(arguments.workdir):
        workdir = run_recipe(config, arguments.workdir, arguments.data_dir)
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
    from jaxplan.pipeline.config import PAPER_RPO, base_config
    from jaxplan.pipeline.overrides import configured

    config = base_config()
    config.train.update(PAPER_RPO if objective == "rpo" else {})
    config = configured(config, arguments.overrides, objective, model=arguments.model)

    from jaxplan.pipeline.finetune import finetune

    workdir = finetune(
        objective, config, model=arguments.model, data=arguments.data, workdir=arguments.workdir
    )
    tables.say(f"Model: {workdir.path}")


def score(arguments: argparse.Namespace) -> None:
    """Print the log-probability of each example's scored tokens."""
    from jaxplan.pipeline import finetune
    from jaxplan.pipeline.config import base_config
    from jaxplan.pipeline.overrides import configured

    config = configured(base_config(), arguments.overrides, "score")
    for row in finetune.score(config, model=arguments.model, data=arguments.data):
        tables.say(json.dumps(row))


def evaluate(arguments: argparse.Namespace) -> None:
    """Evaluate an agent on a split."""
    from jaxplan.pipeline import eval_command
    from jaxplan.pipeline.config import base_config, limits_in
    from jaxplan.pipeline.overrides import configured
    from jaxplan.rollout.limits import limited

    names = ("model", "endpoint", "env", "split", "method", "workdir", "data_dir")
    options = {"endpoint": arguments.endpoint, "method": arguments.method}
    config = configured(base_config(), arguments.overrides, "eval", **options)
    # An agent's worked examples are played before its workdir is opened.
    with _printing_results(arguments.workdir), limited(limits_in(config)):
        eval_command.evaluate(config, **{name: getattr(arguments, name) for name in names})


@contextlib.contextmanager
def _printing_results(path: str) -> Iterator[None]:
    """Also if errors leave the run unfinished, so that the table shows them."""
    from jaxplan.pipeline.workdir import Workdir

    try:
        yield
    except UnfinishedError:
        if results := Workdir(path).results():
            tables.print_results(results)
        raise
    tables.print_results(Workdir(path).results())


def export(arguments: argparse.Namespace) -> None:
    """Write a model as a folder that `transformers` loads, or refined tools as schemas."""
    if arguments.tools:
        return tools.export_schemas(arguments)

    from jaxplan.pipeline import export
    from jaxplan.pipeline.config import base_config
    from jaxplan.pipeline.overrides import configured

    options = {name: getattr(arguments, name) for name in ("model", "out", "dtype", "adapter")}
    tables.say(export.export(configured(base_config(), arguments.overrides, "export"), **options))


def plan(arguments: argparse.Namespace) -> None:
    """Say how much memory a recipe needs on some devices, and what would fit."""
    from jaxplan.cli.plans import print_plan
    from jaxplan.pipeline.config_files import recipe_config
    from jaxplan.pipeline.overrides import configured

    config = configured(recipe_config(arguments.recipe), arguments.overrides, "plan")
    print_plan(config, arguments.devices)


def lens(arguments: argparse.Namespace) -> None:
    """Print and plot the probability of each situation token at each layer."""
    from jaxplan.methods.knowself.lens import lens_config, write_lens
    from jaxplan.pipeline.workdir import Workdir

    for path in arguments.workdirs:
        workdir = Workdir(path)
        rows, plot = write_lens(workdir, arguments.run, lens_config(workdir, arguments.overrides))
        tables.print_lens(rows)
        tables.say(f"Layer lens: {plot}")
