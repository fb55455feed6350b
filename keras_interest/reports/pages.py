"""Writes an HTML page that needs no other file, and runs no script."""

import base64
import io
import os
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from keras_interest._staging import write_text
from keras_interest.settings.text import brief

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["brief"] = brief


def write_page(template: str, path: str | os.PathLike[str], **values: Any) -> None:
    """Fill the template, with every value escaped."""
    write_text(Path(path), _TEMPLATES.get_template(template).render(values))


def new_axes(width: float, height: float) -> Axes:
    """Return the axes of a new figure, whose size is given in inches."""
    axes = Figure(figsize=(width, height), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    return axes


def logarithmic_x(axes: Axes, low: float, high: float) -> None:
    """Make the x axis logarithmic, with plain numbers as labels for values in this range."""
    axes.set_xscale("log")
    steps = (1,) if high > 200 * low else (1, 2, 5) if high > 5 * low else (1, 1.5, 2, 3, 5, 7)
    axes.xaxis.set_major_locator(LogLocator(subs=steps))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def as_address(axes: Axes) -> str:
    """Return the figure as an SVG in a `data:` address, for an `img` tag."""
    picture, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
