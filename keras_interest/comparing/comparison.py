"""Sums up the runs of a comparison."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from keras_interest.comparing.entries import Entry
from keras_interest.comparing.intervals import BASELINES, difference
from keras_interest.comparing.measuring import read_record
from keras_interest.errors import InputError
from keras_interest.evaluation.baselines import gain_over
from keras_interest.evaluation.objectives import direction_of
from keras_interest.metrics import Difference

REPORT, PAGE = "comparison.json", "comparison.html"

_PARTS = ("validation", "test", "all_items")
_COSTS = ("parameters", "training_seconds", "latency_ms")
_ALONE = {"without_signals": "bare", "ranker_alone": "ranker"}


class Comparison:
    """A folder that `compare` wrote.

    Attributes:
        folder: Where it is.
        report: The content of its `comparison.json`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        if not (self.folder / REPORT).is_file():
            raise InputError(f"{self.folder}: This is not a folder that `compare` finished.")
        self.report: dict[str, Any] = json.loads((self.folder / REPORT).read_bytes())

    def difference(self, first: str, second: str, metric: str | None = None) -> Difference:
        """Return the first model's test metric minus the second's, with a 95% interval.

        Args:
            first: A name in the table, `"popularity"` included.
            second: Another.
            metric: A ranking metric, such as `all_items_hr@10`; or for CTR `auc`, `log_loss`,
                or a further label's, such as `long_view/auc`. By default that of the table's gains.
        """
        rows = {row["name"]: row for row in self.report["models"] if "error" not in row}
        for name in {first, second} - rows.keys():
            raise InputError(f"{name!r} wasn't measured. Choose among: {', '.join(rows)}.")
        return difference(self.folder, rows, first, second, metric or self.report["metric"])


def summarise(
    folder: Path,
    entries: Sequence[Entry],
    seeds: Sequence[int],
    errors: Mapping[str, str],
    baseline: str,
    objective: str,
) -> dict[str, Any]:
    """Return the report's `metric`, its `protocols`, and its `models` in order of validation."""
    by_name: dict[str, list[dict[str, Any]]] = {
        entry.name: [{"folder": p} | read_record(folder / p)[0] for p in map(entry.place, seeds)]
        for entry in entries
        if entry.name not in errors
    }
    common = next(iter(by_name.values()))[0]
    protocols, labels = common["protocols"], common["labels"]
    metric, events = objective, read_record(folder / common["folder"])[1]
    if objective in ("auc", "gauc", "log_loss"):
        metric = objective.replace("gauc", "auc") if labels else "ndcg@10"
    if labels and metric in ("auc", "log_loss"):
        protocols["test"] = "the log's own labels"
    rows = {name: _row(name, runs, metric) for name, runs in by_name.items()}
    for name, key in ((name, key) for name, key in BASELINES.items() if key in common):
        rows[name] = {"name": name, "runs": [], "spread": None, "all_items": None} | common[key]
        rows[name] |= dict.fromkeys([*_COSTS, *_ALONE])

    positives = int(np.sum(events["rows/labels"][:, 0] > 0)) if labels else len(events["user"])
    for name, row in rows.items():
        row |= {"gain": None, "relaimpr": None, "label_gains": dict.fromkeys(labels[1:])}
        if baseline not in rows or name == baseline:
            continue
        with suppress(InputError):  # A baseline may have no such metric.
            pair = (name, baseline) if direction_of(metric) == "max" else (baseline, name)
            row["gain"] = difference(folder, rows, *pair, metric)._asdict()
        for label in (label for label in labels[1:] if row["test"][f"{label}/auc"] is not None):
            gain = difference(folder, rows, name, baseline, f"{label}/auc")
            row["label_gains"][label] = gain._asdict()
        gaucs = row["test"]["gauc"], rows[baseline]["test"]["gauc"]
        if None not in gaucs and math.isfinite(relative := gain_over(*gaucs, positives)):
            row["relaimpr"] = relative

    def badness(row: Mapping[str, Any]) -> float:
        value, sign = row["validation"][objective], -1 if direction_of(objective) == "max" else 1
        return math.inf if value is None else sign * value

    failed = [{"name": name, "error": error} for name, error in errors.items()]
    return {
        "metric": metric,
        "labels": labels,
        "protocols": [protocols[part] for part in _PARTS[1:] if part in protocols],
        "models": sorted(rows.values(), key=badness) + failed,
    }


def _row(name: str, runs: list[dict[str, Any]], metric: str) -> dict[str, Any]:
    def mean(values: list[Any]) -> float | None:
        return None if None in values else float(np.mean(values))

    row: dict[str, Any] = {"name": name, "all_items": None}
    for part in (part for part in _PARTS if part in runs[0]):
        row[part] = {key: mean([run[part][key] for run in runs]) for key in runs[0][part]}
    by_seed = [run["test"][metric] for run in runs]
    row["spread"] = float(np.std(by_seed, ddof=1)) if len(runs) > 1 else None
    for key, part in _ALONE.items():
        row[key] = mean([run.get(part, {}).get("test", {}).get(metric) for run in runs])
    row |= {cost: mean([run[cost] for run in runs]) for cost in _COSTS}
    shown = ("folder", "seed", *_PARTS, *_COSTS, "best_epoch", "curve")
    return row | {"runs": [{key: run[key] for key in shown if key in run} for run in runs]}
