"""Training on three of ALFWorld's task types, and testing on the other three."""

from typing import Any

from ml_collections import ConfigDict

import jaxplan


def get_cells(config: ConfigDict) -> dict[str, Any]:
    types = {"expert.task_types": "put,clean,examine", "eval.task_types": "heat,cool,put_two"}
    cells = {"knowself": {"config": types, "stages": ["eval_base", "eval_knowself"]}}
    for method in ("eto", "knowagent"):
        if config.model.source == "tiny":
            cells[method] = {"recipe": f"{method}_tiny", "config": types | {"env": config.env}}
        else:
            cell = jaxplan.rival_cell(method, config)
            cells[method] = cell | {"config": cell["config"] | types, "stages": [f"eval_{method}"]}
    if config.model.source != "tiny":  # It trains on nothing, so it needs a pretrained model.
        cell = jaxplan.rival_cell("reflexion", config)
        tested = cell["config"] | {"eval.task_types": types["eval.task_types"]}
        cells["reflexion"] = cell | {"config": tested, "stages": ["eval_reflexion"]}
    return cells
