"""Pictures. They are drawn without pyplot, so that they need no display and change no state."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_STYLES = {"fast": ("#0072B2", "o"), "slow": ("#E69F00", "s"), "knowledgeable": ("#CC79A7", "^")}
# (position, choice): title
LENS_PANELS = {
    ("opening", "plain"): "Opens with a plain thought",
    ("opening", "knowledge"): "Opens with [Knowledge]",
    ("after_action", "reflection"): "Reflects after its first action",
}


def lens_figure(summary: Sequence[dict[str, Any]], title: str) -> Figure:
    """A panel for each choice and a line for each situation, with its 95% interval."""
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    panels = dict(zip(LENS_PANELS, figure.subplots(1, len(LENS_PANELS), sharey=True), strict=True))
    for row in summary:
        if axes := panels.get((row["position"], row["choice"])):
            mean, error = np.array(row["mean"]), 1.96 * np.array(row["standard_error"])
            layers, (colour, marker) = np.arange(1, len(mean) + 1), _STYLES[row["situation"]]
            name = f"{row['situation']} steps ({row['steps']})"
            axes.plot(layers, mean, color=colour, marker=marker, label=name)
            axes.fill_between(layers, mean - error, mean + error, color=colour, alpha=0.2, lw=0)
    for key, axes in panels.items():
        axes.set(title=LENS_PANELS[key], xlabel="layer", ylim=(-0.03, 1.03))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    first = figure.axes[0]
    first.set_ylabel("mean probability")
    figure.legend(
        *first.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.suptitle(title)
    return figure


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()
