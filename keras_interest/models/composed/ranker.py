"""The model class that every builder returns."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest._private import accept_from_outer_calls
from keras_interest.layers._common import Tensor, in_process_only, serializable
from keras_interest.layers._table import Table
from keras_interest.losses._slate import read_by, y_true_for
from keras_interest.losses.corrected_softmax import log_q_corrected
from keras_interest.models.composed.compiling import (
    check_every_lookup,
    gives_probabilities,
    loss_for_logits,
    metric_for_logits,
)
from keras_interest.models.composed.sparse_step import is_replicated, sparse_step
from keras_interest.models.parts.calibration import Calibration, calibration_of
from keras_interest.models.parts.input_encoder import input_for
from keras_interest.models.parts.inspecting import item_encoders
from keras_interest.optimizers.row_sparse import RowSparse, adam_in
from keras_interest.schema.inputs import EXPECTED_COUNTS, IDS, PLACES, SLOTS
from keras_interest.schema.schema import Schema

SPARSE_ROWS = 50_000


@serializable
class Ranker(keras.Model):
    """A functional model with sparse embedding updates. Build it as you would a `keras.Model`.

    It returns logits. So in `compile`, `"binary_crossentropy"`, `"AUC"` and `"accuracy"` stand for
    their forms for logits, and a loss or a metric that expects probabilities is refused.
    `class_weight` weighs each candidate. Batches that another schema encoded are refused.

    A CTR model's loss is that of its logits as the log would show them: with position bias and
    down-sampling, for each label by its weight.

    Compiled with Adam, AdamW or `AveragedAdam`, a step costs nothing for the rows of a large
    `IdEmbedding` that its batch doesn't look up. `optimizer` is then a wrapper of the given one.

    With `ε` above 0, each step also pays the compiled loss at the worst nearby embeddings:

        L = L(w) + L(w + δ), with δ_j = ε·‖w_j‖·g_j / ‖g_j‖ and g = ∇L(w)

    `w_j` is a row of any weight that is named `embeddings`, as Keras's `Embedding` names its table.
    `δ` grows with the row, so that the model can't escape it by making its rows longer.

    Args:
        *args: The inputs and the outputs.
        adversarial_epsilon: `ε`, usually 0.1 to 0.3. A step then takes three passes, not one,
            and updates whole tables.
        sparse_rows: A table of this many rows or more is large. With 0, none is.
        **kwargs: Those of `keras.Model`.

    References:
        He et al., 2018: https://arxiv.org/abs/1808.03908
    """

    # The `Wiring` that has built this model, if one has. A default retriever shares its layers.
    wiring: Any = None
    optimizer: Any
    train_function: Any

    def __init__(
        self,
        *args: Any,
        adversarial_epsilon: float = 0.0,
        sparse_rows: int = SPARSE_ROWS,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if not adversarial_epsilon >= 0:
            raise ValueError(
                "`adversarial_epsilon` must be 0 or more. "
                f"Received: adversarial_epsilon={adversarial_epsilon}"
            )
        self.adversarial_epsilon = adversarial_epsilon
        self.sparse_rows = sparse_rows
        self._weighs_rows_by_class = False
        accept_from_outer_calls(self, "places")

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if isinstance(inputs, dict) and isinstance(self.input, dict):
            # A batch also holds values for the loss, and inputs that only other models take.
            places, inputs = inputs.get(PLACES), {n: inputs[n] for n in self.input if n in inputs}
            if places is not None:
                return self(inputs, training=training, places=places)  # See `LatestState`.
        return super().call(inputs, training=training, mask=mask)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        given = _by_name(super().compile, args, kwargs)
        if not gives_probabilities(self):
            loss = given["loss"] = _each(loss_for_logits, given.get("loss"))
            for kind in ("metrics", "weighted_metrics"):
                given[kind] = _each(lambda each: metric_for_logits(each, loss), given.get(kind))
        self._compile_as_given(**given)

    def _compile_as_given(self, **arguments: Any) -> None:
        super().compile(**arguments)
        check_every_lookup(self.optimizer)
        tables = self._large_tables()
        if not tables or self.optimizer is None or self.adversarial_epsilon or is_replicated():
            return
        if adam_in(self.optimizer) is None or self.optimizer.built:
            warnings.warn(
                f"Each step will update all {max(t.rows for t in tables):,} rows of a table. To "
                "update only a batch's rows, compile with a new Adam or AdamW, without `amsgrad`, "
                "`clipnorm`, `clipvalue`, `ema_overwrite_frequency` or gradient accumulation.",
                stacklevel=3,
            )
            return
        self.optimizer = RowSparse(self.optimizer, [table.embeddings for table in tables])

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Keras's own refuses a model that has its own `compile`."""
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

    def _large_tables(self) -> list[Table]:
        return [
            layer
            for layer in self._flatten_layers()
            if isinstance(layer, Table)
            and 0 < self.sparse_rows <= layer.rows
            and any(weight is layer.embeddings for weight in layer.trainable_weights)
        ]

    def train_step(self, *args: Any) -> Any:
        if isinstance(self.optimizer, RowSparse):
            return sparse_step(self, self._large_tables(), *args)
        quicker = keras.config.backend() == "tensorflow" and not is_replicated()
        if quicker and adam_in(self.optimizer) and self.trainable_variables:
            return sparse_step(self, [], *args)
        logs = super().train_step(*args)
        if keras.config.backend() == "torch":
            self._clear_losses()  # One that outlives the step breaks `torch.compile`'s graph.
        return logs

    def predict_step(self, *args: Any) -> Any:
        token = in_process_only.set(True)
        try:
            return super().predict_step(*args)
        finally:
            in_process_only.reset(token)

    def make_train_function(self, force: bool = False) -> None:
        earlier = self.train_function
        super().make_train_function(force)
        stock = type(self).train_step is Ranker.train_step
        stock = stock and not isinstance(self.optimizer, RowSparse)
        compiled = self.jit_compile and self.train_function is not earlier
        if stock and compiled and keras.config.backend() == "torch" and not is_replicated():
            from keras_interest._private import with_gradients_traced

            self.train_function = with_gradients_traced(self.train_function)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if self._weighs_rows_by_class and training and tuple(y.shape[1:]) not in ((), (1,)):
            raise ValueError(
                "With a data set, `class_weight` needs one candidate in a row. For several, let "
                "the data set give a `sample_weight` `(B, C)`, or pass arrays."
            )
        loss = self._task_loss(x, y, y_pred, sample_weight, training)
        variables = self.trainable_variables
        tables = {i: v.value for i, v in enumerate(variables) if v.name == "embeddings"}
        symbolic = keras.backend.is_keras_tensor(keras.tree.flatten(y_pred)[0])
        if not (training and self.adversarial_epsilon and tables) or symbolic:
            return loss
        state = [variable.value for variable in self.non_trainable_variables]

        def loss_at(tables: dict[int, Tensor]) -> Tensor:
            # A stateless call leaves Dice's statistics alone, and repeats its dropout.
            weights = [tables.get(i, variable.value) for i, variable in enumerate(variables)]
            logits, _ = self.stateless_call(weights, state, x, training=True)
            return self._task_loss(x, y, logits, sample_weight, training) - sum(self.losses)

        gradients = ops.grad(loss_at)(tables)
        steps = {i: self._step(tables[i], gradients[i]) for i in tables}
        return loss + loss_at({i: tables[i] + ops.stop_gradient(steps[i]) for i in tables})

    def _task_loss(self, x: Any, y: Tensor, logits: Tensor, weights: Any, training: bool) -> Tensor:
        if isinstance(x, dict) and EXPECTED_COUNTS in x and read_by(self.loss) is None:
            logits = log_q_corrected(logits, x[EXPECTED_COUNTS], ops.equal(y, 0))
        if (calibration := calibration_of(self)) and not calibration.is_plain:
            # A teacher's logits are of the same kind as the model's own.
            name, slots = read_by(self.loss), x.get(SLOTS)
            x = x | {n: calibration.as_logged(x[n], slots) for n in x.keys() & {name}}
            y, weights = calibration.loss_rows(y, weights, logits)
            logits = calibration.as_logged(logits, slots)
        return super().compute_loss(x, y_true_for(self.loss, x, y), logits, weights, training)

    def _step(self, table: Tensor, gradient: Tensor) -> Tensor:
        gradient = ops.convert_to_tensor(gradient, sparse=False)
        direction = ops.divide_no_nan(gradient, ops.norm(gradient, axis=-1, keepdims=True))
        return self.adversarial_epsilon * ops.norm(table, axis=-1, keepdims=True) * direction

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | training_options(self)


