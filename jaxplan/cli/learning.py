"""The commands that need a model."""

import argparse
import contextlib
import json
import shlex
from collections.abc import Iterator
from typing import Any

import jaxplan
from jaxplan.analysis.marked_chats import chats_in, lens_on
from jaxplan.cli import tables, tools
from jaxplan.cli.workloads import print_workload
from jaxplan.core import files
from jaxplan.core.errors import InputError, UnfinishedError
from jaxplan.core.rows import read_rows
from jaxplan.envs import environment_maker
from jaxplan.methods import REGISTRY
from jaxplan.methods.knowself.lens import as_trained, write_lens
from jaxplan.methods.knowself.logs.report import REPORT_FILE
from jaxplan.model.saving import new_local_folder, save_model
from jaxplan.pipeline import eval_command, finetune
from jaxplan.pipeline.agents import knowledge_beside
from jaxplan.pipeline.config import RecipeConfig
from jaxplan.pipeline.models import Loader
from jaxplan.pipeline.rehearsal import rehearse
from jaxplan.pipeline.reporting import columns_of
from jaxplan.pipeline.workdir import REHEARSAL, Workdir

_RUN_FLAGS = {"endpoint": "endpoint.url", "model": "model.source", "env": "env"}
_RUN_FLAGS |= {"logs": "logs.path", "knowledge": "logs.handbook"}


def overrides_of_run(arguments: argparse.Namespace) -> dict[str, Any]:
    flagged = {key: getattr(arguments, flag) for flag, key in _RUN_FLAGS.items()}
    return arguments.overrides | {key: given for key, given in flagged.items() if given}


def run(arguments: argparse.Namespace) -> None:
    workdir, config = Workdir(arguments.workdir), overrides_of_run(arguments)
    if arguments.rehearse:
        return _rehearse(
            REGISTRY.recipe_config(arguments.recipe, config), workdir, arguments.data_dir
        )
    with _printing_results(workdir):
        jaxplan.run(arguments.recipe, workdir.path, data_dir=arguments.data_dir, config=config)
    for plot in workdir.path.glob("lens/*.png"):
        tables.say(f"Layer lens: {plot}")
    for plot in sorted(workdir.plots.glob("*.png")):
        tables.say(f"Plot: {plot}")
    for diff in workdir.knowledge.glob("manual.diff"):
        tables.say(f"What changed: {diff}")
    for report in workdir.path.glob(REPORT_FILE):
        tables.say(f"Report on the handbook: {report}")
        tables.say(f"To serve the agent: jaxplan serve {shlex.quote(arguments.workdir)}")


def _rehearse(config: RecipeConfig, workdir: Workdir, data_dir: str | None) -> None:
    full = rehearse(REGISTRY, config, workdir, data_dir)
    tables.say(
        "Every stage was rehearsed, and nothing was measured. What the teacher and the agent "
        f"wrote is in {workdir.path / REHEARSAL}. Drop --rehearse for the real run."
    )
    if full.has_workload:
        tables.say("\nThe real run will do about this much:")
        print_workload(full.workload(sizes := full.sizes()), sizes)


def sft(arguments: argparse.Namespace) -> None:
    _finetune("sft", arguments)


def rpo(arguments: argparse.Namespace) -> None:
    _finetune("rpo", arguments)


def _finetune(objective: str, arguments: argparse.Namespace) -> None:
    workdir = Workdir(arguments.workdir)
    finetune.finetune(objective, _config(objective, arguments), arguments.data, workdir)
    tables.say(f"Model: {workdir.path}")


def score(arguments: argparse.Namespace) -> None:
    for row in finetune.score(_config("score", arguments), arguments.data):
        tables.say(json.dumps(row))


def evaluate(arguments: argparse.Namespace) -> None:
    make_env = environment_maker(arguments.env, arguments.data_dir)
    method = arguments.method
    if method not in REGISTRY.agents and method in make_env().baselines():
        method = "plain"  # Like a scripted agent, it reads no options.
    config = _config("eval", arguments, endpoint=arguments.endpoint, method=method)
    names = {name: getattr(arguments, name) for name in ("env", "split", "method")}
    with _printing_results(workdir := Workdir(arguments.workdir)):
        eval_command.evaluate(REGISTRY, config, make_env, workdir, **names)


@contextlib.contextmanager
def _printing_results(workdir: Workdir) -> Iterator[None]:
    """Prints the results, also if errors leave the run unfinished, so that the table shows them."""
    try:
        yield
    except UnfinishedError:
        if results := workdir.results():
            tables.print_results(results, columns_of(workdir, REGISTRY))
        raise
    tables.print_results(workdir.results(), columns_of(workdir, REGISTRY))


def export(arguments: argparse.Namespace) -> None:
    if arguments.tools:
        return tools.export_schemas(arguments)
    config, out = _config("export", arguments), arguments.out
    if config.model.dtype == "bfloat16":
        raise InputError("model.dtype would have no effect on an export. Give --dtype bfloat16.")
    new_local_folder(out)  # Before the weights take minutes to load.
    # In any other type, the weights would be rounded as they are loaded.
    model = Loader.of(config.changed({"model.dtype": "float32"})).open(arguments.model)
    options = {"dtype": arguments.dtype, "adapter": arguments.adapter}
    tables.say(save_model(model, out, knowledge=knowledge_beside(arguments.model), **options))


def lens(arguments: argparse.Namespace) -> None:
    own = (arguments.model, arguments.data)
    is_mixed = any((*own, arguments.out)) if arguments.workdirs else arguments.run or not all(own)
    if is_mixed:
        raise InputError("Give the lens a WORKDIR, or else both --model and --data.")
    if not arguments.workdirs:
        config = _config("lens", arguments)
        chats = list(chats_in(read_rows(arguments.data), config.data.field))
        layers = lens_on(Loader.of(config).open(arguments.model), chats, config.train.packing)
        tables.print_lens(layers.save(out := files.absolute(arguments.out or "lens")))
        tables.say(f"Layer lens: {out / 'lens.png'}\nEach step: {out / 'steps.csv'}")
    for workdir in map(Workdir, arguments.workdirs):
        config = REGISTRY.command_config("lens", as_trained(workdir) | arguments.overrides)
        rows, plot = write_lens(workdir, arguments.run, Loader.of(config), config.train.packing)
        tables.print_lens(rows)
        tables.say(f"Layer lens: {plot}")


def _config(command: str, arguments: argparse.Namespace, **options: str | None) -> Any:
    return REGISTRY.command_config(command, arguments.overrides, model=arguments.model, **options)
