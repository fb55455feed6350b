"""Prints results to standard output, and notes to standard error. Users' text stays text."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from keras_interest._text import printable


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def show(message: str) -> None:
    print(printable(message))


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_evaluation(report: Mapping[str, Any], model: str) -> None:
    """A table for each protocol, with the model beside popularity."""
    unknown = f", {report['unknown_items']:,} of unknown items" if report["unknown_items"] else ""
    show(f"\nThe {report['part']} part: {report['samples']:,} samples{unknown}")
    for results in (report, *([report["all_items"]] if "all_items" in report else [])):
        table = _table("Metric", model, "popularity", "Protocol", numeric=(1, 2))
        previous = None
        for name, protocol in results["protocols"].items():
            cells = _beside_popularity(results, name)
            table.add_row(name, *cells, "the same" if protocol == previous else protocol)
            previous = protocol
        table.add_section()
        for name, part in results["slices"].items():
            which = f"{part['samples']:,} samples: {part['definition']}"
            table.add_row(f"ndcg@10, {name}", *_beside_popularity(part, "ndcg@10"), which)
        _print(table)


def _beside_popularity(results: Mapping[str, Any], name: str) -> list[str]:
    figures = (results[name], results["popularity"].get(name))
    return ["-" if figure is None else f"{figure:.4f}" for figure in figures]


def show_items(rows: Iterable[tuple[str, float, str | None]]) -> None:
    """Items with their scores, and titles where there are any."""
    rows = list(rows)
    titled = any(title for _, _, title in rows)
    table = _table("Rank", "Item", "Score", *(["Title"] if titled else []), numeric=(0, 2))
    for rank, (item, score, title) in enumerate(rows, 1):
        cells = [str(rank), item, f"{score:.4f}", *([title or ""] if titled else [])]
        table.add_row(*map(printable, cells))
    _print(table)


def _table(*headers: str, numeric: tuple[int, ...]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index in numeric else "left", overflow="fold")
    return table


def _print(table: Table) -> None:
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)
