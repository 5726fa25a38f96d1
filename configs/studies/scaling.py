"""KnowSelf with other sizes of model, amounts of data, and shares of self-awareness data."""

from typing import Any

from ml_collections import ConfigDict

import jaxplan

_PAPERS_TASKS = 2851


def get_cells(config: ConfigDict) -> dict[str, Any]:
    tasks, tiny = config.expert.tasks or _PAPERS_TASKS, config.tiny
    changes: dict[str, dict[str, Any]] = {"full": {}}
    changes |= {f"data_x{n:g}": {"expert.tasks": round(n * tasks)} for n in (0.5, 2)}
    changes |= {f"aware_{n:g}": {"knowself.aware_share": n} for n in (0.2, 0.4, 0.7)}
    cells = {name: {"config": own} for name, own in changes.items()} | (
        {f"width_x{n:g}": {"config": _widened(tiny, n)} for n in (0.5, 1.5)}
        if config.model.source == "tiny"
        else _other_models(config)
    )
    return {name: cell | {"stages": ["eval_knowself"]} for name, cell in cells.items()}


def _other_models(config: ConfigDict) -> dict[str, Any]:
    return {
        name: {"recipe": f"alfworld_{name}"}
        for name in ("gemma2b", "llama8b")
        if jaxplan.recipe_config(f"alfworld_{name}").model.source != config.model.source
    }


def _widened(tiny: ConfigDict, factor: float) -> dict[str, int]:
    return {f"tiny.{key}": round(factor * tiny[key]) for key in ("width", "mlp_width")}
