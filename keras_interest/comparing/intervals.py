"""The difference between two rows of a comparison, with its interval over users."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_interest.comparing.measuring import read_record
from keras_interest.errors import InputError
from keras_interest.evaluation.ctr import log_losses
from keras_interest.evaluation.objectives import ALL_ITEMS
from keras_interest.metrics import Difference, paired_bootstrap
from keras_interest.metrics.auc import weighing_auc
from keras_interest.metrics.bootstrap import pooled_bootstrap

POPULARITY = "popularity"
# The rows that no run stands for, and what a record calls each.
BASELINES = {POPULARITY: POPULARITY, "constant rate": "chance"}
BASELINES |= {"item rate": "item_rate", "user rate": "user_rate"}

Record = Mapping[str, np.ndarray]


def difference(
    folder: Path, rows: Mapping[str, Any], first: str, second: str, metric: str
) -> Difference:
    """Return the first row's metric minus the second's. Each is a mean over the seeds."""
    some_run = next(run for row in rows.values() for run in row["runs"])
    facts, common = read_record(folder / some_run["folder"])

    def records(name: str) -> list[Record]:
        if name not in BASELINES:
            return [read_record(folder / run["folder"])[1] for run in rows[name]["runs"]]
        prefix = f"{BASELINES[name]}/"
        own = {key.removeprefix(prefix): v for key, v in common.items() if key.startswith(prefix)}
        logits = dict.fromkeys(["rows/served", "rows/shown"], own["rows"]) if "rows" in own else {}
        return [own | logits]

    both, labels = [records(first), records(second)], facts.get("labels", [])
    label, _, kind = metric.rpartition("/")
    pooled = ["auc"] if POPULARITY in (first, second) else ["auc", "log_loss"]
    if labels and kind in pooled and label in ("", *labels):
        number = labels.index(label) if label else 0
        ours, theirs = (_by_weights(each, common, kind, number) for each in both)
        return pooled_bootstrap(lambda drawn: ours(drawn) - theirs(drawn), common["rows/users"])
    users = common.get(f"{ALL_ITEMS}user" if metric.startswith(ALL_ITEMS) else "user", ())
    if not (len(users) and all(metric in each[0] for each in both)) or metric.endswith("user"):
        raise InputError(
            "An interval needs a ranking metric, such as ndcg@10, or for CTR models auc or "
            f"log_loss. There is none for {metric!r} between {first} and {second}."
        )
    ours, theirs = (np.mean([record[metric] for record in each], axis=0) for each in both)
    return paired_bootstrap(ours, theirs, users)


def _by_weights(
    records: list[Record], common: Record, kind: str, number: int
) -> Callable[[np.ndarray], float]:
    """Return a label's AUC or log loss as a function of how often each row was drawn."""
    labels = common["rows/labels"][:, number]
    weights = common["rows/weights"] * (labels >= 0)
    if kind == "auc":
        aucs = [weighing_auc(labels, record["rows/served"][:, number]) for record in records]
        return lambda drawn: float(np.mean([auc(drawn * weights) for auc in aucs]))
    losses = np.mean([log_losses(labels, each["rows/shown"][:, number]) for each in records], 0)
    return lambda drawn: float((drawn * weights) @ losses / (drawn @ weights))
