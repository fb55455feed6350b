"""`train`: from a log to a run folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_interest.data.partitioning import VALIDATION
from keras_interest.data.reading.files.sources import Source
from keras_interest.errors import InputError, overwrite_argument
from keras_interest.evaluation.report import evaluate
from keras_interest.models.builders import Builder, note_unused, settings_for, source_digest
from keras_interest.progress import get_logger, progress
from keras_interest.runs.job import TrainingJob
from keras_interest.runs.ownership import UNFINISHED
from keras_interest.runs.run import Learned, Run, holds_finished_run, write_run
from keras_interest.settings.resolving import Settings
from keras_interest.training.building import Fitted, fit_new
from keras_interest.training.calibrating import carry_calibration
from keras_interest.training.callbacks.interrupting import deferring_ctrl_c, interrupted
from keras_interest.training.devices import join_processes
from keras_interest.training.final_fit import caught_up
from keras_interest.training.mixing import with_fitted_signals, with_signals_of
from keras_interest.training.preparing import Prepared, input_files, prepare
from keras_interest.training.validating import carry_mixer

_logger = get_logger(__name__)

_EPOCHS = "epochs.npz"


def train(
    events: Source,
    model: str | Builder,
    out: str | os.PathLike[str],
    *,
    items: Source | None = None,
    users: Source | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    verbose: bool | None = None,
) -> Run | None:
    """Read, split, build, fit and evaluate, and write a run folder.

    A final fit then teaches the model the validation and test events too.

    Called again after a kill, it resumes from the last finished epoch. After Ctrl-C, it first
    writes the best model so far.

    Args:
        events: The log, as a path or a data frame; see `data.read_events`.
        model: A name in `keras_interest.models.MODELS`, or your own builder: a function from a
            schema to a Keras model, or its name as `package.module:function`. Its keyword-only
            arguments are settings. The run's model is a `Recommender` around what it returns.
        out: The run folder to write.
        items: A table of items and their features, in the same forms.
        users: A table of users and their features.
        settings: Any keys of the manual's settings page, as in `{"epochs": 2, "max_history": 20}`.
            With `{"refit": True}`, a second model trains on the validation split too, for as many
            epochs as the first one needed.
        overwrite: Whether an earlier run in `out` may be replaced.
        verbose: Whether to show progress, and say how the log was read. By default in a notebook.

    Returns:
        The run. Where several processes train together, all but the first return None.
    """
    resolved = settings_for(model, settings or {})
    if resolved.final_fit.skip_days:
        raise InputError("The setting skip_days is for a continued run. Leave those files out.")
    tables = events, items, users
    job = TrainingJob(out, overwrite)
    if not join_processes(resolved.hardware.distribute):
        # Take the steps that the first process takes, and leave the results to it.
        prepared = prepare(*tables, resolved.reading, resolved.splitting)
        fitted = fit_new(prepared.data, resolved, job.checkpoints / _EPOCHS)
        _refitted(prepared, resolved, fitted, job.checkpoints)
        return None
    with progress.shown(verbose), job.locked(input_files(*tables, resolved)):
        note_unused(settings or {}, resolved.builder)
        return train_into(job, prepare(*tables, resolved.reading, resolved.splitting), resolved)


def train_into(job: TrainingJob, prepared: Prepared, settings: Settings) -> Run:
    """Train and write a run, going on from any epochs that an earlier call finished there."""
    plan = plan_for(prepared, settings.flat()) | builder_facts(settings)
    for name in ("epochs", "signals", "refresh_every"):  # No finished epoch depends on these.
        del plan[name]
    job.begin(plan)
    with deferring_ctrl_c():
        try:
            fitted = fit_new(prepared.data, settings, job.checkpoints / _EPOCHS)
            last = last_fits(prepared, settings, fitted, job.checkpoints)
        finally:
            if not (interrupted() or job.has_checkpoints):
                job.finish()
        if interrupted():
            return keep_interrupted(prepared, settings, fitted, job.out)
        run = finish_run(prepared, settings, last, job.out)
        job.finish()
        return run


def plan_for(prepared: Prepared, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return what must stay the same for work with these settings to be resumed."""
    teacher = values["teacher"] and Run(values["teacher"]).info["sha256"]["model.keras"]
    sources = {"data": prepared.fingerprint(), "backend": keras.config.backend()}
    return {**values, **sources, "teacher": teacher}


