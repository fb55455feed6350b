"""Decides whether a run may go live: it must beat a baseline, and not lose to the live run."""

import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_interest.data.partitioning import TEST
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.splitting import Split
from keras_interest.data.timeline_recoding import recoded
from keras_interest.errors import InputError, PromotionError
from keras_interest.evaluation import catalogue, ctr
from keras_interest.evaluation.backtesting import Backtest, backtest
from keras_interest.evaluation.judging import LEAST_SHARE
from keras_interest.evaluation.report import evaluate
from keras_interest.metrics import paired_bootstrap
from keras_interest.models import schema_of
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.progress import get_logger
from keras_interest.recommending.searching import has_quick_search
from keras_interest.runs.run import Run

_logger = get_logger(__name__)

# Predicted over observed positives may be off by this factor, or by this many standard errors.
_MISCALIBRATION, _STANDARD_ERRORS = 1.2, 3
_FEWEST = 20


def check_run(
    run: Run, live: Run | None, later: Source | None, settings: Mapping[str, Any] | None
) -> None:
    """Raise `PromotionError` unless the run passes on the `later` events, or on its test split."""
    if later is None and run.info.get("kept_metrics"):
        raise PromotionError(
            f"{run.folder} has learned late labels alone, so it has no metrics of its own. Give "
            "later events to measure it on."
        )
    if later is None:
        _check_report(run, run.metrics["test"], "its test split")
        return
    events = backtest(run, later, settings)
    if (positives := events.timeline.labels[events.data.rows(TEST)].sum()) < _FEWEST:
        raise PromotionError(
            f"The later events have {positives} positives, which is too few to judge {run.folder} "
            f"by. Give {_FEWEST} or more."
        )
    report = evaluate(events.model, events.data, all_items=events.schema.task.implicit)
    _check_report(run, report, f"{report['samples']:,} later events")
    if live:
        # They must be new to it too.
        _compare(run, live, backtest(live, later, settings).model, events)


def _check_report(run: Run, report: Mapping[str, Any], events: str) -> None:
    def judge(passed: bool, fault: str, finding: str) -> None:
        if not passed:
            raise PromotionError(f"{run.folder} {fault}. On {events}, {finding}.")
        _logger.info(f"On {events}, {finding}.")

    if "labels" not in report:
        ranking = report.get("all_items", report)
        ours, theirs = (each["ndcg@10"] or 0 for each in (ranking, ranking["popularity"]))
        finding = f"its NDCG@10 is {ours:.4f}, and popularity's {theirs:.4f}"
        judge(ours > theirs, "doesn't beat popularity", finding)
    for number, (name, label) in enumerate(report.get("labels", {}).items()):
        constant, positives = label.get("chance"), label["positives"]
        ratio = label["predicted_over_observed"] or math.inf
        # Where even the constant rate is far too high, a later label's positives haven't arrived.
        expected = constant and (constant["predicted_over_observed"] or math.inf)
        if number and (not constant or expected > 1 / LEAST_SHARE):
            continue
        noise = _STANDARD_ERRORS / math.sqrt(max(positives, 1))
        calibrated = abs(math.log(ratio)) <= max(math.log(_MISCALIBRATION), noise)
        finding = f"it predicts {ratio:.2f} times the {positives:,} positives of {name}"
        judge(calibrated, "isn't calibrated", finding)
        if not number:
            ours, theirs = label["log_loss"], constant["log_loss"]
            finding = f"its log loss is {ours:.4f}, and that of a constant rate {theirs:.4f}"
            judge(ours < theirs, "doesn't beat a constant rate", finding)


def _compare(run: Run, live: Run, rival: keras.Model, events: Backtest) -> None:
    """Both models get the run's events, so that neither has a day more in its histories."""
    ours, schema = events.data, schema_of(rival)
    try:
        theirs = Split(schema, recoded(events.timeline, events.schema, schema), ours.settings)
    except InputError as error:
        raise PromotionError(
            f"{run.folder} can't be compared with the live run, {live.folder}: {error}. Promote "
            "it without later events."
        ) from error
    pairs = [(events.model, ours), (rival, theirs)]
    samples = min(catalogue.default_samples(data, has_quick_search(m)) for m, data in pairs)
    (rows, first), (others, second) = (_by_row(*pair, samples) for pair in pairs)
    rows, in_first, in_second = np.intersect1d(rows, others, return_indices=True)
    first, second = first[in_first], second[in_second]
    change = paired_bootstrap(first, second, ours.timeline.users_of(rows))
    implicit = schema.task.implicit
    finding = (
        f"{'NDCG@10' if implicit else 'log loss'} is {first.mean():.4f}, and that of the live run, "
        f"{live.folder.name}, {second.mean():.4f}. The difference is {change.mean:+.4f}, with a 95%"
        f" interval from {change.low:+.4f} to {change.high:+.4f}."
    )
    if change.high < 0 if implicit else change.low > 0:
        raise PromotionError(f"{run.folder} is worse than the live run. Its {finding}")
    _logger.info(f"Its {finding}")


def _by_row(model: keras.Model, data: Split, samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Return test rows, and each one's NDCG@10 against all items or its weighted log loss."""
    model = with_cached_items(model)
    if data.schema.task.implicit:
        ranked = catalogue.against_all_items(model, data, TEST, samples).ours
        return ranked.column("row"), ranked.column("ndcg@10")
    found = ctr.predictions(model, data, TEST, None)
    found = found.at(found.labels[:, 0] >= 0)
    losses = ctr.log_losses(found.labels[:, 0], found.shown[:, 0])
    return found.rows, losses * found.weights / found.weights.mean()
