"""Judges each day of new events against what a run expects, before its model learns them.

The expectation comes from the latest two weeks that the model has learned. Days are UTC dates.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_interest import metrics
from keras_interest.data import blocks
from keras_interest.data.clocks import DAY, date_of, end_of, on_days
from keras_interest.data.partitioning import TEST, TRAIN, VALIDATION
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import Timeline
from keras_interest.errors import InputError
from keras_interest.evaluation import ctr, protocols

# For a day, the labels whose positives haven't arrived yet.
Awaited = Mapping[str, list[str]]

# A weekend stays above this share of the usual rate.
LEAST_SHARE = 0.7
# A sale stays below these multiples of the usual odds: of the main label, and of the others.
_MOST_ODDS = 2.5, 5.0
_STANDARD_ERRORS = 4
_RECENT_DAYS = 14
# Robots have this share of a day, and each this many times as much as any user had before.
_ROBOT_SHARE, _ROBOT_FACTOR, _ROBOT_EVENTS = 0.1, 5, 50
_SCORED_EACH_DAY = 2000


def refuse_bad_days(
    model: keras.Model,
    data: Split,
    report: Mapping[str, Any],
    awaited: Awaited,
    accepted: Collection[str],
) -> None:
    """Raise if a day of the validation or the test split is far from what the model learned.

    Args:
        model: The model that has learned the training split.
        data: The events, in its schema.
        report: The test metrics of its run.
        awaited: The labels that its run still waits for.
        accepted: The days not to judge.
    """
    days = Days(data, awaited)
    faults: dict[str, str] = {}
    for day, fault in (*days.wrong_rates(), *days.robots(), *_at_chance(model, data, report)):
        if day not in accepted:
            faults.setdefault(day, fault)
    if faults:
        names = ",".join(sorted(faults))
        raise InputError(
            " ".join(f"On {day} (UTC), {faults[day]}." for day in sorted(faults)[:5])
            + " That is far from what the run expected, so nothing was learned. Correct the log, "
            f"or leave those rows out with the setting skip_days={names}. If they are right, give "
            f"accept_days={names}."
        )


class _Rate(NamedTuple):
    """A label's share of positives, that share's variance, and the number of rows behind it."""

    mean: float
    variance: float
    rows: float

    def side(self, usual: "_Rate", most_odds: float) -> int:
        """Return −1 if this is far below the usual rate, 1 if it is far above, and otherwise 0."""
        if not (self.rows and usual.rows):
            return 0
        p, q = self.mean, usual.mean
        variance = max(self.variance, q * (1 - q) / self.rows) + usual.variance
        if abs(p - q) <= _STANDARD_ERRORS * math.sqrt(variance):
            return 0
        return -1 if p < LEAST_SHARE * q else int(p * (1 - q) > most_odds * q * (1 - p))


class Days:
    """The samples that a model has yet to learn, by day, beside those that it learned last."""

    def __init__(self, data: Split, awaited: Awaited) -> None:
        self._timeline = timeline = data.timeline
        self._tasks = () if data.schema.task.implicit else data.schema.tasks
        self._awaited = awaited
        samples = blocks.thinned(blocks.where(np.asarray, timeline.is_sample))
        days, parts = timeline.seconds[samples] // DAY, timeline.parts[samples]
        self._new = _by_day(timeline, samples[parts != TRAIN])
        # Late rows may be the positives alone, so their days' rates are those of all rows.
        reopened = np.isin(days, days[parts == VALIDATION])
        self._rated = [_by_day(timeline, samples[rows]) for rows in (parts == TEST, reopened)]
        learned = (parts == TRAIN) & ~reopened
        learned = samples[learned if learned.any() else parts == TRAIN]
        self._end = end_of(timeline.seconds[learned]) if len(learned) else 0
        self._recent = learned[timeline.seconds[learned] > self._end - _RECENT_DAYS * DAY]

    def late_labels(self) -> Awaited:
        """Return the days that have far too few positives of a label other than the main one."""
        late: dict[str, list[str]] = {}
        for number, task in list(enumerate(self._tasks))[1:]:
            for day in (day for day, (side, *_) in self._rates(number).items() if side < 0):
                late.setdefault(day, []).append(task.name)
        return late

    def wrong_rates(self) -> Iterator[tuple[str, str]]:
        """Yield each day on which a label's rate is far off, with a description."""
        for number, task in enumerate(self._tasks):
            rates = self._rates(number)
            # Purchases may yet arrive, unless a later day already has its own.
            complete = (d for d, (_, rate, usual) in rates.items() if rate >= LEAST_SHARE * usual)
            latest = max(complete, default="")
            for day, (side, rate, usual) in rates.items():
                if side > 0 or (side < 0 and (number == 0 or day < latest)):
                    yield day, f"the rate of {task.label!r} is {rate:.3g}, and it was {usual:.3g}"

    def robots(self) -> Iterator[tuple[str, str]]:
        """Yield each day on which a few users are far busier than anybody was before."""
        timeline = self._timeline

        def counted(rows: np.ndarray, noun: str) -> tuple[np.ndarray, np.ndarray]:
            rows = np.unique(timeline.groups[rows]) if noun == "requests" else rows
            return np.unique(timeline.users_of(rows), return_counts=True)

        earlier = _by_day(timeline, self._recent).values()
        for noun in ("events", "requests") if earlier else ():
            usual = max(counted(rows, noun)[1].max() for rows in earlier)
            for day, rows in self._new.items():
                users, counts = counted(rows, noun)
                busy = counts[counts > max(_ROBOT_FACTOR * usual, _ROBOT_EVENTS)]
                if busy.sum() > _ROBOT_SHARE * counts.sum():
                    who = f"the user {timeline.user_ids[users[counts.argmax()]]!r:.40}"
                    who += f" and {len(busy) - 1} more have" if len(busy) > 1 else " has"
                    yield day, f"{who} {busy.sum():,} of the {counts.sum():,} {noun}"

    def _rates(self, number: int) -> dict[str, tuple[int, float, float]]:
        """Return each day's `_Rate.side`, its rate, and the usual rate."""
        timeline, odds, name = self._timeline, _MOST_ODDS[number > 0], self._tasks[number].name
        incomplete = [day for day, names in self._awaited.items() if name in names]
        rows = self._recent[~on_days(timeline.seconds[self._recent], incomplete)]
        usual = self._rate(rows, number)
        # Once a day that was far off has been learned, the next may be like it.
        last = self._rate(rows[timeline.seconds[rows] > self._end - DAY], number)
        references = [usual, last] if last.side(usual, odds) else [usual]
        found: dict[str, tuple[int, float, float]] = {}
        for day, own in (pair for by_day in self._rated for pair in by_day.items()):
            rate = self._rate(own, number)
            sides = {rate.side(reference, odds) for reference in references}
            if not found.get(day, [0])[0]:
                found[day] = sides.pop() if len(sides) == 1 else 0, rate.mean, usual.mean
        return found

    def _rate(self, rows: np.ndarray, number: int) -> _Rate:
        timeline = self._timeline
        labels = timeline.outcomes(rows)[:, number]
        weights = timeline.weights(rows).astype(np.float64) * (labels >= 0)
        if not weights.any():
            return _Rate(0.0, 0.0, 0.0)
        weights /= weights.sum()
        mean, count = weights @ labels, 1 / (weights @ weights)
        # One user's rows aren't independent.
        by_user = np.bincount(timeline.users_of(rows), weights * (labels - mean))
        return _Rate(float(mean), float(max(by_user @ by_user, count**-2)), float(count))


