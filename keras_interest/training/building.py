"""From a model's name and its settings to a fitted model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_interest.data.splitting import Split
from keras_interest.errors import InputError
from keras_interest.models import MODELS, Wiring
from keras_interest.optimizers.moments import Moments, velocities_of
from keras_interest.progress import get_logger
from keras_interest.settings.declarations import Setting, settings_of
from keras_interest.settings.resolving import Settings, refuse_unknown, resolve
from keras_interest.settings.sections import CatchingUp, Fitting, Hardware, Reading, Splitting
from keras_interest.training.devices import copy_weights, on_host, running_on
from keras_interest.training.fitting import fit_model

_logger = get_logger(__name__)


class Fitted(NamedTuple):
    """A trained model, what `fit` returned, and its optimizer's moments if they are at hand."""

    model: keras.Model
    history: dict[str, Any]
    moments: Moments | None = None


def builder_of(model: str) -> Callable[..., keras.Model]:
    """The entry of the model table."""
    if model not in MODELS:
        raise InputError(f"There is no model {model!r}. Choose among: {', '.join(MODELS)}.")
    return MODELS[model]


def known_settings(*models: str) -> dict[str, Setting]:
    """The settings of every section, and of these models; by default of all models."""
    builders = map(builder_of, models or MODELS)
    return settings_of(Reading, Splitting, Wiring, *builders, Fitting, CatchingUp, Hardware)


def variable_settings(*builders: Callable[..., Any]) -> dict[str, Setting]:
    """The settings in which models that are measured against each other may differ."""
    declared = settings_of(Splitting, *builders, Fitting)
    return {name: setting for name, setting in declared.items() if setting.scope == "model"}


def settings_for(model: str, given: Mapping[str, Any]) -> Settings:
    """Each of the model's settings: the given value, checked, or else the default."""
    declared = known_settings(model)
    refuse_unknown(given, known_settings())
    values = resolve(declared, given)
    builder = {name: values[name] for name in settings_of(Wiring, MODELS[model])}
    return Settings(
        model,
        Reading.of(values),
        Splitting.of(values),
        builder,
        Fitting.of(values),
        CatchingUp.of(values),
        Hardware.of(values),
    )


def note_unused(given: Mapping[str, Any], *models: str) -> None:
    """Say which of the given settings only other models have."""
    which = models[0] if len(set(models)) == 1 else "these models"
    for name in sorted(given.keys() - known_settings(*models).keys()):
        _logger.info(f"Note: the setting {name} has no effect on {which}.")


def build(data: Split, settings: Settings) -> keras.Model:
    """The untrained model that these settings, and their seed, give."""
    keras.utils.set_random_seed(settings.splitting.seed)
    return MODELS[settings.model](data.varied(settings.splitting).schema, **settings.builder)


def fit_new(data: Split, settings: Settings, checkpoint: Path | None = None) -> Fitted:
    """Build a model and fit it. Whatever hardware it trains on, the result needs none."""
    data, builder = data.varied(settings.splitting), settings.builder
    by_category = builder.get("category_bias") or builder["prototype_events"]
    if by_category or settings.model == "sim" or data.settings.hard_negatives:
        feature = data.schema.category(data.settings.category_feature, "The setting hard_negatives")
        _logger.info(f"An item's category is its feature {feature.name}.")
    with running_on(settings.hardware):
        network = build(data, settings)
        if distribution := keras.distribution.distribution():
            _logger.info(f"Training on {distribution.num_model_replicas} devices.")
        history = fit_model(network, data, settings.fitting, checkpoint=checkpoint)
    return without_hardware(network, data, settings, history)


def without_hardware(
    network: keras.Model, data: Split, settings: Settings, history: dict[str, Any]
) -> Fitted:
    """A model that has just been fitted, as one that needs no particular hardware."""
    plain = network
    if settings.hardware != Hardware():
        plain = copy_weights(network, build(data, settings))
    pairs = zip(
        velocities_of(network.optimizer, network.trainable_weights),
        plain.trainable_weights,
        strict=True,
    )
    # A sharded table has spare rows.
    velocities = [on_host(v)[tuple(map(slice, weight.shape))] for v, weight in pairs]
    return Fitted(plain, history, Moments(int(on_host(network.optimizer.iterations)), velocities))
