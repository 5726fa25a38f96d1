"""Table 1 of KnowSelf's paper: seven methods on the model and environment of a KnowSelf recipe."""

from typing import Any

from ml_collections import ConfigDict

import jaxplan

_TITLES = ("ReAct", "Reflexion", "ExpeL", "ETO", "KnowAgent", "WKM", "KnowSelf")
_LLAMA, _GEMMA = "meta-llama/Llama-3.1-8B-Instruct", "google/gemma-2-2b-it"
# Qiao et al. 2025, Table 1, in the order above, and then KnowSelf's Know%.
_PAPER = {
    ("alfworld", _LLAMA): (27.61, 51.49, 41.04, 78.36, 75.37, 77.61, 84.33, 15.01),
    ("alfworld", _GEMMA): (8.96, 17.16, 4.48, 71.64, 73.88, 76.12, 79.85, 26.41),
    ("webshop", _LLAMA): (None, 60.60, 49.58, 63.93, 61.82, None, 67.14, 17.12),
    ("webshop", _GEMMA): (None, 21.63, 16.05, 61.78, 60.05, None, 63.65, 21.73),
}


def get_cells(config: ConfigDict) -> dict[str, Any]:
    if config.recipe != "knowself" or config.model.source == "tiny" or not config.eval.splits:
        raise jaxplan.InputError(
            "Give --recipe a KnowSelf recipe with a pretrained model and with eval.splits, such as "
            "alfworld_llama8b or alfworld_smollm2."
        )
    *paper, know = _PAPER.get((config.env, config.model.source), [None] * (len(_TITLES) + 1))
    splits, cells = config.eval.splits, dict[str, Any]()
    own = {"config": {"eval.splits": splits[-1:], "lens.split": splits[0]}}
    for title, figure in zip(_TITLES, paper, strict=True):
        method = title.lower()
        cells[method] = (own if method == "knowself" else jaxplan.rival_cell(method, config)) | {
            "headline": {"title": title, "run": method, "split": splits[-1], "paper": figure},
            "stages": [f"eval_{method}"],
        }
    cells["knowself"]["headline"]["paper_know"] = know
    return cells
