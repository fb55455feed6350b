"""Builds the model that some settings describe, and fits it."""

from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_interest.data.splitting import Split
from keras_interest.layers import HardSearch
from keras_interest.models import Recommender
from keras_interest.models.builders import compose
from keras_interest.models.parts.inspecting import layers_of
from keras_interest.optimizers.moments import Moments, velocities_of
from keras_interest.progress import get_logger
from keras_interest.recommending.counting import default_signals
from keras_interest.settings.resolving import Settings
from keras_interest.settings.sections import Hardware
from keras_interest.training.devices import copy_weights, on_host, running_on
from keras_interest.training.fitting import fit_model

_logger = get_logger(__name__)


class Fitted(NamedTuple):
    """A trained model, what `fit` returned, and its optimizer's moments if they are at hand."""

    model: keras.Model
    history: dict[str, Any]
    moments: Moments | None = None


def build(data: Split, settings: Settings) -> Recommender:
    """Return the untrained model that these settings, and their seed, give."""
    keras.utils.set_random_seed(settings.splitting.seed)
    return compose(settings.builder, data.varied(settings.splitting).schema, settings.options)


def fit_new(data: Split, settings: Settings, checkpoint: Path | None = None) -> Fitted:
    """Build a model and fit it. Whatever hardware it trains on, the result needs none."""
    data = data.varied(settings.splitting)
    default_signals(data)  # A signal that the log doesn't allow is refused before training.
    by_category = ("category_bias", "prototype_events", "hard_negatives")
    with running_on(settings.hardware):
        network = build(data, settings)
        if any(map(settings.flat().get, by_category)) or any(layers_of(network, HardSearch)):
            name = data.settings.category_feature
            feature = data.schema.category(name, "The setting hard_negatives")
            _logger.info(f"An item's category is its feature {feature.name}.")
        if distribution := keras.distribution.distribution():
            _logger.info(f"Training on {distribution.num_model_replicas} devices.")
        history = fit_model(network, data, settings.fitting, checkpoint=checkpoint)
    return without_hardware(network, data, settings, history)


def without_hardware(
    network: keras.Model, data: Split, settings: Settings, history: dict[str, Any]
) -> Fitted:
    """Return a model that has just been fitted as one that needs no particular hardware."""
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
