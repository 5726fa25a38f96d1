"""Training on three of ALFWorld's task types, and testing on the other three."""

from typing import Any

from ml_collections import ConfigDict


def get_cells(config: ConfigDict) -> dict[str, Any]:
    types = {"expert.task_types": "put,clean,examine", "eval.task_types": "heat,cool,put_two"}
    same = types | {"env": config.env, "model.source": config.model.source}
    size = "tiny" if config.model.source == "tiny" else "alfworld_llama8b"
    return {"knowself": {"config": types, "stages": ["eval_base", "eval_knowself"]}} | {
        method: {"recipe": f"{method}_{size}", "config": same} for method in ("eto", "knowagent")
    }
