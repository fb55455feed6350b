"""Measures a model on the validation or the test split, beside simple baselines."""

from typing import Any, Literal

import keras
import numpy as np

from keras_interest import losses, metrics
from keras_interest.data.partitioning import PART_NAMES
from keras_interest.data.splitting import Split
from keras_interest.errors import InputError
from keras_interest.evaluation import catalogue, protocols
from keras_interest.evaluation.baselines import (
    gain_over,
    popularity_scores,
)
from keras_interest.evaluation.cold_start import new_items_report
from keras_interest.evaluation.ctr import by_stage, ctr_report, defined, frozen_gauc, predictions
from keras_interest.evaluation.pairing import PairedRun, measurable
from keras_interest.evaluation.ranking import (
    Ranked,
    Rankings,
    rank,
    ranking_report,
)
from keras_interest.evaluation.replay import Replay
from keras_interest.evaluation.rule_costs import rules_report
from keras_interest.evaluation.slices import sliced_feature
from keras_interest.evaluation.verdicts import faster_refresh, verdict
from keras_interest.models.composed.ensemble import shortlist_of
from keras_interest.models.composed.mixing import mixing_of
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.models.transforms.towers import require_towers
from keras_interest.progress import shows_progress
from keras_interest.recommending.filters import AtMost, Filters, Where
from keras_interest.recommending.two_stage import check_shortlist, warn_if_idle
from keras_interest.runs.run import Run
from keras_interest.schema.features import UNKNOWN

Part = Literal["validation", "test"]


@shows_progress
def evaluate(
    model: keras.Model,
    data: Split,
    part: Part = "test",
    *,
    samples: int | None = None,
    all_items: bool | None = None,
    verbose: bool = False,
    retriever: Run | None = None,
    shortlist: int | None = None,
    by: str | None = None,
    where: Where = None,
    at_most: AtMost = None,
) -> dict[str, Any]:
    """Measure a model on the validation or the test split.

    A next-item model is measured twice. The top-level metrics rank each event against 99 sampled
    negatives. Those under `all_items` rank it against the whole catalogue, and are much lower.
    Signals and baselines see only the counts of the last refresh before each event.

    The report is a dict of plain values, with these keys:

    - `verdict`: the best `baseline`, the `result` beside it, and a `sentence` that says so.
    - Each metric's name, such as `ndcg@10`. An undefined metric is None.
    - `protocols`: a sentence for each metric, which says how it was measured.
    - `samples`, and the counts and shares of those with unknown items and users.
    - `popularity` and `chance`: the same metrics for those rankings.
    - `bare` and `ranker`: those of a `Recommender` without its signals, and of its ranker alone.
    - `gains`: for each baseline, the `mean` gain over it in NDCG@10, or for CTR in log loss, with
      the `low` and `high` ends of a paired 95% interval.
    - `slices`: `head` and `tail` items, `short` and `long` histories, `new_users`, `new_items`.
    - `all_items`, and with a `retriever` also `retrieved`: one more such dict. In it,
      `shortlist` is the retriever's order, and `ranker` the ranker's order of those items. It
      also has the counting baselines that the log allows: `bestsellers`, `covisitation`,
      `own_items` and `similar_text`.
    - `faster_refresh`: what more frequent refreshes would gain, where they clearly would.
    - `new_items`: the cold-start metrics, with the setting of that name. Its own `all_items`
      ranks the same events against the whole catalogue.
    - `with_rules`: the metrics against all items under `where` and `at_most`, and their `change`.
    - For CTR, `labels`: each label's metrics and `reliability`. `item_rate` and `user_rate` are
      baselines, and `chance` is the constant rate. `frozen_gauc` is the gAUC within each user's
      day, with the history as it was at the day's start.

    Args:
        model: Built on `data.schema`. Given `run.model` and `run.data`, it measures
            `run.measured_model`, since `run.model` may have learned the test events.
        data: The split.
        part: `"validation"` or `"test"`.
        samples: Measure a seeded sample of about this many events, not all. The default is 4
            million for a CTR model, and 200,000 for another. Against all items, events times items
            are at most 20 million, or 500 million for a model that has towers or a retriever.
        all_items: Whether to rank against all items too. By default where the log has no labels,
            and the model has towers or a retriever, or at most 2,000 items to score.
        verbose: Whether to show progress.
        retriever: A run with towers, on the same events. The same events are then ranked against
            all items twice: by the model alone, and by the model on that run's shortlist.
        shortlist: How many items the first stage picks. By default 300 with a retriever, and
            otherwise as many as the model's setting says.
        by: A context feature, whose values each get a slice too.
        where: Conditions as for `recommend`, to measure what they cost.
        at_most: Caps as for `recommend`, likewise.

    Returns:
        The report.

    Raises:
        InputError: When the model was built on another schema, or no event has a negative.
    """
    model = with_cached_items(measurable(model, data))
    check_shortlist(shortlist)
    warn_if_idle(shortlist, retriever or shortlist_of(model) or None)
    first_stage = retriever and require_towers(retriever.model) and PairedRun(retriever, data)
    filters = None
    if where or at_most:
        if retriever or shortlist:
            raise InputError("Rules are measured on the model's own shortlist. Give no other.")
        spare, all_items = len(data.timeline.later_ids), True
        filters = Filters(data.schema, where=where, at_most=at_most, spare=spare)
    if all_items is None:
        all_items = catalogue.ranks_all_by_default(model, data)
    number = _part_number(data, part)
    if by is not None:
        sliced_feature(data, by)
    report = against_candidates(model, data, number, samples, by)
    if data.schema.has_labels and data.schema.has_ages:
        found = frozen_gauc(model, data, number, protocols.sample(data, data.rows(number), samples))
        report["frozen_gauc"] = found.pop("ours")
        for name, value in found.items():
            report[name]["frozen_gauc"] = value
        report["protocols"]["frozen_gauc"] = "within a user's day, with the history at its start"
    if data.settings.new_items:
        report["new_items"] = new_items_report(model, data, number, samples, all_items)
    if all_items or first_stage:
        own = None if first_stage else shortlist
        against_all = catalogue.against_all_items(model, data, number, samples, None, own, True)
        report["all_items"] = ranking_report(against_all, data, by)
        if filters:
            report["with_rules"] = rules_report(model, data, number, filters, against_all.ours)
        elif part == "test" and not own:
            report |= faster_refresh(model, data, number, against_all.ours)
    if first_stage:
        in_two = catalogue.against_all_items(model, data, number, samples, first_stage, shortlist)
        report["retrieved"] = ranking_report(in_two, data, by)
    return {"verdict": verdict(report)} | report


