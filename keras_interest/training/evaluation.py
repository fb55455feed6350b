"""Measures a model, beside a ranking by popularity, on a part of a split."""

import math
from typing import Any, Literal

import keras
import numpy as np

from keras_interest import losses, metrics
from keras_interest.data.parts import PART_NAMES
from keras_interest.data.splitting import Split
from keras_interest.errors import InputError
from keras_interest.features import UNKNOWN
from keras_interest.models.freezing import with_cached_text
from keras_interest.training import protocols
from keras_interest.training.pairing import require_same_encoding
from keras_interest.training.ranking import new_items_report, rank, ranking_report
from keras_interest.training.run import Run
from keras_interest.training.shortlist import SHORTLIST, Shortlist

Part = Literal["validation", "test"]


def evaluate(
    model: keras.Model,
    data: Split,
    part: Part = "test",
    *,
    samples: int | None = None,
    all_items: bool = False,
    verbose: bool = False,
    retriever: Run | None = None,
    shortlist: int = SHORTLIST,
) -> dict[str, Any]:
    """Measure a model on the validation or the test part.

    Args:
        model: Built on `data.schema`.
        data: The split.
        part: `"validation"` or `"test"`.
        samples: Measure a seeded sample of about this many events, not all. Against all items,
            the default is as many as 20 million scores allow, or 500 million by a `DotHead`.
        all_items: Whether to rank against all items too.
        verbose: Whether to show progress.
        retriever: A run with towers, on the same events. The same events are then ranked against
            all items twice: by the model alone, and by the model on that run's shortlist.
        shortlist: How many items that has.

    Returns:
        Plain values: each metric under its name (None where it is undefined), `protocols` with a
        sentence for each, `popularity` with the same metrics for that ranking, `samples`, and
        `slices` for `head` and `tail` items and `short` and `long` histories. With `all_items`,
        that key holds one more such dictionary, as `retrieved` does with a retriever. Where the
        split has `new_items`, that key holds their ranking metrics, beside those of `chance`.
    """
    require_same_encoding(model, data)
    model, first_stage = (
        with_cached_text(model),
        retriever and Shortlist(retriever, data, shortlist),
    )
    number, scored = _score_part(model, data, part, samples, verbose)
    usual = protocols.usual_protocol(model, data, number, scored, verbose)
    if data.schema.has_labels:
        protocol = loss_protocol = "the log's own labels"
        log_loss = losses.LogLoss()(scored.labels, scored.scores)
    else:
        protocol, loss_protocol = usual.description, f"{usual.description}, as a softmax"
        log_loss = losses.SampledSoftmax()(scored.labels, scored.scores)

    rows = scored.rows[:, 0]
    users = np.broadcast_to(data.timeline.users_of(rows)[:, None], scored.labels.shape)
    ours, theirs = (
        {"auc": metrics.auc(scored.labels, s), "gauc": metrics.gauc(scored.labels, s, users)}
        for s in (scored.scores, protocols.popularity_scores(data)[scored.items])
    )
    ours["relaimpr"] = metrics.rela_impr(ours["gauc"], theirs["gauc"])
    ours["log_loss"] = float(log_loss)
    ranking = ranking_report(usual, data, number)
    report = {
        "part": part,
        **_defined(ours),
        **ranking,
        "samples": len(rows),
        "unknown_items": int((data.timeline.items[rows] == UNKNOWN).sum()),
        "popularity": _defined(theirs) | ranking["popularity"],
        "protocols": {
            "auc": protocol,
            "gauc": protocol,
            "relaimpr": f"{protocol}; gAUC over popularity's",
            "log_loss": loss_protocol,
            **ranking["protocols"],
        },
    }
    if data.new_items:
        among_new, count = protocols.new_items_protocol(model, data, number, samples, verbose)
        report["new_items"] = new_items_report(among_new, count)
    if all_items or first_stage:
        against_all = protocols.all_items_protocol(model, data, number, samples, verbose)
        report["all_items"] = ranking_report(against_all, data, number)
    if first_stage:
        in_two = protocols.all_items_protocol(model, data, number, samples, verbose, first_stage)
        report["retrieved"] = ranking_report(in_two, data, number)
    return report


def event_results(
    model: keras.Model, data: Split, part: Part = "test", *, verbose: bool = False
) -> dict[str, Any]:
    """Each event's ranking metrics, whose means `evaluate` reports, and its `user`'s number.

    Events are in the log's order, so the results of two runs on one log pair up for
    `keras_interest.metrics.paired_bootstrap`. `popularity` holds that ranking's metrics.
    """
    require_same_encoding(model, data)
    model = with_cached_text(model)
    number, scored = _score_part(model, data, part, None, verbose)
    both = rank(protocols.usual_protocol(model, data, number, scored, verbose), data)
    rows = both[0].column("row")
    order = np.argsort(rows)
    ours, theirs = ({name: r.column(name)[order] for name in r.means()} for r in both)
    return {"user": data.timeline.users_of(rows[order]), **ours, "popularity": theirs}


def _score_part(
    model: keras.Model, data: Split, part: Part, samples: int | None, verbose: bool
) -> tuple[int, protocols.Scored]:
    number = PART_NAMES.index(part)
    if not len(data.rows(number)):
        raise InputError(f"The {part} part joined the training part in a refit. Use the test part.")
    batches = data.fixed_batches(number, protocols.sample(data, data.rows(number), samples))
    return number, protocols.score(model, batches, verbose)


def _defined(values: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: value if math.isfinite(value) else None for name, value in values.items()}
