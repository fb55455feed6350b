"""Draws how well a run's probabilities match what happened."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

_COLUMNS = 3


def draw_reliability(labels: dict[str, Any], path: Path) -> None:
    """Save a panel for each of the `labels` that `evaluate` returned."""
    columns = min(len(labels), _COLUMNS)
    rows = -(-len(labels) // columns)
    figure = Figure(figsize=(4.2 * columns, 4.2 * rows), layout="constrained")
    for number, (name, label) in enumerate(labels.items(), 1):
        axes, bins = figure.add_subplot(rows, columns, number), label["reliability"]
        most = 1.05 * max([1e-6, *bins["predicted"], *bins["observed"]])
        axes.plot([0, most], [0, most], color="grey", linestyle=":", label="calibrated")
        axes.plot(bins["predicted"], bins["observed"], marker="o", label="tenths of the test split")
        ratio = label["predicted_over_observed"]
        axes.set_title(name + ("" if ratio is None else f"\npredicted / observed {ratio:.3f}"))
        axes.set(xlabel="Predicted probability", ylabel="Observed rate")
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left")
    figure.savefig(path, dpi=110)
