"""Draws attention as a heat map of the history against the candidates."""

import os
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from keras_interest._text import one_line
from keras_interest.errors import InputError
from keras_interest.recommending.explaining import Explanation
from keras_interest.reports.style import plain_text

_MOST_EVENTS = 60
_LABEL_LENGTH = 48


def draw_heat_map(explanation: Explanation, path: str | os.PathLike[str]) -> None:
    """Save the picture as PNG, SVG or PDF. Of a long history it shows the 60 strongest events."""
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{os.fspath(path)}: A picture's name must end in .png, .svg or .pdf.")
    with plain_text():
        _figure(explanation).savefig(path, dpi=110, bbox_inches="tight")


def _figure(explanation: Explanation) -> Figure:
    def label(item: str) -> str:
        return one_line(explanation.label(item), _LABEL_LENGTH)

    shown, total = np.sort(explanation.strongest(_MOST_EVENTS)), len(explanation.events)
    weights = explanation.weights.T[shown]
    rows, columns = weights.shape
    most = float(np.abs(weights).max()) or 1.0

    figure = Figure(figsize=(max(2.0, 0.8 * columns), max(1.2, 0.3 * rows)))
    axes = figure.add_axes((0, 0, 1, 1))
    colours, least = ("Blues", 0.0) if explanation.relative else ("RdBu", -most)
    axes.imshow(weights, cmap=colours, vmin=least, vmax=most, aspect="auto")
    for (row, column), weight in np.ndenumerate(weights):
        ink = "white" if abs(weight) > 0.6 * most else "black"
        axes.text(column, row, f"{weight:.3f}", ha="center", va="center", color=ink, size=9)

    scored = zip(explanation.candidates, explanation.scores, strict=True)
    names = [f"{label(item)}\nscore {score:.3f}" for item, score in scored]
    axes.set_xticks(range(columns), names, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(rows), [label(explanation.events[place]) for place in shown])
    which = "History" if rows == total else f"The {rows} strongest of {total:,} events"
    axes.set(ylabel=f"{which}, oldest first", xlabel="Candidates")
    axes.set_title(explanation.meaning.replace(": ", ":\n"), size=10)
    return figure
