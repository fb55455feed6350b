"""Ranking metrics of each event, and their means overall and for slices of the events."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_interest import metrics
from keras_interest.data.splitting import Split
from keras_interest.evaluation.baselines import gain, popularity_scores
from keras_interest.evaluation.protocols import Protocol, Scored
from keras_interest.evaluation.slices import slices_of
from keras_interest.schema.features import FIRST_ID

COVERED = 10
_SLICED = ("hr@10", "ndcg@10")


class Places(NamedTuple):
    """Where one ranker put each of some events.

    Attributes:
        rows: Each event's row in the timeline.
        kept: Whether it has any rival.
        ahead: How many of those outrank it.
        tied: How many items have its score, itself included.
        found: Whether it is ranked at all.
        first: The items that any of the rankings begins with.
    """

    rows: np.ndarray
    kept: np.ndarray
    ahead: np.ndarray
    tied: np.ndarray
    found: np.ndarray
    first: np.ndarray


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
        """Add the metrics of those scored slates that hold both a positive and a negative."""
        positive = slates.labels > 0
        kept = positive.any(axis=1) & (slates.labels == 0).any(axis=1)
        self._keep(slates.rows[kept, positive[kept].argmax(axis=1)], self._by_row(slates), kept)

    def place(self, places: Places) -> None:
        """Add events whose ranks are known, and what their rankings recommend."""
        values = self._by_span(places.ahead, places.tied, places.found)
        self._keep(places.rows[places.kept], values, places.kept)
        self.recommended.update(places.first.tolist())

    def _keep(self, rows: np.ndarray, values: dict[str, np.ndarray], kept: np.ndarray) -> None:
        self._columns["row"].append(rows)
        for name, column in values.items():
            self._columns[name].append(column[kept].astype(np.float32))

    def cover(self, slates: Scored) -> None:
        """Add the first items of one chunk's rankings to `recommended`."""
        positive = slates.labels > 0
        shown = (slates.labels >= 0) & ~np.isnan(slates.scores)
        # A positive loses its ties, or every item that is ever one would seem to be covered.
        order = np.where(shown, -slates.scores, np.inf)
        order[positive] = np.nextafter(order[positive], np.inf)
        first = np.argpartition(order, min(COVERED, order.shape[1]) - 1)[:, :COVERED]
        items = np.take_along_axis(np.where(shown, slates.items, 0), first, axis=1)
        self.recommended.update(items[items >= FIRST_ID].tolist())

    def _by_row(self, slates: Scored) -> dict[str, np.ndarray]:
        labels, scores = slates.labels, slates.scores
        if (labels > 0).sum(axis=1).max(initial=0) > 1:
            by_row = {name: metric.by_row(labels, scores) for name, metric in self._metrics.items()}
            return {name: keras.ops.convert_to_numpy(values) for name, values in by_row.items()}
        own = np.take_along_axis(scores, labels.argmax(axis=1)[:, None], axis=1)
        ahead = ((labels == 0) & ~(scores <= own)).sum(axis=1)
        tied = 1 + ((labels == 0) & (scores == own)).sum(axis=1)
        return self._by_span(ahead, tied, ~np.isnan(own[:, 0]))

    def _by_span(
        self, ahead: np.ndarray, tied: np.ndarray, found: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Compute every metric from each event's span of tied ranks, which needs no sort."""
        # Rounded up, so that the sums are seldom computed anew.
        ranks = 2 ** int((ahead + tied).max(initial=1)).bit_length()
        totals = {name: self._totals(name, ranks) for name in self._metrics}
        return {name: found * (t[ahead + tied] - t[ahead]) / tied for name, t in totals.items()}

    def _totals(self, name: str, ranks: int) -> np.ndarray:
        """Return, at index `r`, a metric's sum over the first `r` ranks."""
        if len(self._sums.get(name, ())) <= ranks + 1:
            values = self._metrics[name].by_rank(np.arange(1, ranks + 2))
            self._sums[name] = np.r_[0, np.cumsum(keras.ops.convert_to_numpy(values), dtype=float)]
        return self._sums[name]

    def column(self, name: str) -> np.ndarray:
        """Return each slate's value of a metric; or for `"row"`, its first positive's row."""
        return np.concatenate(self._columns[name] or [np.zeros(0, int)])

    def means(
        self, names: Iterable[str] | None = None, chosen: np.ndarray | slice = slice(None)
    ) -> dict[str, float | None]:
        """Return each metric's mean over the chosen slates, or None if there are none."""
        columns = {name: self.column(name)[chosen] for name in names or self._metrics}
        return {n: float(v.mean(dtype=np.float64)) if len(v) else None for n, v in columns.items()}


class Rankings(NamedTuple):
    """What the model, a ranking by popularity, and a random one did under one protocol.

    Attributes:
        items: How many could be recommended.
        stages: What the `bare` model, its `ranker` and the retriever's `shortlist` each did alone.
        baselines: What the counting baselines did. Each ranks only its first ten items.
    """

    ours: Ranked
    popularity: Ranked
    chance: Ranked
    description: str
    items: int
    stages: dict[str, Ranked]
    baselines: dict[str, Ranked]


def rank(protocol: Protocol, data: Split) -> Rankings:
    """Rank the protocol's slates by their scores, by popularity and by chance."""
    popularity, ours, theirs, chance = popularity_scores(data), Ranked(), Ranked(), Ranked()
    for slates in protocol.chunks:
        by_count = popularity[slates.items]
        for ranked, scores in ((ours, slates.scores), (theirs, by_count)):
            ranked.add(slates._replace(scores=scores))
            ranked.cover(slates._replace(scores=scores))
        chance.add(slates._replace(scores=0 * by_count))
    return Rankings(ours, theirs, chance, protocol.description, protocol.items, {}, {})


def ranking_report(rankings: Rankings, data: Split, by: str | None = None) -> dict[str, Any]:
    """Report ranking metrics, coverage and slices under one protocol, beside the baselines."""
    ours, theirs, chance, description, catalogue, stages, baselines = rankings
    baselines = baselines | {"popularity": theirs}
    coverage, rivals = f"coverage@{COVERED}", stages | baselines | {"chance": chance}
    users = data.timeline.users_of(ours.column("row"))

    def covered(ranked: Ranked) -> dict[str, float | None]:
        return {} if ranked is chance else {coverage: len(ranked.recommended) / catalogue or None}

    return {
        "samples": len(ours.column("row")),
        **ours.means(),
        **covered(ours),
        **{
            name: each.means()
            | covered(each)
            | ({"mrr": None} if name in rankings.baselines else {})
            for name, each in rivals.items()
        },
        "gains": {
            name: gain(ours.column("ndcg@10"), each.column("ndcg@10"), users)
            for name, each in baselines.items()
            if len(users)
        },
        "protocols": dict.fromkeys(ours.means(), description)
        | {coverage: f"share of the {catalogue:,} items in any of those rankings' first ten"},
        "slices": {
            name: {
                "definition": definition,
                "samples": int(chosen.sum()),
                **ours.means(_SLICED, chosen),
                **{rival: each.means(_SLICED, chosen) for rival, each in rivals.items()},
            }
            for name, (definition, chosen) in slices_of(data, ours.column("row"), by).items()
        },
    }
