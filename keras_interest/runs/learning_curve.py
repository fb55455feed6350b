"""Draws a run's learning curve."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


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
