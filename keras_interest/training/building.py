"""From a model's name and its settings to a fitted model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras

from keras_interest.data.reading.events import read_events
from keras_interest.data.splitting import Split, split
from keras_interest.errors import InputError
from keras_interest.models import MODELS, Wiring
from keras_interest.progress import say
from keras_interest.settings.declarations import Setting, pick, refuse_unknown, resolve, settings_of
from keras_interest.training.devices import copy_weights, hardware
from keras_interest.training.fitting import fit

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


def variable_settings(*functions: Callable[..., Any]) -> dict[str, Setting]:
    """The settings in which models that are measured against each other may differ.

    They are those of batches and of fitting, and these functions'. The others choose the events,
    or how a model is measured on them.
    """
    batches = {name: s for name, s in settings_of(split).items() if name in Split.VARIABLE}
    fitting = settings_of(fit)
    del batches["seed"], fitting["objective"], fitting["validation_samples"]
    return batches | settings_of(*functions) | fitting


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
