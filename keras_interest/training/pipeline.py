"""The whole way from a log to a run folder."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras

from keras_interest._staging import remove
from keras_interest.data.reading import read_events
from keras_interest.data.sources import Source
from keras_interest.data.splitting import Split, split
from keras_interest.errors import InputError
from keras_interest.models import MODELS, Wiring
from keras_interest.settings import Setting, pick, refuse_unknown, resolve, settings_of
from keras_interest.training.devices import copy_weights, hardware, join_processes
from keras_interest.training.evaluation import evaluate
from keras_interest.training.fitting import fit
from keras_interest.training.interrupting import deferring_ctrl_c, interrupted
from keras_interest.training.preparing import Prepared, prepare
from keras_interest.training.progress import say
from keras_interest.training.resuming import PLAN, UNFINISHED, begin, has_plan, holding
from keras_interest.training.run import Run, check_destination, holds_finished_run, write_run

# A trained model, and what `fit` returned.
Fitted = tuple[keras.Model, dict[str, Any]]

_BY_CATEGORY = ("category_bias", "hard_negatives", "prototype_events")


def builder_of(model: str) -> Callable[..., keras.Model]:
    """The entry of the model table."""
    if model not in MODELS:
        raise InputError(f"There is no model {model!r}. Choose among: {', '.join(MODELS)}.")
    return MODELS[model]


def known_settings(*models: str) -> dict[str, Setting]:
    """The settings of reading, splitting, fitting, and these models; by default all models."""
    return settings_of(
        read_events, split, Wiring, *map(builder_of, models or MODELS), fit, hardware
    )


def settings_for(model: str, given: Mapping[str, Any], verbose: bool = False) -> dict[str, Any]:
    """Each of the model's settings: the given value, checked, or else the default."""
    settings = known_settings(model)
    refuse_unknown(given, known_settings())
    for name in sorted(given.keys() - settings.keys()):
        say(f"Note: the setting {name} has no effect on {model}.", verbose)
    return resolve(settings, given)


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
    check_destination(out, overwrite or (out / UNFINISHED / PLAN).is_file())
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
    begin(place, plan, overwrite or not any(place.glob("*.npz")), ["*"])
    with deferring_ctrl_c(verbose):
        try:
            fitted = fit_new(prepared.data, model, values, verbose, place / "epochs.npz")
            last = (
                None if interrupted() else refitted(prepared, model, values, fitted, verbose, place)
            )
        finally:
            if not (interrupted() or any(place.glob("*.npz"))):
                remove(place)
        if interrupted():
            return keep_interrupted(prepared, model, values, fitted, out, verbose)
        run = finish_run(prepared, model, values, fitted, last, out, verbose)
        (place / PLAN).unlink(missing_ok=True)
        remove(place)
        return run


def plan_for(prepared: Prepared, values: Mapping[str, Any]) -> dict[str, Any]:
    """What must stay the same for work to be resumed."""
    teacher = values["teacher"] and Run(values["teacher"]).info["sha256"]["model.keras"]
    sources = {"data": prepared.fingerprint(), "backend": keras.config.backend()}
    return {**values, **sources, "teacher": teacher}


def _train_along(prepared: Prepared, model: str, values: dict[str, Any]) -> None:
    """Take the steps that the first process takes, and leave the results to it."""
    refitted(prepared, model, values, fit_new(prepared.data, model, values, False), False)


def build(data: Split, model: str, values: Mapping[str, Any]) -> keras.Model:
    """The untrained model that these settings, and their seed, give."""
    keras.utils.set_random_seed(values["seed"])
    return MODELS[model](data.varied(values).schema, **pick(values, Wiring, MODELS[model]))


def fit_new(
    data: Split,
    model: str,
    values: Mapping[str, Any],
    verbose: bool,
    checkpoint: Path | None = None,
) -> Fitted:
    """Build a model and fit it. Whatever `hardware` it trains with, the result needs none."""
    if model == "sim" or any(map(values.get, _BY_CATEGORY)):
        feature = data.schema.category(values["category_feature"], "The setting hard_negatives")
        say(f"An item's category is its feature {feature.name}.", verbose)
    with hardware(**pick(values, hardware)):
        network = build(data, model, values)
        if distribution := keras.distribution.distribution():
            say(f"Training on {distribution.num_model_replicas} devices.", verbose)
        history = fit(
            network, data.varied(values), verbose, checkpoint=checkpoint, **pick(values, fit)
        )
    if values["precision"] or values["distribute"] != "none":
        network = copy_weights(network, build(data, model, values))
    return network, history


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


def variable_settings(*functions: Callable[..., Any]) -> dict[str, Setting]:
    """The settings in which models that are measured against each other may differ.

    They are those of batches and of fitting, and these functions'. The others choose the events,
    or how a model is measured on them.
    """
    batches = {name: s for name, s in settings_of(split).items() if name in Split.VARIABLE}
    fitting = settings_of(fit)
    del batches["seed"], fitting["objective"], fitting["validation_samples"]
    return batches | settings_of(*functions) | fitting
