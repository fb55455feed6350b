"""The model class that every builder returns, with its loss and its training step."""

import warnings
from typing import Any

import keras
from keras import ops

from keras_interest._private import (
    accept_from_outer_calls,
    clear_losses,
    layers_within,
    with_gradients_traced,
)
from keras_interest.layers._common import Tensor, in_process_only, serializable
from keras_interest.layers._table import Table
from keras_interest.losses._slate import read_by, y_true_for
from keras_interest.losses.corrected_softmax import log_q_corrected
from keras_interest.models.composed.compiling import (
    check_every_lookup,
)
from keras_interest.models.composed.logit_model import LogitModel
from keras_interest.models.composed.sparse_step import is_replicated, sparse_step
from keras_interest.models.parts.calibration import calibration_of
from keras_interest.optimizers.row_sparse import RowSparse, adam_in
from keras_interest.schema.inputs import EXPECTED_COUNTS, PLACES, SLOTS

SPARSE_ROWS = 50_000


@serializable
class Ranker(LogitModel):
    """The functional model that builders return. Build one as you would a `keras.Model`.

    Use it in place of `keras.Model` to get the following for a model of your own.

    It returns logits. So in `compile`, `"binary_crossentropy"`, `"AUC"` and `"accuracy"` stand for
    their forms for logits, and a loss or a metric that expects probabilities is refused.
    `class_weight` weighs each candidate. Batches that another schema encoded are refused.

    For a CTR model, position bias and the offset for down-sampling are added to the logits before
    the loss, and each label's loss is multiplied by its weight.

    With Adam, AdamW or `optimizers.AveragedAdam`, a step updates only those rows of a large
    `IdEmbedding` that its batch looks up. `optimizer` is then a wrapper of the given one.

    An `ε` above 0 turns on adversarial training, which adds the loss at perturbed embeddings:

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
    # Its encoded history and candidates, by name. A `JointPass` computes them once for two models.
    encodings: tuple[tuple[str, Tensor], ...] = ()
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
        accept_from_outer_calls(self, "places")

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if isinstance(inputs, dict) and isinstance(self.input, dict):
            # A batch also holds values for the loss, and inputs that only other models take.
            places, inputs = inputs.get(PLACES), {n: inputs[n] for n in self.input if n in inputs}
            if places is not None:
                return self(inputs, training=training, places=places)  # See `LatestState`.
        return super().call(inputs, training=training, mask=mask)

    def _compile_as_given(self, **arguments: Any) -> None:
        super()._compile_as_given(**arguments)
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

    def _large_tables(self) -> list[Table]:
        return [
            layer
            for layer in layers_within(self)
            if isinstance(layer, Table)
            and 0 < self.sparse_rows <= layer.rows
            and any(weight is layer.embeddings for weight in layer.trainable_weights)
        ]

    def train_step(self, *args: Any) -> Any:
        if isinstance(self.optimizer, RowSparse):
            return sparse_step(self, self._large_tables(), *args)
        on_tensorflow = keras.config.backend() == "tensorflow" and not is_replicated()
        if on_tensorflow and adam_in(self.optimizer) and self.trainable_variables:
            return sparse_step(self, [], *args)
        logs = super().train_step(*args)
        if keras.config.backend() == "torch":
            clear_losses(self)  # One that outlives the step breaks `torch.compile`'s graph.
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
            self.train_function = with_gradients_traced(self.train_function)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        self._check_class_weight(y, training)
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
        steps = {i: self._perturbation(tables[i], gradients[i]) for i in tables}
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

    def _perturbation(self, table: Tensor, gradient: Tensor) -> Tensor:
        gradient = ops.convert_to_tensor(gradient, sparse=False)
        direction = ops.divide_no_nan(gradient, ops.norm(gradient, axis=-1, keepdims=True))
        return self.adversarial_epsilon * ops.norm(table, axis=-1, keepdims=True) * direction

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | training_options(self)


def training_options(model: keras.Model) -> dict[str, Any]:
    """Return the arguments that a `Ranker` was made with, and none for another model."""
    names = ("adversarial_epsilon", "sparse_rows") if isinstance(model, Ranker) else ()
    return {name: getattr(model, name) for name in names}
