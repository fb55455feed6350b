"""Measures a model, beside a ranking by popularity, on a part of a split."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import keras
import numpy as np

from keras_interest import losses, metrics
from keras_interest.data.batches import Batches
from keras_interest.data.parts import PART_NAMES, TRAIN
from keras_interest.data.splitting import EVALUATION_NEGATIVES, Split
from keras_interest.errors import InputError
from keras_interest.features import FIRST_ID, UNKNOWN
from keras_interest.training.progress import PredictProgress, progress_bar
from keras_interest.training.scoring import score_items

# By default, evaluation against all items scores at most this many user-item pairs.
_ALL_ITEMS_PAIRS = 20_000_000
_ALL_ITEMS_ROWS = 8
_RANKED_AT_ONCE = 200_000

# Labels `(N, C)`, the model's scores, and popularity's.
Scored = tuple[np.ndarray, np.ndarray, np.ndarray]


def evaluate(
    model: keras.Model,
    data: Split,
    part: Literal["validation", "test"] = "test",
    samples: int | None = None,
    all_items: bool = False,
    verbose: bool = False,
) -> dict[str, Any]:
    """Measure a model on the validation or the test part.

    Args:
        model: Built on `data.schema`.
        data: The split.
        part: `"validation"` or `"test"`.
        samples: Measure a seeded sample of about this many events, not all. Against all items,
            the default is as many as 20 million scores allow.
        all_items: Whether to rank against all items too.
        verbose: Whether to show progress.

    Returns:
        Plain values: each metric under its name (None where it is undefined), `protocols` with a
        sentence for each, `popularity` with the same metrics for that ranking, and `samples`.
        With `all_items`, that key holds one more such dictionary.
    """
    number = PART_NAMES.index(part)
    every_row = data.rows(number)
    if not len(every_row):
        raise InputError(f"The {part} part joined the training part in a refit. Use the test part.")
    rows = _sample(data, every_row, samples)
    batches = data.fixed_batches(number, rows)
    labels, scores, popular = _score(model, data, batches, verbose)

    if data.schema.has_labels:
        protocol = loss_protocol = "the log's own labels"
        log_loss = losses.LogLoss()(labels, scores)
        ranked, ranking_protocol = _rank_clicks(
            model, data, number, batches.rows, (labels, scores, popular), verbose
        )
    else:
        protocol = ranking_protocol = _sampled_protocol(labels)
        loss_protocol = f"{protocol}, as a softmax"
        log_loss = losses.SampledSoftmax()(labels, scores)
        ranked = _in_chunks((labels, scores, popular))

    users = np.broadcast_to(data.timeline.users_of(batches.rows)[:, None], labels.shape)
    ours, theirs = (
        {"auc": metrics.auc(labels, s), "gauc": metrics.gauc(labels, s, users)}
        for s in (scores, popular)
    )
    ours["relaimpr"] = metrics.rela_impr(ours["gauc"], theirs["gauc"])
    ours["log_loss"] = float(log_loss)
    ranking = _ranking_report(ranked, ranking_protocol)
    report = {
        "part": part,
        "samples": len(rows),
        "unknown_items": int((data.timeline.items[rows] == UNKNOWN).sum()),
        **_defined(ours),
        **ranking,
        "popularity": _defined(theirs) | ranking["popularity"],
        "protocols": {
            "auc": protocol,
            "gauc": protocol,
            "relaimpr": f"{protocol}; gAUC over popularity's",
            "log_loss": loss_protocol,
            **ranking["protocols"],
        },
    }
    if all_items:
        report["all_items"] = _against_all_items(model, data, number, samples, verbose)
    return report


def _sample(data: Split, rows: np.ndarray, size: int | None) -> np.ndarray:
    """A fixed random share of the rows, which keeps impressions whole."""
    if size is None or size >= len(rows):
        return rows
    groups, group = np.unique(data.timeline.groups[rows], return_inverse=True)
    places = np.random.default_rng(0).permutation(len(groups))
    return rows[places[group] < math.ceil(size * len(groups) / len(rows))]


def _popularity(data: Split) -> np.ndarray:
    """Each item's positive events in training."""
    timeline = data.timeline
    counts = np.bincount(
        timeline.items[timeline.labels & (timeline.parts == TRAIN)],
        minlength=data.schema.items.size,
    )
    return counts.astype(np.float32)


def _score(model: keras.Model, data: Split, batches: Batches, verbose: bool) -> Scored:
    with progress_bar("Scoring", len(batches), verbose) as show:
        scores = model.predict(batches, verbose=0, callbacks=[PredictProgress(show)])
    labels, candidates = zip(*((y, x["candidates"]) for x, y in batches), strict=True)
    popular = _popularity(data)[np.concatenate(candidates)]
    return np.concatenate(labels), np.asarray(scores, np.float32), popular


