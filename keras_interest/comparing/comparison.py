"""Sums up the runs of a comparison."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_interest.comparing.entries import Entry
from keras_interest.comparing.measuring import read_record
from keras_interest.errors import InputError
from keras_interest.metrics import Difference, paired_bootstrap
from keras_interest.training.evaluation.baselines import gain_over
from keras_interest.training.evaluation.objectives import direction_of

REPORT, PAGE = "comparison.json", "comparison.html"
POPULARITY = "popularity"

_PARTS = ("validation", "test", "all_items")
_COSTS = ("parameters", "training_seconds", "latency_ms")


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
        """The first model's test metric minus the second's, with its 95% interval over users.

        Args:
            first: A name in the table, `"popularity"` included.
            second: Another.
            metric: A ranking metric. By default that of the table's gains.
        """
        rows = {row["name"]: row for row in self.report["models"] if "error" not in row}
        for name in {first, second} - rows.keys():
            raise InputError(f"{name!r} wasn't measured. Choose among: {', '.join(rows)}.")
        return _difference(self.folder, rows, first, second, metric or self.report["metric"])


def summarise(
    folder: Path,
    entries: Sequence[Entry],
    seeds: Sequence[int],
    errors: Mapping[str, str],
    baseline: str,
    objective: str,
) -> dict[str, Any]:
    """The report's `metric`, `protocols`, and `models` in order of validation."""
    # AUC and the loss have no value for a single event, which the bootstrap needs.
    metric = "ndcg@10" if objective in ("auc", "gauc", "log_loss") else objective
    rows: dict[str, dict[str, Any]] = {}
    for entry in (entry for entry in entries if entry.name not in errors):
        places = map(entry.place, seeds)
        runs: list[dict[str, Any]] = [
            {"folder": place} | read_record(folder / place)[0] for place in places
        ]
        floor, protocols = runs[0]["popularity"], runs[0]["protocols"]
        events = len(read_record(folder / runs[0]["folder"])[1]["user"])
        rows[entry.name] = _row(entry.name, runs, metric)
    rows[POPULARITY] = {"name": POPULARITY, "runs": [], "spread": None, "all_items": None} | floor
    rows[POPULARITY] |= dict.fromkeys(_COSTS)

    for name, row in rows.items():
        row["gain"] = row["relaimpr"] = None
        if baseline in rows and name != baseline:
            row["gain"] = _difference(folder, rows, name, baseline, metric)._asdict()
            gaucs = row["test"]["gauc"], rows[baseline]["test"]["gauc"]
            if None not in gaucs and math.isfinite(gain := gain_over(*gaucs, events)):
                row["relaimpr"] = gain

    def badness(row: Mapping[str, Any]) -> float:
        value, sign = row["validation"][objective], -1 if direction_of(objective) == "max" else 1
        return math.inf if value is None else sign * value

    failed = [{"name": name, "error": error} for name, error in errors.items()]
    return {
        "metric": metric,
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
    row |= {cost: mean([run[cost] for run in runs]) for cost in _COSTS}
    shown = ("folder", "seed", *_PARTS, *_COSTS, "best_epoch", "curve")
    return row | {"runs": [{key: run[key] for key in shown if key in run} for run in runs]}


def _difference(
    folder: Path, rows: Mapping[str, Any], first: str, second: str, metric: str
) -> Difference:
    """Each event's value is its mean over the seeds."""
    some_run = next(run for row in rows.values() for run in row["runs"])
    common = read_record(folder / some_run["folder"])[1]
    if f"{POPULARITY}/{metric}" not in common:
        raise InputError(f"An interval needs a ranking metric, such as ndcg@10, not {metric!r}.")

    def by_event(name: str) -> np.ndarray:
        if name == POPULARITY:
            return common[f"{POPULARITY}/{metric}"]
        records = (read_record(folder / run["folder"])[1] for run in rows[name]["runs"])
        return np.mean([record[metric] for record in records], axis=0)

    return paired_bootstrap(by_event(first), by_event(second), common["user"])
