"""Ranking metrics of each event, and their means overall and for slices of the events."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from keras_interest import metrics
from keras_interest.data.splitting import Split
from keras_interest.schema.features import FIRST_ID, PADDING
from keras_interest.training.evaluation.baselines import popularity_scores
from keras_interest.training.evaluation.protocols import Protocol, Scored
from keras_interest.training.evaluation.slices import slices_of

_COVERED = 10
_SLICED = ("hr@10", "ndcg@10")


class Ranked:
    """What one ranker did with each slate that has a positive and a negative."""

    def __init__(self) -> None:
        kinds = {"hr": metrics.HitRate, "ndcg": metrics.NDCG, "precision": metrics.Precision}
        cut = {f"{name}@{k}": kind(k) for name, kind in kinds.items() for k in (5, 10)}
        self._metrics = cut | {"mrr": metrics.MRR()}
        self._columns: dict[str, list[np.ndarray]] = {"row": []} | {n: [] for n in self._metrics}
        self._sums: dict[str, np.ndarray] = {}
        self.recommended: set[int] = set()

    def add(self, slates: Scored) -> None:
        """Rank one chunk."""
        positive = slates.labels > 0
        kept = positive.any(axis=1) & (slates.labels == 0).any(axis=1)
        self._columns["row"].append(slates.rows[kept, positive[kept].argmax(axis=1)])
        for name, values in self._by_row(slates).items():
            self._columns[name].append(values[kept].astype(np.float32))

    def cover(self, slates: Scored) -> None:
        """Add the first items of one chunk's rankings to `recommended`."""
        positive = slates.labels > 0
        shown = (slates.labels >= 0) & ~np.isnan(slates.scores)
        # A positive loses its ties, or every item that is ever one would seem to be covered.
        order = np.where(shown, -slates.scores, np.inf)
        order[positive] = np.nextafter(order[positive], np.inf)
        first = np.argpartition(order, min(_COVERED, order.shape[1]) - 1)[:, :_COVERED]
        items = np.take_along_axis(np.where(shown, slates.items, 0), first, axis=1)
        self.recommended.update(items[items >= FIRST_ID].tolist())

    def _by_row(self, slates: Scored) -> dict[str, np.ndarray]:
        labels, scores = slates.labels, slates.scores
        if (labels > 0).sum(axis=1).max(initial=0) > 1:
            by_row = {name: metric.by_row(labels, scores) for name, metric in self._metrics.items()}
            return {name: keras.ops.convert_to_numpy(values) for name, values in by_row.items()}
        # A span of ranks gives every metric, and needs no sort of what may be the whole catalogue.
        own = np.take_along_axis(scores, labels.argmax(axis=1)[:, None], axis=1)
        ahead = ((labels == 0) & ~(scores <= own)).sum(axis=1)
        tied = 1 + ((labels == 0) & (scores == own)).sum(axis=1)
        totals = {name: self._totals(name, labels.shape[1]) for name in self._metrics}
        found = ~np.isnan(own[:, 0])
        return {name: found * (t[ahead + tied] - t[ahead]) / tied for name, t in totals.items()}

    def _totals(self, name: str, ranks: int) -> np.ndarray:
        """At `r`, a metric's sum over the first `r` ranks."""
        if len(self._sums.get(name, ())) <= ranks + 1:
            values = self._metrics[name].by_rank(np.arange(1, ranks + 2))
            self._sums[name] = np.r_[0, np.cumsum(keras.ops.convert_to_numpy(values), dtype=float)]
        return self._sums[name]

    def column(self, name: str) -> np.ndarray:
        """Each slate's value of a metric; or for `"row"`, its first positive's in the timeline."""
        return np.concatenate(self._columns[name] or [np.zeros(0, int)])

    def means(
        self, names: Iterable[str] | None = None, chosen: np.ndarray | slice = slice(None)
    ) -> dict[str, float | None]:
        """Metrics over the chosen slates; None where there are none."""
        columns = {name: self.column(name)[chosen] for name in names or self._metrics}
        return {n: float(v.mean(dtype=np.float64)) if len(v) else None for n, v in columns.items()}


def rank(protocol: Protocol, data: Split) -> tuple[Ranked, Ranked, Ranked]:
    """What the model, a ranking by popularity, and a random one do with the protocol's slates."""
    popularity, ours, theirs, chance = popularity_scores(data), Ranked(), Ranked(), Ranked()
    for slates in protocol.chunks:
        # Padding stands for an event's item that no ranking of the catalogue has.
        by_count = np.where(slates.items == PADDING, np.nan, popularity[slates.items])
        for ranked, scores in ((ours, slates.scores), (theirs, by_count)):
            ranked.add(slates._replace(scores=scores))
            ranked.cover(slates._replace(scores=scores))
        chance.add(slates._replace(scores=0 * by_count))
    return ours, theirs, chance


def ranking_report(protocol: Protocol, data: Split, by: str | None = None) -> dict[str, Any]:
    """Ranking metrics, coverage and slices under one protocol, beside popularity and chance."""
    ours, theirs, chance = rank(protocol, data)
    catalogue, coverage = protocol.items, f"coverage@{_COVERED}"
    covered = [len(each.recommended) / catalogue or None for each in (ours, theirs)]
    return {
        "samples": len(ours.column("row")),
        **ours.means(),
        coverage: covered[0],
        "popularity": theirs.means() | {coverage: covered[1]},
        "chance": chance.means(),
        "protocols": dict.fromkeys(ours.means(), protocol.description)
        | {coverage: f"share of the {catalogue:,} items in any of those rankings' first ten"},
        "slices": {
            name: {
                "definition": definition,
                "samples": int(chosen.sum()),
                **ours.means(_SLICED, chosen),
                "popularity": theirs.means(_SLICED, chosen),
                "chance": chance.means(_SLICED, chosen),
            }
            for name, (definition, chosen) in slices_of(data, ours.column("row"), by).items()
        },
    }


def new_items_report(protocol: Protocol, data: Split) -> dict[str, Any]:
    """The model's ranking metrics among cold-start items, beside a random order's."""
    ours, _, chance = rank(protocol, data)
    return {
        "samples": len(ours.column("row")),
        "items": protocol.items,
        **ours.means(),
        "chance": chance.means(),
        "protocols": dict.fromkeys(ours.means(), protocol.description),
    }
