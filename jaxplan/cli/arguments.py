"""The command line's grammar. Only the command that runs is imported, so `--help` is instant."""

import argparse
import importlib.metadata
import pkgutil
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxplan.cli import configs
from jaxplan.core.errors import InputError
from jaxplan.data.datasets import KINDS
from jaxplan.envs import DOWNLOADS, ENVIRONMENTS
from jaxplan.knowledge.manual import SCHEMA_STYLES

if TYPE_CHECKING:
    Commands = argparse._SubParsersAction["_Parser"]

_CONFIG = "--config."
_RECIPE = "a name that `jaxplan recipes` lists, or a config file as FILE.py[:ARGUMENT]"
_FLAGS = {"profile": "train.profile", "skip_bad_rows": "data.skip_bad_rows", "field": "data.field"}
_FLAGS["eval_data"] = "validation.data"
_COMMANDS = {
    "recipes": "List the built-in recipes, with what each needs and how long it takes.",
    "config": "Print a recipe's config keys, each with its value, its meaning and its range.",
    "run": "Run a recipe from start to end.",
    "sft": "Fine-tune a model on conversations.",
    "rpo": "Train a model on preference pairs, by RPO or DPO.",
    "score": "Print the log-probability of each example's scored tokens.",
    "eval": "Evaluate an agent on a split.",
    "serve": "Serve a model or a trained agent through OpenAI's chat API.",
    "export": "Write a model as a folder that `transformers` loads, or tools as schemas.",
    "tree": "Print and draw SynWorld's search trees, finished or not.",
    "plan": "Say how much memory and time a recipe needs on some devices, and what would fit.",
    "preflight": "Refuse a command that can't work, and print what its hosts need.",
    "lens": "Print and plot the probability of each situation token at each layer.",
    "replay": "Take the listed actions, and print what the environment answers.",
    "play": "Play a task yourself.",
    "watch": "Write an episode as a GIF, with the help that it asked for.",
    "report": "Write results, curves and episodes as one HTML file, and its tables beside it.",
    "study": "Run a grid of recipes and seeds, and report on it.",
    "get": "Download an environment's official data.",
    "check": "Count what a file of examples or rules holds, and what training on it will cost.",
    "show": "Print an example as a model reads it, with its scored tokens highlighted.",
    "entries": "Print the entries that a handbook is split into, each with its source.",
    "build": "Write files of examples as a TFDS data set, which any command takes for a file.",
}
_OPTIONS = {
    "--workdir": "where everything is stored; the same command on it resumes",
    "--model": "a Hub id, a Hugging Face folder, a workdir, or a folder in its `checkpoints`",
    "--data": "examples: JSON, JSON Lines, CSV, Parquet or Arrow, a folder of those, or a TFDS "
    "data set; PATH:SPLIT for one split",
    "--knowledge": "a handbook: Markdown, plain text, JSON or CSV, or a folder of those",
    "--env": f"{', '.join(ENVIRONMENTS)}, gymnasium:ID, openenv:URL, one+other, or your "
    "package:Class",
}


