"""The sizes of a recipe's episodes, which `jaxplan plan` holds for the papers' environments.

python -m benchmarks.workloads alfworld_smollm2
"""

import argparse

from jaxplan.methods import REGISTRY
from jaxplan.pipeline.workdir import Workdir

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("--env")
    parser.add_argument("--data-dir")
    given = parser.parse_args()
    changes = {"model.source": TOKENIZER} | ({"env": given.env} if given.env else {})
    config = REGISTRY.read_config(given.recipe, changes)
    print(REGISTRY.make_recipe(config, Workdir("unused"), given.data_dir).sizes())


if __name__ == "__main__":
    main()
