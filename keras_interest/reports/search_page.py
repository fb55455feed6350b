"""Writes a search's HTML page, which lists its trials and plots the metric by each setting."""

import itertools
import os
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from keras_interest._text import one_line
from keras_interest.reports.pages import as_address, logarithmic_x, new_axes, write_page
from keras_interest.reports.style import BLUE, GREY, ORANGE, plain_text
from keras_interest.settings.text import brief


def write_search_page(report: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write the page for the content of a `search.json`."""
    scored = [trial for trial in report["trials"] if "score" in trial]
    with plain_text():
        progress = as_address(_progress(report, scored)) if scored else None
        names = report["searched"] if scored else []
        settings = {name: as_address(_against(report, scored, name)) for name in names}
    best = next((trial for trial in scored if trial["number"] == report["best"]), None)
    write_page("search.html", path, report=report, best=best, progress=progress, plots=settings)


def _progress(report: Mapping[str, Any], trials: list[dict[str, Any]]) -> Axes:
    axes, numbers = new_axes(9, 3), [trial["number"] for trial in trials]
    better = max if report["direction"] == "max" else min
    so_far = list(itertools.accumulate((trial["score"] for trial in trials), better))
    axes.step(numbers, so_far, where="post", color=GREY, label="best so far")
    _dots(axes, report, trials, numbers)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="Trial", ylabel=f"Validation {report['objective']}")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return axes


def _against(report: Mapping[str, Any], trials: list[dict[str, Any]], name: str) -> Axes:
    axes, values = new_axes(3.4, 2.6), [trial["settings"][name] for trial in trials]
    numeric = all(type(value) in (int, float) for value in values)
    if numeric and (name in report["logarithmic"] or len(set(values)) > 6 or _fractional(values)):
        _dots(axes, report, trials, values)
        if name in report["logarithmic"]:
            logarithmic_x(axes, min(values), max(values))
    else:
        labels = list(dict.fromkeys(map(brief, sorted(values, key=None if numeric else brief))))
        _dots(axes, report, trials, [labels.index(brief(value)) for value in values])
        axes.set_xticks(range(len(labels)), [one_line(label, 16) for label in labels])
        axes.set_xlim(-0.5, len(labels) - 0.5)
    axes.set(xlabel=name, ylabel=report["objective"])
    return axes


def _fractional(values: list[float]) -> bool:
    """Return whether the values look drawn from a range, and not picked from a list."""
    return any(float(brief(value)) != value for value in values)


def _dots(
    axes: Axes, report: Mapping[str, Any], trials: list[dict[str, Any]], places: list[float]
) -> None:
    points = {t["number"]: (x, t["score"]) for t, x in zip(trials, places, strict=True)}
    axes.scatter(*zip(*points.values(), strict=True), color=BLUE, alpha=0.7, zorder=2)
    if 1 in points:
        axes.scatter(*points[1], s=130, color="none", edgecolor="black", label="first trial")
    axes.scatter(*points[report["best"]], color=ORANGE, zorder=3, label="best trial")
