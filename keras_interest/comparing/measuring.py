"""Trains one run of a comparison, and measures what the run folder doesn't hold."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_interest._staging import staged
from keras_interest.data.partitioning import TEST, VALIDATION
from keras_interest.data.splitting import Split
from keras_interest.evaluation import catalogue
from keras_interest.evaluation.baselines import popularity_scores, rate_logits
from keras_interest.evaluation.catalogue_chunks import default_samples
from keras_interest.evaluation.ctr import RATES, of_labels, predictions
from keras_interest.evaluation.objectives import ALL_ITEMS, objectives_in
from keras_interest.evaluation.ranking import ranking_report
from keras_interest.evaluation.report import by_event
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.recommending.searching import has_quick_search
from keras_interest.runs.job import TrainingJob
from keras_interest.runs.lock import holding
from keras_interest.runs.run import holds_finished_run
from keras_interest.schema.requests import candidate_inputs
from keras_interest.settings.resolving import Settings
from keras_interest.settings.sampling import Head
from keras_interest.training import Run, event_results
from keras_interest.training.building import build
from keras_interest.training.fitting import head_of
from keras_interest.training.pipeline import train_into
from keras_interest.training.preparing import Prepared

CANDIDATES = 500
_TIMED_REQUESTS = 20


def heads_of(data: Split, models: Sequence[Settings]) -> list[Head]:
    """Build each model, and return its `head_of`. Raises for one that doesn't suit the data."""
    return [head_of(build(data, settings)) for settings in models]


def record_of(folder: Path) -> Path:
    """Return the file that holds a run's measurements."""
    return folder.with_suffix(".npz")


def read_record(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return a run's metrics; and each test event's `user`, `<metric>` and `popularity/<metric>`.

    A CTR model's has `rows/<field>` for its `Predictions`, and `<baseline>/rows` for their logits.
    """
    with np.load(record_of(folder), allow_pickle=False) as record:
        events = dict(record)
    return json.loads(events.pop("figures").item()), events


def train_and_measure(
    prepared: Prepared, settings: Settings, folder: Path, all_items_samples: int | None
) -> None:
    """Write the run, unless it is there, and then its record."""
    with holding(folder):
        if not holds_finished_run(folder):
            train_into(TrainingJob(folder, overwrite=True), prepared, settings)
    run = Run(folder)
    history = run.metrics["history"]
    reports = {part: run.metrics[part] for part in ("validation", "test")}
    events = event_results(run.measured_model, run.data, "test")
    if all_items_samples:
        reports, among_all = _against_all_items(run, all_items_samples)
        events["popularity"] |= {ALL_ITEMS + n: v for n, v in among_all.pop("popularity").items()}
        events |= {ALL_ITEMS + n: v for n, v in among_all.items() if not isinstance(v, dict)}
    metrics = {
        "seed": settings.splitting.seed,
        **{part: _metrics(report) for part, report in reports.items()},
        **{
            baseline: {part: _metrics(report, baseline) for part, report in reports.items()}
            for baseline in ("popularity", *(RATES if run.data.schema.has_labels else ()))
        },
        "ranker": {part: _metrics(report, "ranker") for part, report in reports.items()},
        "bare": {part: _metrics(report, "bare") for part, report in reports.items()},
        "labels": [task.name for task in run.data.schema.tasks if not task.implicit],
        "protocols": {part: report["protocols"]["ndcg@10"] for part, report in reports.items()},
        "all_items_samples": all_items_samples,
        "parameters": sum(
            math.prod(weight.shape) for weight in run.measured_model.trainable_weights
        ),
        "training_seconds": sum(epoch["seconds"] for epoch in history["epochs"]),
        "latency_ms": _latency(run.measured_model, run.data),
        "best_epoch": history["best_epoch"],
        "curve": [epoch[f"val_{history['objective']}"] for epoch in history["epochs"]],
    }
    floor = {f"popularity/{name}": column for name, column in events.pop("popularity").items()}
    if run.data.schema.has_labels:
        floor |= _of_rows(run.measured_model, run.data)
    with staged(record_of(folder)) as draft:
        np.savez(draft, figures=json.dumps(metrics), **events, **floor)


def _against_all_items(run: Run, samples: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Report on the same events as for every other run, and return each test event's results."""
    model, data = with_cached_items(run.measured_model), run.data
    rankings = catalogue.against_all_items(model, data, TEST, samples, rivals=True)
    tested, validation = ranking_report(rankings, data), run.metrics["validation"]
    own = default_samples(data, has_quick_search(model))
    alike = samples == own and "all_items" in validation
    if data.schema.task.implicit and not alike and data.validation is not None:
        found = catalogue.against_all_items(model, data, VALIDATION, samples, rivals=True)
        validation = validation | {"all_items": ranking_report(found, data)}
    test = run.metrics["test"] | {"all_items": tested}
    return {"validation": validation, "test": test, "all_items": tested}, by_event(rankings, data)


def _metrics(report: Mapping[str, Any], baseline: str | None = None) -> dict[str, float | None]:
    """Pick the model's or a baseline's metrics. A further label's have its name first."""

    def own(results: Mapping[str, Any]) -> Mapping[str, Any]:
        return results.get(baseline, {}) if baseline else results

    metrics: dict[str, Any] = objectives_in(
        {**own(report), "all_items": own(report.get("all_items", {}))}
    )
    for number, (label, results) in enumerate(report.get("labels", {}).items()):
        names = ("auc", "log_loss", "predicted_over_observed", "calibration_error")
        values, prefix = (own(results), f"{label}/") if number else (own(report), "")
        metrics |= {prefix + name: values.get(name) for name in names}
    return metrics


def _of_rows(model: keras.Model, data: Split) -> dict[str, np.ndarray]:
    found = of_labels(model, predictions(with_cached_items(model), data, TEST, None))
    counts = popularity_scores(data)[data.timeline.items[found.rows], None]
    logits = rate_logits(data, found.rows) | {"popularity": counts + 0 * found.served}
    record = {f"rows/{name}": values for name, values in found._asdict().items()}
    return record | {f"{name}/rows": values for name, values in logits.items()}


def _latency(model: keras.Model, data: Split) -> float:
    """Return the median milliseconds to score one history of full length."""
    random, pool, length = (
        np.random.default_rng(0),
        data.sampler(TEST).pool,
        data.schema.max_history,
    )
    inputs = data.timeline.inputs(data.schema, data.rows(TEST)[:1], length)
    inputs["history"] = random.choice(pool, (1, length)).astype(np.int32)
    inputs |= candidate_inputs(data.schema, random.choice(pool, (1, CANDIDATES)).astype(np.int32))
    inputs, seconds = {name: inputs[name] for name in model.input}, []
    for _ in range(1 + _TIMED_REQUESTS):
        started = time.perf_counter()
        model.predict_on_batch(inputs)
        seconds.append(time.perf_counter() - started)
    return 1000 * float(np.median(seconds[1:]))  # The first one compiles.
