"""Defines the colours and fonts that all pictures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib import font_manager

# Matplotlib's own font has no Chinese, Japanese or Korean.
_FONTS = ("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei")

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#8a8f98"


@contextmanager
def plain_text() -> Iterator[None]:
    """Draw labels as plain text in any script, without reading `$` or backslashes as math."""
    installed = font_manager.get_font_names()
    style: Any = {
        "font.family": [name for name in _FONTS if name in installed],
        "svg.fonttype": "none",
        "text.parse_math": False,
        "text.usetex": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield
