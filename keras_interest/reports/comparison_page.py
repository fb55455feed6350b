"""The page of a comparison: its table, the intervals, and quality against cost."""

import os
from collections.abc import Mapping
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from keras_interest._text import one_line
from keras_interest.reports.comparison_table import comparison_table
from keras_interest.reports.pages import as_address, logarithmic_x, new_axes, write_page
from keras_interest.reports.style import BLUE, GREY, plain_text

_LABEL_LENGTH = 40
_MARKERS = "osD^v"

Row = Mapping[str, Any]


def write_comparison_page(report: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write the page for the content of a `comparison.json`."""
    rows = [row for row in report["models"] if "error" not in row]
    trained = [row for row in rows if row["runs"]]
    plots = {}
    with plain_text():
        if any(row["gain"] for row in trained):
            plots["The gain over the baseline"] = as_address(_gains(report, trained))
        if trained:
            plots["Quality against latency"] = as_address(_costs(report, trained))
            plots["Learning curves, first seed"] = as_address(_curves(report, trained))
    write_page("comparison.html", path, report=report, table=comparison_table(report), plots=plots)


def _gains(report: Mapping[str, Any], rows: list[Row]) -> Axes:
    axes = new_axes(9, 1 + 0.32 * len(rows))
    for place, row in enumerate(rows):
        gain = row["gain"] or {"mean": 0, "low": 0, "high": 0}
        colour = GREY if gain["low"] <= 0 <= gain["high"] else BLUE
        axes.plot([gain["low"], gain["high"]], [place] * 2, color=colour, linewidth=2.5)
        axes.plot(gain["mean"], place, "o", color=colour)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [_label(row) for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    baseline = one_line(report["baseline"], _LABEL_LENGTH)
    axes.set_xlabel(
        f"Gain in test {report['metric']} over {baseline}; grey where the interval holds 0"
    )
    return axes


def _costs(report: Mapping[str, Any], rows: list[Row]) -> Axes:
    axes, latencies = _axes_for(rows), [row["latency_ms"] for row in rows]
    for number, row in enumerate(rows):
        point = row["latency_ms"], row["test"][report["metric"]]
        axes.plot(*point, linestyle="none", markersize=8, label=_label(row), **_look(number))
    logarithmic_x(axes, min(latencies), max(latencies))
    axes.set(xlabel="Milliseconds for a request", ylabel=f"Test {report['metric']}")
    return _with_legend(axes)


def _curves(report: Mapping[str, Any], rows: list[Row]) -> Axes:
    axes = _axes_for(rows)
    for number, row in enumerate(rows):
        curve = row["runs"][0]["curve"]
        axes.plot(range(1, len(curve) + 1), curve, markersize=4, label=_label(row), **_look(number))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="Epoch", ylabel=f"Validation {report['objective']}")
    return _with_legend(axes)


def _axes_for(rows: list[Row]) -> Axes:
    """High enough for a legend of these rows."""
    return new_axes(9, max(3.4, 0.6 + 0.23 * len(rows)))


def _with_legend(axes: Axes) -> Axes:
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return axes


def _look(number: int) -> dict[str, Any]:
    colours = matplotlib.color_sequences["tab10"]
    round_, colour = divmod(number, len(colours))
    return {"color": colours[colour], "marker": _MARKERS[round_ % len(_MARKERS)]}


def _label(row: Row) -> str:
    return one_line(row["name"], _LABEL_LENGTH)
