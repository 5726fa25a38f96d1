"""KnowSelf with each kind of help taken away, and asking at random as often as it does."""

from typing import Any

from ml_collections import ConfigDict

_HELP = {
    "no_reflection": "knowledge",
    "no_knowledge": "reflection",
    "neither": "none",
    "knowledge_always": "always",
}


def get_cells(config: ConfigDict) -> dict[str, Any]:
    full = {"config": {"knowself.random_control": True}, "stages": ["eval_knowself", "eval_random"]}
    return {"full": full} | {
        name: {"config": {"knowself.help": kind}, "stages": ["eval_knowself"]}
        for name, kind in _HELP.items()
    }
