"""The ways to pick a rule. One at random shows whether it matters which the agent gets."""

from typing import Any

from ml_collections import ConfigDict


def get_cells(config: ConfigDict) -> dict[str, Any]:
    selectors = ["trained", "bm25", "random", *(["llm"] if config.teacher.url else [])]
    return {
        name: {"config": {"knowself.selector": name}, "stages": ["eval_knowself"]}
        for name in selectors
    }
