"""Finds the builder that a command names, and resolves its settings."""

from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_interest.errors import InputError
from keras_interest.models import MODELS, Wiring
from keras_interest.progress import get_logger
from keras_interest.settings.declarations import Setting, settings_of
from keras_interest.settings.resolving import Settings, refuse_unknown, resolve
from keras_interest.settings.sections import CatchingUp, Fitting, Hardware, Reading, Splitting

_logger = get_logger(__name__)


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
