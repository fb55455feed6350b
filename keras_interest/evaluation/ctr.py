"""Measures a CTR model on the log's own labels, beside the constant rate and earlier rates."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from scipy.special import expit

from keras_interest import metrics
from keras_interest.data import blocks
from keras_interest.data.clocks import DAY
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import POSITIONS, WEIGHTS, moment_keys
from keras_interest.evaluation import protocols
from keras_interest.evaluation.baselines import gain, gain_over, popularity_scores, rate_logits
from keras_interest.evaluation.ranking import rank, ranking_report
from keras_interest.evaluation.replay import Replay
from keras_interest.evaluation.slices import slices_of
from keras_interest.models.composed.mixing import Features, Mixing, mixing_of
from keras_interest.models.parts.calibration import Calibration, unconditional
from keras_interest.models.parts.inspecting import layers_of
from keras_interest.recommending.scoring import networks_of
from keras_interest.schema.tasks import Task

RATES = ("chance", "item_rate", "user_rate")
_REPLAYED_AT_ONCE, _FROZEN_ROWS = 2048, 200_000


class Predictions(NamedTuple):
    """A model's logits for some rows of a timeline, with all that they are measured by.

    Attributes:
        rows: `(N,)`.
        users: `(N,)`.
        weights: `(N,)`.
        labels: `(N, K)`, and −1 where one is missing.
        served: `(N, K)`: the logits in the first slot, as a request gets them.
        shown: `(N, K)`: those in the slot that each row was shown in.
    """

    rows: np.ndarray
    users: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    served: np.ndarray
    shown: np.ndarray

    def at(self, chosen: np.ndarray) -> "Predictions":
        """Return the predictions of the rows that `chosen` selects, by mask or by index."""
        return Predictions(*(values[chosen] for values in self))

    def of(self, logits: np.ndarray) -> "Predictions":
        """Take the logits of another predictor, which knows no slots."""
        return self._replace(served=logits, shown=logits)


def usable_labels(labels: np.ndarray, number: int, task: Task) -> np.ndarray:
    """Return whether each row of `(N, K)` has this task's label, and a positive that it needs."""
    return (labels[:, number] >= 0) & (labels[:, 0] > 0 if task.given else True)


def predictions(model: keras.Model, data: Split, part: int, samples: int | None) -> Predictions:
    """Score a part of the split, or a sample of it. A conditional label's logit stays so."""
    return by_stage(model, data, part, protocols.sample(data, data.rows(part), samples))["ours"]


def by_stage(
    model: keras.Model, data: Split, part: int, rows: np.ndarray
) -> dict[str, Predictions]:
    """Score these sorted rows as `ours`, and for a model with signals as the `bare` one too."""
    bare, logits = of_networks(model, data, part, rows)
    if (mixing := mixing_of(model)) is None:
        return {"ours": bare}
    served = np.zeros_like(bare.served)
    for places, features in replayed_features(mixing, data, part, rows):
        mixed = mixing.mixed([x[places] for x in logits], features)
        served[places] = keras.ops.convert_to_numpy(mixed).reshape(len(places), -1)
    ours = bare._replace(served=served, shown=served + bare.shown - bare.served)
    return {"ours": ours, "bare": bare}


def of_networks(
    model: keras.Model, data: Split, part: int, rows: np.ndarray
) -> tuple[Predictions, list[np.ndarray]]:
    """Return the bare model's predictions, and each output of `networks_of`, for sorted rows."""
    timeline, batches = data.timeline, data.fixed_batches(part, rows)
    order = np.argsort(batches.rows)
    logits = [x[order] for x in protocols.logits_of(networks_of(model), batches)]
    served = shown = logits[0].reshape(len(rows), -1)
    # An ensemble has one for each member.
    layers = [layer for layer in layers_of(model, Calibration) if layer.slots]
    if layers and POSITIONS in timeline.features:
        terms = [layer.position_terms(np.arange(layer.slots + 1)) for layer in layers]
        by_slot = np.mean(list(map(keras.ops.convert_to_numpy, terms)), axis=0)
        shown = served + by_slot[timeline.features[POSITIONS][rows]]
    facts = timeline.users_of(rows), timeline.weights(rows), timeline.outcomes(rows)
    return Predictions(rows, *facts, served, shown), logits


def replayed_features(
    mixing: Mixing, data: Split, part: int, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, Features]]:
    """Yield some places among the sorted rows, and the signals' features of their own items."""
    replay = Replay(mixing.signals, data, part)
    return replay.features_in_groups(rows, replay.timeline.items[rows, None], _REPLAYED_AT_ONCE)