class _Parser(argparse.ArgumentParser):
    def format_help(self) -> str:
        """Config keys are listed only on demand, because finding them imports JAX."""
        if not self.get_default("configurable"):
            return super().format_help()
        return f"{super().format_help()}\n{configs.keys_help(self.prog.split()[1])}"


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The arguments, with `command` to call and the `overrides` from --config.KEY=VALUE."""
    overrides, rest, words = {}, [], iter(argv)
    for word in words:
        if word == "--":
            rest += [word, *words]
        elif word.startswith(_CONFIG):
            key, equals, value = word.removeprefix(_CONFIG).partition("=")
            overrides[key] = value if equals else next(words, "")
            if not overrides[key]:
                raise InputError(f"{_CONFIG}{key} has no value. Write {_CONFIG}{key}=VALUE.")
        else:
            rest.append(word)
    arguments = _parser().parse_args(rest)
    if overrides and not arguments.configurable:
        raise InputError(f"This command has no config. Drop {_CONFIG}{next(iter(overrides))}.")
    flagged = {key: given for flag, key in _FLAGS.items() if (given := vars(arguments).get(flag))}
    arguments.overrides = overrides | flagged
    arguments.command = pkgutil.resolve_name(f"jaxplan.cli.{arguments.function}")
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="jaxplan",
        description="Train and study language agents that know when to ask for help.",
    )
    parser.add_argument(
        "--version", action="version", version=importlib.metadata.version("jaxplan")
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    _command(commands, "recipes", "configs:recipes")
    config = _command(commands, "config", "configs:config", configurable=True)
    config.add_argument("recipe", help=_RECIPE)

    run = _command(commands, "run", "learning:run", "--workdir", configurable=True)
    run.add_argument("recipe", help=_RECIPE)
    run.add_argument("--endpoint", help="for a prompted agent, its server; a URL that ends in /v1")
    run.add_argument(
        "--rehearse", action="store_true", help="try every stage on a few tasks, and keep no result"
    )
    run.add_argument("--logs", help="for the recipe knowself: your agent's chats, in any layout")
    for option in ("--knowledge", "--model", "--env"):
        run.add_argument(option, help=_OPTIONS[option])

    serve = _command(commands, "serve", "serving:serve", configurable=True)
    serve.add_argument("model", metavar="MODEL", help=_OPTIONS["--model"])
    serve.add_argument("--knowledge", help=f"{_OPTIONS['--knowledge']}; by default the model's own")
    serve.add_argument(
        "--host", default="127.0.0.1", help="any but a loopback one needs a key in $JAXPLAN_API_KEY"
    )
    serve.add_argument("--port", type=int, default=8000, help="by default 8000; 0 for any free one")
    serve.add_argument("--method", help="the agent, if not the one that the workdir trained")
    serve.add_argument("--env", help="for a method that shows examples or actions from one")

    trainers = [run]
    for name in ("sft", "rpo"):
        function = f"learning:{name}"
        train = _command(commands, name, function, "--data", "--workdir", configurable=True)
        train.add_argument(
            "--model", required=True, help=f"{_OPTIONS['--model']}; `tiny` for a new one"
        )
        train.add_argument(
            "--eval-data",
            help="held-out examples, whose loss picks the best step and stops the run",
        )
        trainers.append(train)
    for command in trainers:
        command.add_argument(
            "--profile", action="store_true", help="trace three steps of each stage that trains"
        )
    score = _command(commands, "score", "learning:score", "--model", "--data", configurable=True)

    evaluate = _command(
        commands, "eval", "learning:evaluate", "--env", "--workdir", configurable=True
    )
    source = evaluate.add_mutually_exclusive_group()
    source.add_argument("--model", help=_OPTIONS["--model"])
    source.add_argument("--endpoint", help="the URL of an OpenAI-compatible server, ending in /v1")
    evaluate.add_argument("--split", required=True, help="such as valid_seen or valid_unseen")
    evaluate.add_argument(
        "--method",
        required=True,
        help="an agent such as plain, react, knowself or wkm, a scripted baseline, "
        "or your package:attribute",
    )

    export = _command(commands, "export", "learning:export", configurable=True)
    export.add_argument("model", metavar="WORKDIR", help=_OPTIONS["--model"])
    export.add_argument("out", metavar="OUT", help="a new folder")
    export.add_argument(
        "--dtype", choices=("float32", "bfloat16"), default="float32", help="of the stored weights"
    )
    export.add_argument(
        "--adapter", action="store_true", help="write a LoRA adapter for PEFT, and don't merge it"
    )
    export.add_argument(
        "--tools", choices=SCHEMA_STYLES, help="write SynWorld's tool schemas, and not a model"
    )

    tree = _command(commands, "tree", "tools:tree")
    tree.add_argument("workdir", metavar="WORKDIR")

    plan = _command(commands, "plan", "plans:plan", configurable=True)
    plan.add_argument("recipe", help=_RECIPE)
    plan.add_argument("--devices", required=True, help="such as v6e-8, v5p-128, h100-16 or cpu")

    preflight = _command(commands, "preflight", "preflight:preflight")
    preflight.add_argument("--devices", help="as for `plan`, to check that a recipe fits")
    preflight.add_argument("words", nargs="+", metavar="ARGUMENT", help="the command, after --")

    lens = _command(commands, "lens", "learning:lens", configurable=True)
    lens.add_argument("workdirs", nargs="*", metavar="WORKDIR", help="of a KnowSelf recipe")
    lens.add_argument("--model", help=f"in place of a workdir, with --data: {_OPTIONS['--model']}")
    lens.add_argument("--data", help="chats or prompts in any layout, or a prompt on each line")
    lens.add_argument("--out", help="with --model, the folder to write in; by default lens")
    lens.add_argument("--run", help="knowself_sft, to see the model before stage 2")

    replay = _command(commands, "replay", "environments:replay", "--env")
    replay.add_argument("file", help='JSON Lines of {"task", "actions"}, or a file of episodes')

    play = _command(commands, "play", "environments:play", "--env")
    play.add_argument("--split", help="the split to draw a task from; by default the last")
    play.add_argument("--task", help="the task to play; by default a random one")

    watch = _command(commands, "watch", "environments:watch")
    watch.add_argument("file", help="a file in a workdir's `episodes`")
    watch.add_argument("--task", help="by default the one with the most simulations")
    watch.add_argument("--out", default="episode.gif", help="by default episode.gif")

    study = _study_commands(commands)
    get, check, *readers = _data_commands(commands)
    for command in (*trainers, score, check, *readers):
        command.add_argument(
            "--skip-bad-rows", action="store_true", help="count bad rows and go on, and don't stop"
        )
    for command in (*trainers, study, score, lens, check, *readers):
        command.add_argument("--field", metavar="KEY", help="the key that holds a row's messages")
    for command in (run, plan, study, evaluate, serve, replay, play, get, check):
        command.add_argument(
            "--data-dir", help="the environment's data; by default $<NAME>_DATA or ~/.cache/<name>"
        )
    return parser


def _study_commands(commands: "Commands") -> argparse.ArgumentParser:
    report = _command(commands, "report", "studies:report")
    report.add_argument("workdirs", nargs="+", metavar="WORKDIR", help="of a run, or of a study")
    report.add_argument("--out", default="report.html", help="by default report.html")
    report.add_argument("--against", help="the run of the paired tests; by default the first")

    study = _command(commands, "study", "studies:study", "--workdir", configurable=True)
    study.add_argument("name", help="such as table1, ablations or scaling, or the path of a study")
    study.add_argument("--recipe", default="knowself_tiny", help="by default knowself_tiny")
    study.add_argument("--seeds", default="0,1,2", help="by default 0,1,2")
    study.add_argument("--cell", action="append", default=[], help="only this; may be repeated")
    mode = study.add_mutually_exclusive_group()
    mode.add_argument("--list", action="store_true", help="print the cells, and run none")
    mode.add_argument("--launch", metavar="COMMAND", help="a launcher to hand each cell to")
    return study


def _data_commands(commands: "Commands") -> list[argparse.ArgumentParser]:
    parent = commands.add_parser("data", help="Fetch, check, show or convert data.")
    actions = parent.add_subparsers(required=True, metavar="ACTION")

    get = _command(actions, "get", "environments:get")
    get.add_argument("name", help=", ".join(DOWNLOADS))
    get.add_argument("--grammar", help="for alfworld: put (the papers', and the default) or move")
    get.add_argument("--size", help="for webshop: small (1,000 products, the default) or full")
    get.add_argument("--mirror", help="a URL that has the publisher's files under the same paths")

    check = _command(actions, "check", "data:check", configurable=True)
    check.add_argument("--env", help="whose tasks to look for; by default told from the rows")
    show = _command(actions, "show", "data:show", configurable=True)
    show.add_argument("--row", type=int, help="counted from 1, with any that are left out")
    for command in (check, show):
        command.add_argument("file", help=_OPTIONS["--data"])
        command.add_argument("--model", help="whose tokens to count; by default a new tiny model's")

    entries = _command(actions, "entries", "data:entries")
    entries.add_argument("path", help=_OPTIONS["--knowledge"])

    build = _command(actions, "build", "data:build")
    build.add_argument("kind", choices=KINDS)
    build.add_argument("sources", nargs="+", metavar="[SPLIT=]FILE", help="by default for train")
    build.add_argument("--out", required=True, help="TFDS's data_dir")
    return [get, check, show, build]


def _command(
    commands: "Commands", name: str, function: str, *required: str, configurable: bool = False
) -> argparse.ArgumentParser:
    """Adds a command, which calls the `module:function` of this package with its arguments."""
    about = _COMMANDS[name]
    command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
    command.set_defaults(function=function, configurable=configurable)
    for option in required:
        command.add_argument(option, required=True, help=_OPTIONS[option])
    return command