def against_candidates(
    model: keras.Model, data: Split, part: int, samples: int | None, by: str | None = None
) -> dict[str, Any]:
    """Return the top level of the report: against sampled negatives, or on the logged labels."""
    if data.schema.task.implicit:
        scored = _against_samples(model, data, part, samples)
        rows, report = scored["ours"].rows[:, 0], _sampled_report(data, part, scored, by)
    else:
        rows = protocols.sample(data, data.rows(part), samples)
        report = ctr_report(model, data, part, by_stage(model, data, part, rows), by)
    return {"part": PART_NAMES[part], **report, "samples": len(rows), **_unknown(data, rows)}


@shows_progress
def event_results(
    model: keras.Model,
    data: Split,
    part: Part = "test",
    *,
    verbose: bool = False,
    all_items: bool = False,
) -> dict[str, Any]:
    """Return each event's ranking metrics, whose means `evaluate` reports.

    `user` and `item` hold each event's ids as text, and `time` its Unix seconds or, without times,
    its place in the file. Events are sorted by user and time, so the results of two runs on one
    log, or of a baseline of your own, pair up for `keras_interest.metrics.paired_bootstrap`.
    `popularity` holds that ranking's metrics.

    With `all_items`, the events are ranked against those, and not against sampled negatives. Each
    counting baseline's metrics are then there too. A CTR model's events are its slates, and a log
    without any has none.
    """
    model = with_cached_items(measurable(model, data))
    number = _part_number(data, part)
    if all_items:
        return by_event(catalogue.against_all_items(model, data, number, None, rivals=True), data)
    if data.schema.task.implicit:
        whole = _against_samples(model, data, number, None)["ours"]
        protocol = protocols.sampled_protocol(data, number, whole)
    else:
        found = predictions(model, data, number, None)
        protocol = protocols.slate_protocol(data, number, found.rows, found.served[:, 0])
    return by_event(rank(protocol, data), data)


