"""How often each selector finds the documents that tau-bench's banking tasks need.

python -m benchmarks.selectors FOLDER

The folder has `documents/` and `tasks.jsonl`. A task's query is the customer's whole scenario.
"""

import argparse
import json
import pathlib
import statistics

import numpy as np

from jaxplan.core import files
from jaxplan.methods.knowself.knowledge import index_named
from jaxplan.methods.knowself.rules import load_rules
from jaxplan.methods.knowself.selectors import SearchSelector
from jaxplan.model.encoder import DEFAULT_ENCODER

DEPTHS = (1, 5, 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    folder = parser.parse_args().folder
    rules = load_rules(files.absolute(folder / "documents"))
    documents = np.array([rule.source.partition(".json")[0] for rule in rules])
    tasks = list(map(json.loads, (folder / "tasks.jsonl").read_text().splitlines()))
    needed = [set(task["required_documents"]) for task in tasks]
    print(f"{len(rules)} entries of {len(set(documents))} documents, and {len(tasks)} tasks")
    for name in ("bm25", "embedding"):
        selector = SearchSelector(rules, index_named(name, DEFAULT_ENCODER))
        orders = (np.argsort(-selector.nearness((), task["scenario"])) for task in tasks)
        ranked = [list(dict.fromkeys(documents[order])) for order in orders]
        pairs = list(zip(ranked, needed, strict=True))
        figures = {"first is needed": statistics.fmean(own[0] in wanted for own, wanted in pairs)}
        for depth in DEPTHS:
            found = (len(wanted & set(own[:depth])) / len(wanted) for own, wanted in pairs)
            figures[f"recall at {depth}"] = statistics.fmean(found)
        print(name, ", ".join(f"{key} {value:.1%}" for key, value in figures.items()))


if __name__ == "__main__":
    main()