def _sampled_protocol(labels: np.ndarray) -> str:
    fewer = ", or all there are" if (labels < 0).any() else ""
    return f"each event against {EVALUATION_NEGATIVES} sampled negatives{fewer}"


def _rank_clicks(
    model: keras.Model, data: Split, part: int, rows: np.ndarray, scored: Scored, verbose: bool
) -> tuple[Iterable[Scored], str]:
    """Clicks among the items shown with them, or among sampled ones where most were shown alone."""
    _, group, sizes = np.unique(data.timeline.groups[rows], return_inverse=True, return_counts=True)
    clicked = data.timeline.labels[rows]
    if not clicked.any() or np.median(sizes[group[clicked]]) > 1:
        return _by_impression(scored, group, sizes), "within each impression that has a click"
    batches = data.fixed_batches(part, rows[clicked], EVALUATION_NEGATIVES)
    scored = _score(model, data, batches, verbose)
    return _in_chunks(scored), _sampled_protocol(scored[0])


def _by_impression(scored: Scored, group: np.ndarray, sizes: np.ndarray) -> Iterator[Scored]:
    """Rows of one candidate each, regrouped into a padded row for each impression."""
    order, starts = np.argsort(group, kind="stable"), np.cumsum(sizes) - sizes
    widths = 2 ** np.ceil(np.log2(sizes)).astype(int)
    for width in np.unique(widths):
        chosen = widths == width
        real = np.arange(width) < sizes[chosen, None]
        places = order[np.where(real, starts[chosen, None] + np.arange(width), 0)]
        labels, scores, popular = (values[places, 0] for values in scored)
        yield from _in_chunks((np.where(real, labels, -1), scores, popular))


def _in_chunks(scored: Scored) -> Iterator[Scored]:
    labels, scores, popular = scored
    step = max(1, _RANKED_AT_ONCE // labels.shape[1])
    for start in range(0, len(labels), step):
        rows = slice(start, start + step)
        yield labels[rows], scores[rows], popular[rows]


def _against_all_items(
    model: keras.Model, data: Split, part: int, samples: int | None, verbose: bool
) -> dict[str, Any]:
    timeline, sampler, popularity = data.timeline, data.sampler(part), _popularity(data)
    pool = sampler.pool
    every_row = data.rows(part)[timeline.labels[data.rows(part)]]
    rows = _sample(data, every_row, samples or max(100, _ALL_ITEMS_PAIRS // len(pool)))
    batches = Batches(timeline, data.schema, rows, sampler, 0, _ALL_ITEMS_ROWS)

    def scored(show: Any) -> Iterator[Scored]:
        for index, (inputs, _) in enumerate(batches):
            rows, targets = batches.rows_in(index), inputs["candidates"]
            scores = score_items(model, inputs, pool)
            # An item that is unknown, or excluded as seen, is never recommended: it ranks last.
            missed = targets < FIRST_ID
            if sampler.exclude_seen:
                missed |= timeline.has_seen(rows, targets)
            own = np.take_along_axis(scores, np.searchsorted(pool, targets), axis=1)
            rivals = sampler.allowed(rows, np.broadcast_to(pool, scores.shape))
            yield (
                np.hstack([np.ones_like(own), np.where(rivals, 0, -1)]),
                np.hstack([np.where(missed, np.nan, own), scores]),
                np.hstack(
                    [
                        np.where(missed, np.nan, popularity[targets]),
                        np.broadcast_to(popularity[pool], scores.shape),
                    ]
                ),
            )
            show(index + 1)

    which = "each event" if len(rows) == len(every_row) else f"{len(rows):,} sampled events"
    unseen = " but those seen" if sampler.exclude_seen else ""
    protocol = f"{which} against all {len(pool):,} items{unseen}"
    with progress_bar("Ranking all items", len(batches), verbose) as show:
        return {"samples": len(rows), **_ranking_report(scored(show), protocol)}


def _ranking_report(chunks: Iterable[Scored], protocol: str) -> dict[str, Any]:
    def meters() -> dict[str, keras.metrics.Metric]:
        kinds = {"hr": metrics.HitRate, "ndcg": metrics.NDCG, "precision": metrics.Precision}
        cut = {f"{name}@{k}": kind(k) for name, kind in kinds.items() for k in (5, 10)}
        return cut | {"mrr": metrics.MRR()}

    ours, theirs = meters(), meters()
    for labels, scores, popular in chunks:
        for name in ours:
            ours[name].update_state(labels, scores)
            theirs[name].update_state(labels, popular)
    return {
        **{name: float(meter.result()) for name, meter in ours.items()},
        "popularity": {name: float(meter.result()) for name, meter in theirs.items()},
        "protocols": dict.fromkeys(ours, protocol),
    }


def _defined(values: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: value if math.isfinite(value) else None for name, value in values.items()}