def by_event(rankings: Rankings, data: Split) -> dict[str, Any]:
    """Return these rankings in the form of `event_results`."""
    timeline, order = data.timeline, np.argsort(rankings.ours.column("row"))
    rows = rankings.ours.column("row")[order]

    def columns(ranked: Ranked) -> dict[str, np.ndarray]:
        return {name: ranked.column(name)[order] for name in ranked.means()}

    ids = np.array(["", "", *data.schema.items.values, *timeline.later_ids], object)
    rivals = rankings.baselines | {"popularity": rankings.popularity}
    return {
        "user": np.array([timeline.user_ids[user] for user in timeline.users_of(rows)], str),
        "item": ids[timeline.own_items[rows]].astype(str),
        "time": timeline.seconds[rows],
        **columns(rankings.ours),
        **{name: columns(ranked) for name, ranked in rivals.items()},
    }


def _part_number(data: Split, part: Part) -> int:
    number = PART_NAMES.index(part)
    if not len(data.rows(number)):
        raise InputError(
            f"There is no {part} split, as after a refit or in a continued run. Use the test split."
        )
    data.check_rankable(number)
    return number


def _against_samples(
    model: keras.Model, data: Split, part: int, samples: int | None
) -> dict[str, protocols.Scored]:
    rows, mixing = protocols.sample(data, data.rows(part), samples), mixing_of(model)
    replay = Replay(mixing.signals, data, part) if mixing else None
    return protocols.against_samples(model, data.fixed_batches(part, rows), replay)


def _sampled_report(
    data: Split, part: int, stages: dict[str, protocols.Scored], by: str | None
) -> dict[str, Any]:
    whole, alone = stages["ours"], {n: scored for n, scored in stages.items() if n != "ours"}
    protocol, loss = protocols.sampled_protocol(data, part, whole), losses.SampledSoftmax()
    labels, described = whole.labels, protocol.description
    users = np.broadcast_to(data.timeline.users_of(whole.rows[:, :1]), labels.shape)

    def aucs(scores: np.ndarray) -> dict[str, float]:
        return {"auc": metrics.auc(labels, scores), "gauc": metrics.gauc(labels, scores, users)}

    def pooled(scores: np.ndarray) -> dict[str, float | None]:
        own = aucs(scores)
        gain = gain_over(own["gauc"], theirs["gauc"], len(labels))
        return defined(own | {"relaimpr": gain, "log_loss": float(loss(labels, scores))})

    theirs, rankings = aucs(popularity_scores(data)[whole.items]), rank(protocol, data)
    for name, scored in alone.items():
        rankings.stages[name] = rank(protocols.sampled_protocol(data, part, scored), data).ours
    ranking, constant_loss = ranking_report(rankings, data, by), float(loss(labels, 0 * labels))
    return {
        **pooled(whole.scores),
        **ranking,
        **{name: pooled(scored.scores) | ranking[name] for name, scored in alone.items()},
        "popularity": defined(theirs) | ranking["popularity"],
        "chance": {"auc": 0.5, "gauc": 0.5, "log_loss": constant_loss} | ranking["chance"],
        "protocols": {
            "auc": described,
            "gauc": described,
            "relaimpr": f"{described}; gAUC over popularity's",
            "log_loss": f"{described}, as a softmax",
            **ranking["protocols"],
        },
    }


def _unknown(data: Split, rows: np.ndarray) -> dict[str, float]:
    """Count the samples whose item isn't in the catalogue, or whose user wasn't in training."""
    users = ~data.trained_users[data.timeline.users_of(rows)]
    flags = {"item": data.timeline.items[rows] == UNKNOWN, "user": users}
    counts = {f"unknown_{kind}s": int(each.sum()) for kind, each in flags.items()}
    return counts | {f"unknown_{kind}_share": float(each.mean()) for kind, each in flags.items()}