def _at_chance(
    model: keras.Model, data: Split, report: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Yield each day on which the model has clearly lost nearly all of its AUC above chance."""
    timeline, rows = data.timeline, data.rows(TEST)
    earlier = report.get("bare", report)["auc"] or 0.5  # Signals would learn the fault too.
    main = next(iter(report.get("labels", {}).values()), None)
    rarer = min(main["positives"], main["samples"] - main["positives"]) if main else None
    gain = earlier - 0.5 - _auc_noise(report["samples"] if rarer is None else rarer)
    if report.get("unknown_item_share", 0) > 0.1:  # Where items soon go, new ones are no fault.
        rows = rows[data.trained_items[timeline.items[rows]]]
    if gain < 0.05 or not len(rows):
        return
    some = (protocols.sample(data, r, _SCORED_EACH_DAY) for r in _by_day(timeline, rows).values())
    rows = np.sort(np.concatenate(list(some)))
    if data.schema.task.implicit:
        batches = data.fixed_batches(TEST, rows)
        slates, _, labels, scores = protocols.against_samples(model, batches)["ours"]
        rows = slates[:, 0]
    else:
        only = timeline.changed(is_sample=np.zeros(len(timeline.items), bool))
        only.is_sample[rows] = True
        found = ctr.predictions(model, Split(data.schema, only, data.settings), TEST, None)
        rows, labels, scores = found.rows, found.labels[:, 0], found.served[:, 0]
    days = timeline.seconds[rows] // DAY
    for day in np.unique(days):
        own = labels[days == day]
        auc = metrics.auc(own, scores[days == day])
        noise = _auc_noise(min(np.sum(own > 0), np.sum(own == 0)))
        if auc - 0.5 < min(gain / 5, gain - 2 * noise):
            yield date_of(day), f"the model's AUC is {auc:.2f}, and it was {earlier:.2f}"


def _auc_noise(rarer: int) -> float:
    """Return about two standard errors of an AUC whose rarer class has so many rows."""
    return 2 / math.sqrt(6 * max(rarer, 1))


def _by_day(timeline: Timeline, rows: np.ndarray) -> dict[str, np.ndarray]:
    rows = rows[np.argsort(timeline.seconds[rows] // DAY, kind="stable")]
    days, starts = np.unique(timeline.seconds[rows] // DAY, return_index=True)
    return dict(zip(map(date_of, days), np.split(rows, starts[1:]), strict=False))
