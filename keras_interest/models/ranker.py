"""The model class that every builder returns."""

import warnings
from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import Tensor, serializable
from keras_interest.layers._table import Table
from keras_interest.models.sparse_step import is_replicated, sparse_step
from keras_interest.optimizers.row_sparse import RowSparse, adam_in

SPARSE_ROWS = 50_000


@serializable
class Ranker(keras.Model):
    """A functional model that trains large tables by row. Build it as you would a `keras.Model`.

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

    def compile(self, *args: Any, **kwargs: Any) -> None:
        super().compile(*args, **kwargs)
        tables = self._large_tables()
        if not tables or self.optimizer is None or self.adversarial_epsilon or is_replicated():
            return
        if adam_in(self.optimizer) is None or self.optimizer.built:
            warnings.warn(
                f"Each step will update all {max(t.rows for t in tables):,} rows of a table. To "
                "update only a batch's rows, compile with a new Adam or AdamW, without `amsgrad`, "
                "`clipnorm`, `clipvalue`, `ema_overwrite_frequency` or gradient accumulation.",
                stacklevel=2,
            )
            return
        self.optimizer = RowSparse(self.optimizer, [table.embeddings for table in tables])

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Keras's own refuses a model that has its own `compile`."""
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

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
        return super().train_step(*args)

    def make_train_function(self, force: bool = False) -> None:
        earlier = self.train_function
        super().make_train_function(force)
        stock = type(self).train_step is Ranker.train_step
        stock = stock and not isinstance(self.optimizer, RowSparse)
        compiled = self.jit_compile and self.train_function is not earlier
        if stock and compiled and keras.config.backend() == "torch" and not is_replicated():
            from keras_interest.models._torch_compile import with_gradients_traced

            self.train_function = with_gradients_traced(self.train_function)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        compiled_loss = super().compute_loss
        loss = compiled_loss(x, y, y_pred, sample_weight, training)
        variables = self.trainable_variables
        tables = {i: v.value for i, v in enumerate(variables) if v.name == "embeddings"}
        symbolic = keras.backend.is_keras_tensor(y_pred)
        if not (training and self.adversarial_epsilon and tables) or symbolic:
            return loss
        state = [variable.value for variable in self.non_trainable_variables]

        def loss_at(tables: dict[int, Tensor]) -> Tensor:
            # A stateless call leaves Dice's statistics alone, and repeats its dropout.
            weights = [tables.get(i, variable.value) for i, variable in enumerate(variables)]
            logits, _ = self.stateless_call(weights, state, x, training=True)
            return compiled_loss(x, y, logits, sample_weight, training) - sum(self.losses)

        gradients = ops.grad(loss_at)(tables)
        steps = {i: self._step(tables[i], gradients[i]) for i in tables}
        return loss + loss_at({i: tables[i] + ops.stop_gradient(steps[i]) for i in tables})

    def _step(self, table: Tensor, gradient: Tensor) -> Tensor:
        gradient = ops.convert_to_tensor(gradient, sparse=False)
        direction = ops.divide_no_nan(gradient, ops.norm(gradient, axis=-1, keepdims=True))
        return self.adversarial_epsilon * ops.norm(table, axis=-1, keepdims=True) * direction

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | training_options(self)


def training_options(model: keras.Model) -> dict[str, Any]:
    """The model's own arguments of `Ranker`, if it is one."""
    names = ("adversarial_epsilon", "sparse_rows") if isinstance(model, Ranker) else ()
    return {name: getattr(model, name) for name in names}
