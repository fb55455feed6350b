"""Finds the builder that a command names, resolves its settings, and builds its model."""

import hashlib
import inspect
import json
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import keras

from keras_interest._scratch import scratch_folder
from keras_interest.errors import InputError
from keras_interest.models import MODELS, Recommender, Wiring
from keras_interest.models.parts.inspecting import item_encoders
from keras_interest.models.transforms.copying import uncompiled
from keras_interest.progress import get_logger
from keras_interest.schema.schema import Schema
from keras_interest.settings.declarations import Setting, settings_of
from keras_interest.settings.resolving import Settings, refuse_unknown, resolve
from keras_interest.settings.sections import FinalFit, Fitting, Hardware, Reading, Splitting

_logger = get_logger(__name__)

Builder = Callable[..., keras.Model]

# The user's own builders that this process has been given, by name.
_given: dict[str, Builder] = {}


def builder_of(model: str | Builder) -> Builder:
    """Return the builder for a name in `MODELS`, a `package.module:function`, or a function."""
    if isinstance(model, str) and model in MODELS:
        return MODELS[model]
    if isinstance(model, str) and ":" not in model:
        raise InputError(
            f"There is no model {model!r}. Choose among: {', '.join(MODELS)}; or name a builder of "
            "your own, as in package.module:function."
        )
    try:
        builder = pkgutil.resolve_name(model) if isinstance(model, str) else model
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"The builder {model} can't be imported: {error}") from error
    if not callable(builder) or isinstance(builder, keras.Model):
        raise InputError(f"Give a function from a schema to a Keras model, not {model!r:.80}.")
    _given[name_of(builder)] = builder
    return builder


def name_of(builder: Builder) -> str:
    """Return the name under which a run records its builder."""
    function = getattr(builder, "func", builder)
    own = f"{function.__module__}:{getattr(function, '__qualname__', type(function).__name__)}"
    return next((name for name, each in MODELS.items() if each is builder), own)


def known_builder(name: str) -> Builder | None:
    """Return the built-in or already given builder of this name. It never imports one."""
    return MODELS.get(name) or _given.get(name)


def source_digest(builder: Builder) -> str | None:
    """Hash the source of a user's builder, so that work isn't resumed after it has been edited."""
    if builder not in MODELS.values():
        with suppress(OSError, TypeError):
            source = inspect.getsource(getattr(builder, "func", builder))
            return hashlib.sha256(source.encode()).hexdigest()
    return None


def sources_of(builder: Builder) -> tuple[Callable[..., Any], ...]:
    """Return what declares a builder's settings: itself, and `Wiring` if it takes `**shared`."""
    kinds = (parameter.kind for parameter in inspect.signature(builder).parameters.values())
    return (Wiring, builder) if inspect.Parameter.VAR_KEYWORD in kinds else (builder,)


def model_settings(builder: Builder) -> dict[str, Setting]:
    """Return the builder's own settings, and `shortlist`, which every model has."""
    declared = settings_of(*sources_of(builder))
    for name, setting in declared.items():
        try:
            json.dumps(setting.default)
        except TypeError as error:
            raise InputError(
                f"The keyword-only argument {name} of {name_of(builder)} is a setting, so it needs "
                "a default that JSON can hold, such as a number or text."
            ) from error
    return declared | {"shortlist": settings_of(Wiring)["shortlist"]}


def known_settings(*builders: Builder) -> dict[str, Setting]:
    """Return the settings of every section and of these builders; by default the built-in ones."""
    declared = settings_of(Reading, Splitting)
    for builder in builders or MODELS.values():
        declared |= model_settings(builder)
    return declared | settings_of(Fitting, FinalFit, Hardware)


def variable_settings(builder: Builder) -> dict[str, Setting]:
    """Return the settings in which models that are measured against each other may differ."""
    declared = settings_of(Splitting) | model_settings(builder) | settings_of(Fitting)
    return {name: setting for name, setting in declared.items() if setting.scope == "model"}


def settings_for(model: str | Builder, given: Mapping[str, Any]) -> Settings:
    """Return each of the model's settings: the given value, checked, or else the default."""
    builder = builder_of(model)
    declared = known_settings(builder)
    refuse_unknown(given, known_settings() | declared)
    values = resolve(declared, given)
    return Settings(
        name_of(builder),
        builder,
        Reading.of(values),
        Splitting.of(values),
        {name: values[name] for name in model_settings(builder)},
        Fitting.of(values),
        FinalFit.of(values),
        Hardware.of(values),
    )


def note_unused(given: Mapping[str, Any], *builders: Builder) -> None:
    """Say which of the given settings only other models have."""
    which = name_of(builders[0]) if len(set(builders)) == 1 else "these models"
    for name in sorted(given.keys() - known_settings(*builders).keys()):
        _logger.info(f"Note: the setting {name} has no effect on {which}.")


def compose(builder: Builder, schema: Schema, values: Mapping[str, Any]) -> Recommender:
    """Call the builder with its own among these settings, and put its model in a `Recommender`.

    Raises:
        InputError: When no run could hold that model.
    """
    declared = settings_of(*sources_of(builder))
    model = builder(schema, **{key: values[key] for key in declared if key != "shortlist"})
    name, shortlist = name_of(builder), values["shortlist"]
    if not isinstance(model, keras.Model):
        raise InputError(f"{name} must return a Keras model. It returned {model!r:.80}.")
    if isinstance(model, Recommender) and model.retriever and shortlist != 0:
        model.shortlist = shortlist or model.shortlist
        if schema.has_labels and model.calibration is None:
            raise InputError(f"{name}: To be calibrated, its `Recommender` needs `schema=schema`.")
    else:
        try:
            signals = model.signals if isinstance(model, Recommender) else ()
            model = Recommender(model, None, signals, shortlist=shortlist, schema=schema)
        except ValueError as error:
            raise InputError(f"{name}: {error}") from error
    if not item_encoders(model):
        raise InputError(f"With shortlist=0, {name} needs an `ItemEncoder` to hold the schema.")
    if name not in MODELS and keras.distribution.distribution() is None:
        _check_loadable(model, name)
    return model


def _check_loadable(model: keras.Model, name: str) -> None:
    """Find out before training whether a saved run could be opened again."""
    try:
        with scratch_folder() as scratch:
            uncompiled(model).save(scratch / "model.keras")
            keras.saving.load_model(scratch / "model.keras", compile=False, safe_mode=True)
    except (NotImplementedError, TypeError, ValueError) as error:
        first: BaseException = error
        while first.__context__:
            first = first.__context__
        cause = str(first).strip().partition("\n")[0].partition(". ")[0][:200]
        raise InputError(
            f"{name}: A run holds no code, and this model couldn't be saved and loaded again "
            f"({cause}). Use no `Lambda`. Give each class of your own the decorator "
            "`@keras.saving.register_keras_serializable()`, and a `get_config` with its arguments."
        ) from error
