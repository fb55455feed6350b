"""Measures a model on the validation or the test split, beside popularity and chance."""

import math
from typing import Any, Literal

import keras
import numpy as np

from keras_interest import losses, metrics
from keras_interest.data.partitioning import PART_NAMES
from keras_interest.data.splitting import Split
from keras_interest.errors import InputError
from keras_interest.models.transforms.freezing import with_cached_text
from keras_interest.progress import shows_progress
from keras_interest.schema.features import UNKNOWN
from keras_interest.training.evaluation import protocols
from keras_interest.training.evaluation.baselines import (
    constant_logit,
    gain_over,
    popularity_scores,
)
from keras_interest.training.evaluation.ranking import new_items_report, rank, ranking_report
from keras_interest.training.inference.shortlist import SHORTLIST, Shortlist
from keras_interest.training.pairing import measurable
from keras_interest.training.runs.run import Run

Part = Literal["validation", "test"]


@shows_progress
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
    """Measure a model on the validation or the test split.

    Args:
        model: Built on `data.schema`. For a run's `model` on its `data`, its `measured_model` is
            what is measured.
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
        sentence for each, `popularity` and `chance` with the same metrics for those rankings,
        `samples`, the counts and shares of those with unknown items and users, and `slices` for
        `head` and `tail` items, `short` and `long` histories, `new_users` and `new_items`. With
        `all_items`, that key holds one more such dictionary, as `retrieved` does with a retriever.
        With the setting `new_items`, that key holds the cold-start metrics, beside `chance`.

    Raises:
        InputError: When the model was built on another schema, or no event has a negative.
    """
    model = with_cached_text(measurable(model, data))
    first_stage = retriever and Shortlist(retriever, data, shortlist)
    number, scored = _score_part(model, data, part, samples)
    usual = protocols.usual_protocol(model, data, number, scored)
    if data.schema.task.implicit:
        protocol, loss_protocol = usual.description, f"{usual.description}, as a softmax"
        loss: keras.losses.Loss = losses.SampledSoftmax()
    else:
        protocol = loss_protocol = "the log's own labels"
        loss = losses.LogLoss()
    constant_loss = loss(scored.labels, np.full_like(scored.labels, constant_logit(data)))

    rows = scored.rows[:, 0]
    users = np.broadcast_to(data.timeline.users_of(rows)[:, None], scored.labels.shape)
    ours, theirs = (
        {"auc": metrics.auc(scored.labels, s), "gauc": metrics.gauc(scored.labels, s, users)}
        for s in (scored.scores, popularity_scores(data)[scored.items])
    )
    ours["relaimpr"] = gain_over(ours["gauc"], theirs["gauc"], int((scored.labels > 0).sum()))
    ours["log_loss"] = float(loss(scored.labels, scored.scores))
    ranking = ranking_report(usual, data)
    report = {
        "part": part,
        **_defined(ours),
        **ranking,
        "samples": len(rows),
        **_unknown(data, rows),
        "popularity": _defined(theirs) | ranking["popularity"],
        "chance": {"auc": 0.5, "gauc": 0.5, "log_loss": float(constant_loss)} | ranking["chance"],
        "protocols": {
            "auc": protocol,
            "gauc": protocol,
            "relaimpr": f"{protocol}; gAUC over popularity's",
            "log_loss": loss_protocol,
            **ranking["protocols"],
        },
    }
    if data.settings.new_items:
        among_new = protocols.new_items_protocol(model, data, number, samples)
        report["new_items"] = new_items_report(among_new, data)
    if all_items or first_stage:
        against_all = protocols.all_items_protocol(model, data, number, samples)
        report["all_items"] = ranking_report(against_all, data)
    if first_stage:
        in_two = protocols.all_items_protocol(model, data, number, samples, first_stage)
        report["retrieved"] = ranking_report(in_two, data)
    return report


@shows_progress
def event_results(
    model: keras.Model, data: Split, part: Part = "test", *, verbose: bool = False
) -> dict[str, Any]:
    """Each event's ranking metrics, whose means `evaluate` reports, and its `user`'s number.

    Events are in the log's order, so the results of two runs on one log pair up for
    `keras_interest.metrics.paired_bootstrap`. `popularity` holds that ranking's metrics.
    """
    model = with_cached_text(measurable(model, data))
    number, scored = _score_part(model, data, part, None)
    both = rank(protocols.usual_protocol(model, data, number, scored), data)[:2]
    rows = both[0].column("row")
    order = np.argsort(rows)
    ours, theirs = ({name: r.column(name)[order] for name in r.means()} for r in both)
    return {"user": data.timeline.users_of(rows[order]), **ours, "popularity": theirs}


def _score_part(
    model: keras.Model, data: Split, part: Part, samples: int | None
) -> tuple[int, protocols.Scored]:
    number = PART_NAMES.index(part)
    if not len(data.rows(number)):
        raise InputError(
            f"There is no {part} split, as after a refit or in a continued run. Use the test split."
        )
    data.check_rankable(number)
    batches = data.fixed_batches(number, protocols.sample(data, data.rows(number), samples))
    scored = protocols.score(model, batches)
    return number, scored.at((scored.labels == 0).any(axis=1) | (batches.negatives == 0))


def _unknown(data: Split, rows: np.ndarray) -> dict[str, float]:
    """The samples of items that aren't in the catalogue, and of users without training events."""
    users = ~data.trained_users[data.timeline.users_of(rows)]
    flags = {"item": data.timeline.items[rows] == UNKNOWN, "user": users}
    counts = {f"unknown_{kind}s": int(each.sum()) for kind, each in flags.items()}
    return counts | {f"unknown_{kind}_share": float(each.mean()) for kind, each in flags.items()}


def _defined(values: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: value if math.isfinite(value) else None for name, value in values.items()}
