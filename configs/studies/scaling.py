"""KnowSelf with other sizes of model, amounts of data, and shares of self-awareness data."""

from typing import Any

from ml_collections import ConfigDict

import jaxplan


def get_cells(config: ConfigDict) -> dict[str, Any]:
    tasks, tiny = config.expert.tasks, config.tiny
    changes: dict[str, dict[str, Any]] = {"full": {}}
    if tasks:
        changes |= {f"data_x{n:g}": {"expert.tasks": round(n * tasks)} for n in (0.5, 2)}
    else:  # The recipe takes all that there are.
        changes |= {f"data_{n}": {"expert.tasks": n} for n in (400, 800)}
    changes |= {f"aware_{n:g}": {"knowself.aware_share": n} for n in (0.2, 0.4, 0.7)}
    cells = {name: {"config": own} for name, own in changes.items()} | (
        {f"width_x{n:g}": {"config": _widened(tiny, n)} for n in (0.5, 1.5)}
        if config.model.source == "tiny"
        else _other_models(config)
    )
    return {name: cell | {"stages": ["eval_knowself"]} for name, cell in cells.items()}


def _other_models(config: ConfigDict) -> dict[str, Any]:
    sources = {
        name: jaxplan.recipe_config(f"alfworld_{name}").model.source
        for name in ("gemma2b", "llama8b")
    }
    return {
        name: {"config": {"model.source": source}}
        for name, source in sources.items()
        if source != config.model.source
    }


def _widened(tiny: ConfigDict, factor: float) -> dict[str, int]:
    return {f"tiny.{key}": round(factor * tiny[key]) for key in ("width", "mlp_width")}