def _by_name(method: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    return dict(inspect.signature(method).bind_partial(*args, **kwargs).arguments)


def _each(function: Callable[[Any], Any], given: Any) -> Any:
    return None if given is None else keras.tree.map_structure(function, given)


def as_ranker(model: keras.Model, schema: Schema | None) -> keras.Model:
    """Return any Keras model as a functional one from a dict of inputs, calibrated for CTR.

    Raises:
        ValueError: When it doesn't take the schema's inputs, or returns no logit for each candidate.
    """
    if isinstance(model, keras.Function):
        inputs, logits = {x.name: x for x in model.inputs}, model.output
    elif schema is not None:
        inputs = {name: input_for(schema, name) for name in schema.inputs}
        logits = model(inputs)
    else:
        raise ValueError(f"The model {model.name!r} isn't functional, so `schema` is needed.")
    offered = inputs.keys() if schema is None else schema.inputs.keys()
    if not set(IDS.values()) <= inputs.keys() <= offered:
        raise ValueError(
            "A ranker's inputs must be `history` and `candidates`, and any others that are named "
            f"as the schema's. Received: {sorted(inputs)}"
        )
    tasks = None if schema is None else len(schema.tasks)
    shape = getattr(logits, "shape", ())
    if len(shape) < 2 or (tasks and shape[2:] != (tasks,) * (tasks > 1)):
        raise ValueError(
            "A ranker must return one tensor of logits: `(B, C)`, or `(B, C, K)` for several "
            f"labels. Received: {logits}"
        )
    if isinstance(model, keras.Function) and gives_probabilities(model):
        raise ValueError("A ranker must return logits. Leave its last sigmoid or softmax out.")
    if schema is not None and schema.has_labels and calibration_of(model) is None:
        logits = Calibration(schema.tasks, len(schema.positions), name="own-calibration")(logits)
    elif isinstance(model, keras.Function) and isinstance(model.input, dict):
        return model
    name = model.name if isinstance(model, keras.Function) else f"{model.name}-ranker"
    return Ranker(inputs, logits, name=name, **training_options(model))


def training_options(model: keras.Model) -> dict[str, Any]:
    """Return the arguments that a `Ranker` was made with, and none for another model."""
    names = ("adversarial_epsilon", "sparse_rows") if isinstance(model, Ranker) else ()
    return {name: getattr(model, name) for name in names}
