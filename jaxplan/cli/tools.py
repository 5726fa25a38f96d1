"""The commands that show what SynWorld found."""

import argparse
import json

from jaxplan.cli import tables
from jaxplan.core import files
from jaxplan.core.progress import logger
from jaxplan.knowledge.manual import Manual
from jaxplan.methods.synworld.search_plots import draw_searches, stored_trees
from jaxplan.pipeline.workdir import Workdir


def tree(arguments: argparse.Namespace) -> None:
    workdir = Workdir(arguments.workdir)
    trees = stored_trees(workdir)
    for name, found in trees.items():
        tables.say(name)
        for index in found.walk():
            node, indent = found.nodes[index], "  " * len(found.path(index))
            score = "not yet scored" if node.score is None else f"{node.score:.3f}"
            edited = [*node.edit.descriptions, *["the workflow"] * (node.edit.workflow is not None)]
            best = " (best)" if index == found.best() else ""
            change = f"edits {', '.join(edited) or 'nothing'}" if index else "the original"
            tables.say(f"{indent}{index}: {score}{best}, {change}")
    for picture in draw_searches(workdir, trees):
        tables.say(f"Picture: {picture}")


def export_schemas(arguments: argparse.Namespace) -> None:
    """OUT gets `tools.json`, and `workflow.txt` for a system prompt."""
    manual, out = Manual.load(files.absolute(arguments.model)), files.unused_folder(arguments.out)
    schemas = json.dumps(manual.schemas(arguments.tools), indent=2)
    files.write_bytes(out / "tools.json", f"{schemas}\n".encode())
    if manual.workflow:
        files.write_bytes(out / "workflow.txt", f"{manual.workflow}\n".encode())
    else:
        logger.info("The manual has no workflow, so there is no workflow.txt.")
    tables.say(out)