def frozen_gauc(model: keras.Model, data: Split, part: int, rows: np.ndarray) -> dict[str, Any]:
    """Return the gAUC within each user's day, with all that is known as of the day's first row.

    A live history grows with each label, so it moves a user's later scores for reasons that no
    slate sees. The result has an entry for `ours`, any `bare` model, and each of the `RATES`.
    """
    timeline = data.timeline
    rows = rows[timeline.users_of(rows) % (1 + len(rows) // _FROZEN_ROWS) == 0]
    days = moment_keys(timeline.users_of(rows), timeline.seconds[rows] // DAY)
    _, firsts, groups = np.unique(days, return_index=True, return_inverse=True)
    cutoffs = blocks.apply(np.copy, timeline.cutoffs)
    cutoffs[rows] = np.minimum(cutoffs[rows], cutoffs[rows[firsts]][groups])
    frozen = Split(data.schema, timeline.changed(cutoffs=cutoffs), data.settings)
    logits = {name: found.served for name, found in by_stage(model, frozen, part, rows).items()}
    labels, logits = timeline.outcomes(rows)[:, 0], logits | rate_logits(frozen, rows)
    return defined({name: metrics.gauc(labels, x[:, 0], groups) for name, x in logits.items()})


def of_labels(model: keras.Model, found: Predictions) -> Predictions:
    """Replace each conditional logit, as ESMM has them, with the label's own."""
    tasks = _tasks(model)
    served, shown = (
        keras.ops.convert_to_numpy(unconditional(tasks, x)) for x in (found.served, found.shown)
    )
    return found._replace(served=served, shown=shown)


def _tasks(model: keras.Model) -> Any:
    return next((c.tasks for c in layers_of(model, Calibration)), ())


def log_losses(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return each row's log loss."""
    return np.logaddexp(0, logits, dtype=np.float64) - (labels > 0) * logits


def ctr_report(
    model: keras.Model, data: Split, part: int, stages: dict[str, Predictions], by: str | None
) -> dict[str, Any]:
    """Report the main label's metrics, with each label's under `labels`."""
    raw = stages["ours"]
    ours, rows = of_labels(model, raw), raw.rows
    rates = {name: ours.of(logits) for name, logits in rate_logits(data, rows).items()}
    rivals = rates | {n: of_labels(model, found) for n, found in stages.items() if n != "ours"}
    labels = {t.name: _of_label(ours, rivals, k) for k, t in enumerate(data.schema.tasks)}
    clicked = raw.labels[:, 0] > 0
    for number, task in ((k, task) for k, task in enumerate(_tasks(model)) if task.given):
        labels[task.conditional_name] = _of_label(raw.at(clicked), {}, number)
        strays = (raw.labels[:, 0] == 0) & (raw.labels[:, number] > 0)
        labels[task.name]["positives_without_main"] = int(strays.sum())

    def slates(found: Predictions) -> protocols.Protocol:
        return protocols.slate_protocol(data, part, rows, found.served[:, 0])

    ranking = ranking_report(rank(slates(ours), data), data, by)
    main = _measured(ours, 0)
    by_count = _measured(ours.of(popularity_scores(data)[data.timeline.items[rows], None]), 0)
    gauc, theirs = (math.nan if each["gauc"] is None else each["gauc"] for each in (main, by_count))
    protocol = "the log's own labels" + ", weighted" * (WEIGHTS in data.timeline.features)
    in_slots = protocol + ", each in the slot that it was shown in" * bool(data.schema.positions)
    for name, (definition, chosen) in slices_of(data, rows, by).items():
        own = ranking["slices"][name]
        own |= _of_label(ours.at(chosen), {n: r.at(chosen) for n, r in rivals.items()}, 0, own)
        own["definition"] = definition
        del own["reliability"]
    return {
        **ranking,
        **main,
        **defined({"relaimpr": gain_over(gauc, theirs, int(clicked.sum()))}),
        "popularity": {name: by_count[name] for name in ("auc", "gauc")} | ranking["popularity"],
        **{n: _measured(r, 0) | rank(slates(r), data).ours.means() for n, r in rivals.items()},
        "protocols": {
            "auc": protocol,
            "gauc": "the log's own labels",
            "relaimpr": "the log's own labels; gAUC over popularity's",
            **dict.fromkeys(["log_loss", "predicted_over_observed", "calibration_error"], in_slots),
            **ranking["protocols"],
        },
        "labels": labels,
        "gains": _gains(ours, rates),
    }


def _gains(ours: Predictions, rivals: dict[str, Predictions]) -> dict[str, dict[str, float]]:
    """Return by how much the main label's log loss is below each rival's."""
    known = ours.labels[:, 0] >= 0
    if not (weights := ours.weights[known]).any():
        return {}

    def losses(found: Predictions) -> np.ndarray:
        return log_losses(found.labels[known, 0], found.shown[known, 0]) * weights / weights.mean()

    return {n: gain(losses(rival), losses(ours), ours.users[known]) for n, rival in rivals.items()}


def _of_label(
    ours: Predictions, rivals: dict[str, Predictions], number: int, earlier: Any = None
) -> dict[str, Any]:
    labels = ours.labels[:, number]
    bins = _reliability(ours, number)._asdict()
    return {
        "samples": int(np.sum(labels >= 0)),
        "positives": int(np.sum(labels > 0)),
        **_measured(ours, number),
        **{n: (earlier or {}).get(n, {}) | _measured(r, number) for n, r in rivals.items()},
        "reliability": {name: values.tolist() for name, values in bins.items()},
    }


def _measured(found: Predictions, number: int) -> dict[str, float | None]:
    labels, served = found.labels[:, number], found.served[:, number]
    weights, bins = found.weights * (labels >= 0), _reliability(found, number)
    losses = log_losses(labels, found.shown[:, number])
    return defined(
        {
            "auc": metrics.auc(labels, served, weights),
            "gauc": metrics.gauc(labels, served, found.users),
            "log_loss": float(np.average(losses, weights=weights)) if weights.any() else math.nan,
            "predicted_over_observed": bins.predicted_over_observed,
            "calibration_error": bins.error,
        }
    )


def _reliability(found: Predictions, number: int) -> metrics.Reliability:
    probabilities = expit(found.shown[:, number])
    return metrics.reliability(found.labels[:, number], probabilities, found.weights)


def defined(values: dict[str, float]) -> dict[str, float | None]:
    """Put None in the place of NaN, which JSON lacks."""
    return {name: value if math.isfinite(value) else None for name, value in values.items()}
