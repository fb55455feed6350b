"""The whole way from a log to a run folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from keras_interest.data.reading.files.sources import Source
from keras_interest.progress import say
from keras_interest.training.building import Fitted, fit_new, settings_for
from keras_interest.training.callbacks.interrupting import deferring_ctrl_c, interrupted
from keras_interest.training.devices import join_processes
from keras_interest.training.evaluation.report import evaluate
from keras_interest.training.preparing import Prepared, input_files, prepare
from keras_interest.training.runs.job import begin, has_plan, holding
from keras_interest.training.runs.ownership import PLAN, UNFINISHED, discard_own
from keras_interest.training.runs.run import Run, check_destination, holds_finished_run, write_run


def train(
    events: Source,
    model: str,
    out: str | os.PathLike[str],
    *,
    items: Source | None = None,
    users: Source | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    verbose: bool = False,
) -> Run | None:
    """Read, split, build, fit and evaluate, and write a run folder.

    Called again after a kill, it resumes from the last finished epoch. After Ctrl-C, it first
    writes the best model so far.

    Args:
        events: The log.
        model: A name in `keras_interest.models.MODELS`.
        out: The run folder to write.
        items: The item table.
        users: The user table.
        settings: Keyword arguments of `read_events`, `split`, `Wiring`, the builder, `fit` and
            `hardware`. With `refit`, a second model trains on the validation part too, for as
            many epochs as the first one needed.
        overwrite: Whether an earlier run in `out` may be replaced.
        verbose: Whether to show progress, and say how the log was read.

    Returns:
        The run. Where several processes train together, all but the first return None.
    """
    values, out = settings_for(model, settings or {}, verbose), Path(out)
    if not join_processes(values["distribute"]):
        _train_along(prepare(events, items, users, values, False), model, values)
        return None
    inputs = input_files(events, items, users, values)
    check_destination(out, overwrite or (out / UNFINISHED / PLAN).is_file(), inputs=inputs)
    with holding(out):
        prepared = prepare(events, items, users, values, verbose)
        return train_into(out, prepared, model, values, overwrite, verbose)


def train_into(
    out: Path,
    prepared: Prepared,
    model: str,
    values: dict[str, Any],
    overwrite: bool,
    verbose: bool,
) -> Run:
    """Train and write a run, going on from any epochs that an earlier call finished there."""
    place, plan = out / UNFINISHED, plan_for(prepared, values) | {"model": model}
    del plan["epochs"]
    check_destination(out, overwrite or has_plan(place, plan))
    begin(out, plan, overwrite or not any(place.glob("*.npz")), UNFINISHED, UNFINISHED)
    with deferring_ctrl_c(verbose):
        try:
            fitted = fit_new(prepared.data, model, values, verbose, place / "epochs.npz")
            last = (
                None if interrupted() else refitted(prepared, model, values, fitted, verbose, place)
            )
        finally:
            if not (interrupted() or any(place.glob("*.npz"))):
                discard_own(out, UNFINISHED)
        if interrupted():
            return keep_interrupted(prepared, model, values, fitted, out, verbose)
        run = finish_run(prepared, model, values, fitted, last, out, verbose)
        discard_own(out, UNFINISHED)
        return run


def plan_for(prepared: Prepared, values: Mapping[str, Any]) -> dict[str, Any]:
    """What must stay the same for work to be resumed."""
    teacher = values["teacher"] and Run(values["teacher"]).info["sha256"]["model.keras"]
    sources = {"data": prepared.fingerprint(), "backend": keras.config.backend()}
    return {**values, **sources, "teacher": teacher}


def _train_along(prepared: Prepared, model: str, values: dict[str, Any]) -> None:
    """Take the steps that the first process takes, and leave the results to it."""
    refitted(prepared, model, values, fit_new(prepared.data, model, values, False), False)


def refitted(
    prepared: Prepared,
    model: str,
    values: dict[str, Any],
    fitted: Fitted,
    verbose: bool,
    checkpoints: Path | None = None,
) -> keras.Model | None:
    """With the setting `refit`, a new model that trains on the validation part too."""
    if prepared.refit is None:
        return None
    say("Training again, with the validation part included.", verbose)
    epochs = fitted[1]["best_epoch"]
    checkpoint = checkpoints and checkpoints / f"refit-{epochs}.npz"
    return fit_new(prepared.refit, model, values | {"epochs": epochs}, verbose, checkpoint)[0]


def finish_run(
    prepared: Prepared,
    model: str,
    values: dict[str, Any],
    fitted: Fitted,
    last: keras.Model | None,
    out: Path,
    verbose: bool,
    **notes: Any,
) -> Run:
    """Evaluate, and write the run, with `notes` in its info. `last` is what `refitted` gave."""
    (network, history), data = fitted, prepared.data.varied(values)
    metrics = {"validation": evaluate(network, data, "validation", verbose=verbose)}
    if last is not None and prepared.refit is not None:
        network, data = last, prepared.refit.varied(values)
    metrics |= {"test": evaluate(network, data, "test", verbose=verbose), "history": history}
    info = {"model": model, "log": prepared.summary, **notes}
    return write_run(out, network, data, info, values, metrics, prepared.titles)


def keep_interrupted(
    prepared: Prepared, model: str, values: dict[str, Any], fitted: Fitted, out: Path, verbose: bool
) -> Run:
    """After Ctrl-C, write the best model so far as a run, without any refit."""
    values = values | {"refit": False}
    if holds_finished_run(out):  # That gives way only to another.
        out = out / UNFINISHED / "best"
    run = finish_run(prepared, model, values, fitted, None, out, verbose, interrupted=True)
    say(f"Wrote the best model so far to {out}. To go on, run again without --overwrite.", verbose)
    return run
