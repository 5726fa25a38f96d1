"""What each of KnowSelf's stages of training adds."""

from typing import Any

from ml_collections import ConfigDict

_STAGE_2 = {
    # One step at a rate of 0 adds the situation tokens, and learns nothing.
    "rpo_alone": {"stage1.steps": 1, "stage1.learning_rate": 0},
    "sft_dpo": {"rpo.alpha": 0},
    "sft_rpo": {},
    "sft_rpo_unnormalised": {"rpo.length_normalise": False},
}


def get_cells(config: ConfigDict) -> dict[str, Any]:
    return {"sft": {"stages": ["eval_knowself_sft"]}} | {
        name: {"config": changes, "stages": ["eval_knowself"]} for name, changes in _STAGE_2.items()
    }
