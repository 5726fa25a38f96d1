"""Whether the agent knows when it is wrong, and what a bias on asking for a rule buys."""

from typing import Any

from ml_collections import ConfigDict


def get_cells(config: ConfigDict) -> dict[str, Any]:
    unbiased = {"config": {"lens.awareness": True}, "stages": ["eval_knowself", "awareness"]}
    return {"bias_0": unbiased} | {
        f"bias_{bias}": {"config": {"agent.knowledge_bias": bias}, "stages": ["eval_knowself"]}
        for bias in (-100, -2, 2, 4, 6, 100)
    }
