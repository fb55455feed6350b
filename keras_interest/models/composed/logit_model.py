"""Adapts Keras's stock methods to a model that returns a logit for each of a row's candidates."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest.layers._common import Tensor
from keras_interest.models.composed.compiling import (
    gives_probabilities,
    loss_for_logits,
    metric_for_logits,
)
from keras_interest.models.parts.inspecting import item_encoders
from keras_interest.schema.schema import Schema


class LogitModel(keras.Model):
    """The base of `Ranker`. It adapts arguments and refuses mistakes, and changes no step."""

    _weighs_rows_by_class = False

    def compile(self, *args: Any, **kwargs: Any) -> None:
        given = _by_name(super().compile, args, kwargs)
        if not gives_probabilities(self):
            loss = given["loss"] = _each(loss_for_logits, given.get("loss"))
            for kind in ("metrics", "weighted_metrics"):
                given[kind] = _each(lambda each: metric_for_logits(each, loss), given.get(kind))
        self._compile_as_given(**given)

    def _compile_as_given(self, **arguments: Any) -> None:
        super().compile(**arguments)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Compile a loaded model. Keras's own method refuses a class that defines `compile`."""
        self._compile_as_given(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        given = _by_name(super().fit, args, kwargs)
        self._require_encoding(given.get("x"), given.get("validation_data"))
        with self._weighing_classes(given):
            return super().fit(**given)

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        given = _by_name(super().train_on_batch, args, kwargs)
        with self._weighing_classes(given):
            return super().train_on_batch(**given)

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._require_encoding(x)
        return super().evaluate(x, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        self._require_encoding(x)
        return super().predict(x, *args, **kwargs)

    def save(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(filepath, str | os.PathLike) and str(filepath).endswith((".h5", ".hdf5")):
            raise ValueError(
                "A model can't be loaded again from Keras's legacy HDF5 format. Save it to a "
                f"`.keras` file, or only its weights with `save_weights`. Received: {filepath}"
            )
        super().save(filepath, *args, **kwargs)

    def _require_encoding(self, *data_sets: Any) -> None:
        schemas = [d.schema for d in data_sets if isinstance(getattr(d, "schema", None), Schema)]
        for encoder in item_encoders(self):
            for schema in schemas:
                encoder.require_encoding(schema)

    @contextmanager
    def _weighing_classes(self, given: dict[str, Any]) -> Iterator[None]:
        """Keras takes a row's labels for one class, one-hot. Ours are each a candidate's."""
        classes, labels = given.get("class_weight"), given.get("y")
        if classes and labels is not None and given.get("sample_weight") is None:
            labels = np.asarray(ops.convert_to_numpy(labels)).round()
            weights = np.select([labels == label for label in classes], list(classes.values()), 1)
            given |= {"class_weight": None, "sample_weight": weights.astype(np.float32)}
        self._weighs_rows_by_class = bool(given.get("class_weight"))
        try:
            yield
        finally:
            self._weighs_rows_by_class = False

    def _check_class_weight(self, y: Tensor, training: bool) -> None:
        if self._weighs_rows_by_class and training and tuple(y.shape[1:]) not in ((), (1,)):
            raise ValueError(
                "With a data set, `class_weight` needs one candidate in a row. For several, let "
                "the data set give a `sample_weight` `(B, C)`, or pass arrays."
            )


def _by_name(method: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    return dict(inspect.signature(method).bind_partial(*args, **kwargs).arguments)


def _each(function: Callable[[Any], Any], given: Any) -> Any:
    return None if given is None else keras.tree.map_structure(function, given)
