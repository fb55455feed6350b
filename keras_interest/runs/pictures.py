"""Draws the pictures in a run folder: the learning curve and the reliability diagram."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_COLUMNS = 3


def draw_learning_curve(history: dict[str, Any], title: str, path: Path) -> None:
    """Save a picture of the training loss and the validation objective that `fit` returned."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = {
        "Training loss": "loss",
        f"Validation {history['objective']}": f"val_{history['objective']}",
    }
    numbers = range(1, len(history["epochs"]) + 1)
    for axes, (label, key) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.plot(numbers, [epoch[key] for epoch in history["epochs"]], marker="o")
        axes.axvline(history["best_epoch"], color="grey", linestyle=":", label="best epoch")
        axes.set(title=label, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=110)


def draw_reliability(labels: dict[str, Any], path: Path) -> None:
    """Save a plot of observed against predicted rates, for each label that `evaluate` reports."""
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
