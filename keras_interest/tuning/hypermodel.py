"""One hypermodel, for every builder."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import keras_tuner

from keras_interest.data.splitting import Split
from keras_interest.errors import InputError
from keras_interest.evaluation.objectives import direction_of, objective_for
from keras_interest.models.builders import (
    Builder,
    builder_of,
    compose,
    sources_of,
    variable_settings,
)
from keras_interest.progress import shows_progress
from keras_interest.settings.declarations import settings_of, space_of
from keras_interest.settings.resolving import refuse_unknown, resolve
from keras_interest.settings.sampling import idle_settings
from keras_interest.settings.sections import Fitting, Splitting
from keras_interest.training.fitting import fit_model
from keras_interest.tuning.space import SearchSpace


class HyperModel(keras_tuner.HyperModel):
    """Builds and fits a model for any of KerasTuner's tuners. Call their `search` without data.

    Each hyperparameter is named as the setting that it varies. So a tuner's own `hyperparameters`
    can fix, narrow or add one, too. Each epoch logs every validation metric, as `val_<name>`.

    Args:
        model: A name in `keras_interest.models.MODELS`, or a builder of your own: a function from
            a schema to a model, whose keyword-only arguments are its settings. If it takes
            `**shared`, it gets those of `Wiring` too.
        data: The data that every trial uses. Its test split is never read.
        settings: Values to fix, which takes them out of the default space.
        space: Values to try, as lists or `Range`s. They narrow or extend the default space, which
            `searches` has given the builder and `Wiring`, with the usual settings of fitting.
        default_space: With False, only what `space` names is searched.

    Attributes:
        objective: For the tuner: the metric of the setting `objective`, and its direction.
        space: What is searched.
    """

    def __init__(
        self,
        model: str | Builder,
        data: Split,
        *,
        settings: Mapping[str, Any] | None = None,
        space: Mapping[str, Any] | None = None,
        default_space: bool = True,
    ) -> None:
        super().__init__()
        if data.validation is None:
            raise InputError("A search needs a validation split. Split the log without refit.")
        self.data = data
        self._builder = builder_of(model)

        fixed, variable = settings or {}, variable_settings(self._builder)
        known = variable | settings_of(Fitting)
        refuse_unknown(fixed, known)
        self._values = resolve(known, data.settings.flat("model") | dict(fixed))
        task, fitting = data.schema.task, Fitting.of(self._values)

        usual = space_of(Splitting, Fitting, *sources_of(self._builder)) if default_space else {}
        idle = idle_settings(task, Splitting.of(self._values), fitting)
        usual = {name: v for name, v in usual.items() if name not in {*fixed, *idle}}
        usual = {name: self._including_start(name, values) for name, values in usual.items()}
        self.space = SearchSpace(variable, usual | dict(space or {}), self._values)
        metric = objective_for(data.schema, fitting.objective)
        self._values["objective"] = metric  # Whatever a trial's model would choose for itself.
        self.objective = keras_tuner.Objective(f"val_{metric}", direction_of(metric))

    def _including_start(self, name: str, values: Any) -> Any:
        """Add the split's or the builder's own value to a list of the usual ones."""
        start = self._values[name]
        return [*values, start] if isinstance(values, list) and start is not None else values

    def settings_of(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        """Return a trial's settings of batches, the model and fitting, as `train` takes them."""
        self.space.declare(hp)
        return self._values | self.space.read(hp)

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        """Build a trial's `Recommender`, which `fit` compiles."""
        values = self.settings_of(hp)
        return compose(self._builder, self._batched(values).schema, values)

    def _batched(self, values: Mapping[str, Any]) -> Split:
        return self.data.varied(self.data.settings.updated(values))

    @shows_progress
    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: keras.Model,
        *,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        epochs: int | None = None,
        initial_epoch: int = 0,
        verbose: int | str = 0,
    ) -> keras.callbacks.History:
        """Train as `training.fit` does. `epochs`, as from Hyperband, outranks the setting."""
        values = self.settings_of(hp) | ({} if epochs is None else {"epochs": epochs})
        fit_model(model, self._batched(values), Fitting.of(values), callbacks, initial_epoch)
        return model.history
