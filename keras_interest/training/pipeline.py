"""The whole way from a log to a run folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from keras_interest._staging import staging_area
from keras_interest.data.log import EventLog
from keras_interest.data.reading import read_events
from keras_interest.data.splitting import Split, split
from keras_interest.data.tables import Source
from keras_interest.errors import InputError
from keras_interest.models import MODELS, Wiring, search_feature_of
from keras_interest.settings import Setting, pick, refuse_unknown, resolve, settings_of
from keras_interest.training.evaluation import evaluate
from keras_interest.training.fitting import fit
from keras_interest.training.progress import say
from keras_interest.training.run import Run, check_destination, write_run


def known_settings(*models: str) -> dict[str, Setting]:
    """The settings of reading, splitting, fitting, and these models; by default all models."""
    builders = [MODELS[name] for name in models or MODELS]
    return settings_of(read_events, split, Wiring, *builders, fit)


def train(
    events: Source,
    model: str,
    out: str | os.PathLike[str],
    items: Source | None = None,
    users: Source | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    verbose: bool = False,
) -> Run:
    """Read, split, build, fit and evaluate, and write a run folder.

    Args:
        events: The log.
        model: A name in `keras_interest.models.MODELS`.
        out: The run folder to write.
        items: The item table.
        users: The user table.
        settings: Keyword arguments of `read_events`, `split`, `Wiring`, the builder and `fit`.
            With `refit`, a second model trains on the validation part too, for as many epochs
            as the first one needed.
        overwrite: Whether an earlier run in `out` may be replaced.
        verbose: Whether to show progress, and say how the log was read.
    """
    if model not in MODELS:
        raise InputError(f"There is no model {model!r}. Choose among: {', '.join(MODELS)}.")
    given = settings or {}
    refuse_unknown(given, known_settings())
    values = resolve(known_settings(model), given)
    for name in sorted(given.keys() - values.keys()):
        say(f"Note: the setting {name} has no effect on {model}.", verbose)
    out = Path(out)
    check_destination(out, overwrite)

    log = read_events(events, items, users, **pick(values, read_events))
    say(log.describe(), verbose)
    with staging_area(out.resolve().parent):
        pass  # Learn now, not after training, whether the run can be written.

    data, network, history = _fit_new(log, model, values | {"refit": False}, verbose)
    metrics = {"validation": evaluate(network, data, "validation", verbose=verbose)}
    if values["refit"]:
        say("Training again, with the validation part included.", verbose)
        data, network, _ = _fit_new(log, model, values | {"epochs": history["best_epoch"]}, verbose)
    metrics |= {"test": evaluate(network, data, "test", verbose=verbose), "history": history}

    info = {"model": model, "log": log.summary()}
    return write_run(out, overwrite, network, data, info, values, metrics, log.titles())


def _fit_new(
    log: EventLog, model: str, values: Mapping[str, Any], verbose: bool
) -> tuple[Split, keras.Model, dict[str, Any]]:
    keras.utils.set_random_seed(values["seed"])
    data = split(log, **pick(values, split))
    say(data.describe(), verbose)
    if "search_feature" in values:
        feature = search_feature_of(data.schema, values["search_feature"])
        say(f"The model searches by the item feature {feature.name}.", verbose)
    network = MODELS[model](data.schema, **pick(values, Wiring, MODELS[model]))
    return data, network, fit(network, data, verbose, **pick(values, fit))