def builder_facts(settings: Settings) -> dict[str, Any]:
    """Return what a plan and a run record of the builder: its name, and its source's digest."""
    return {"model": settings.model, "builder_sha256": source_digest(settings.builder)}


class LastFits(NamedTuple):
    """The model that early stopping chose, now with its signals, and those that may follow it."""

    chosen: Fitted
    refitted: Fitted | None = None
    caught_up: Fitted | None = None


def last_fits(
    prepared: Prepared, settings: Settings, fitted: Fitted, checkpoints: Path | None = None
) -> LastFits:
    """Fit the mixer, and do the refit and the final fit. Ctrl-C makes the result void."""
    if interrupted():
        return LastFits(fitted)
    data = prepared.data.varied(settings.splitting)
    fitted = fitted._replace(model=with_fitted_signals(fitted.model, data, VALIDATION))
    refitted = None if interrupted() else _refitted(prepared, settings, fitted, checkpoints)
    if interrupted() or prepared.latest is None or not settings.final_fit.catch_up:
        return LastFits(fitted, refitted)
    return LastFits(fitted, refitted, caught_up(refitted or fitted, prepared.latest, settings))


def _refitted(
    prepared: Prepared, settings: Settings, fitted: Fitted, checkpoints: Path | None = None
) -> Fitted | None:
    """With the setting `refit`, train a new model on the validation split too."""
    if prepared.refit is None:
        return None
    _logger.info("Training again, with the validation split included.")
    epochs = fitted.history["best_epoch"]
    checkpoint = checkpoints and checkpoints / f"refit-{epochs}.npz"
    refitted = fit_new(prepared.refit, settings.updated({"epochs": epochs}), checkpoint)
    carry_mixer(fitted.model, refitted.model)
    carry_calibration(fitted.model, refitted.model, prepared.data)
    model = with_signals_of(fitted.model, refitted.model, prepared.refit, "test")
    return refitted._replace(model=model)


def finish_run(
    prepared: Prepared, settings: Settings, last: LastFits, out: Path, **notes: Any
) -> Run:
    """Evaluate, and write the run, with `notes` in its info."""
    measured, data = last.chosen, prepared.data.varied(settings.splitting)
    metrics = {"validation": evaluate(measured.model, data, "validation")}
    if last.refitted and prepared.refit:
        measured, data = last.refitted, prepared.refit.varied(settings.splitting)
    metrics |= {"test": evaluate(measured.model, data, "test"), "history": last.chosen.history}
    learned = Learned(measured.model, data.timeline, measured.moments)
    if (shipped := last.caught_up) and prepared.latest:
        learned = Learned(shipped.model, prepared.latest.timeline, shipped.moments, measured.model)
        metrics["catch_up"] = shipped.history
    info = {**builder_facts(settings), "log": prepared.summary, **notes}
    return write_run(out, learned, info, settings.flat(), metrics, prepared.titles)


def keep_interrupted(prepared: Prepared, settings: Settings, fitted: Fitted, out: Path) -> Run:
    """After Ctrl-C, write the best model so far as a run, without signals or any further fit."""
    settings = settings.updated({"refit": False})
    if holds_finished_run(out):  # That gives way only to another.
        out = out / UNFINISHED / "best"
    run = finish_run(prepared, settings, LastFits(fitted), out, interrupted=True)
    _logger.info(
        f"Wrote the best model so far to {out}. To go on, run again without {overwrite_argument()}."
    )
    return run
