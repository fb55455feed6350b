from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    MaskConsumingLayer,
    Shape,
    Tensor,
    at_least_one_step,
    check_rank,
    resolve_mask,
    serializable,
    zero_padding,
)
from keras_interest.layers._fast.recurrence import fused_states, recurrence_of, uses_triton
from keras_interest.layers.augru_cell import AUGRUCell, Variant


@serializable
class AUGRU(MaskConsumingLayer):
    """Runs an attention-steered GRU over one sequence, once for each candidate.

        h_t = (1 − a_t·u_t)·h_{t−1} + a_t·u_t·c_t

    Candidates differ only in their attention `a`, so the sequence is projected once, before the
    loop, and never tiled. Padding, wherever it stands, leaves the state as it is; an empty
    sequence gives zeros. The weights and the variants are those of `AUGRUCell`.

    Args:
        units: Dimension of the state.
        variant: `"augru"`, `"agru"` or `"aigru"`.

    Examples:
        >>> sequence, attention = np.ones((2, 7, 8)), np.full((2, 5, 7), 1 / 7)
        >>> tuple(AUGRU(4)(sequence, attention).shape)
        (2, 5, 4)

    References:
        Zhou et al., 2019: https://arxiv.org/abs/1809.03672
    """

    def __init__(self, units: int, variant: Variant = "augru", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.variant = variant
        # `RNN` is the one loop that trains under XLA and exports on every backend.
        cell = _CandidatesCell(units, variant, dtype=self.dtype_policy)
        self.loop = keras.layers.RNN(cell, dtype=self.dtype_policy)

    def build(self, sequence_shape: Shape, attention_shape: Shape) -> None:
        check_rank("sequence", sequence_shape, "(B, T, D)")
        check_rank("attention", attention_shape, "(B, T)", "(B, C, T)")
        self.loop.build((None, None, sequence_shape[-1] + 1))

    def call(
        self, sequence: Tensor, attention: Tensor, sequence_mask: Tensor | None = None
    ) -> Tensor:
        """Return the last state.

        Args:
            sequence: `(B, T, D)`.
            attention: `(B, T)` or `(B, C, T)`.
            sequence_mask: `(B, T)`, false at padding.

        Returns:
            `(B, units)` or `(B, C, units)`.
        """
        single = len(attention.shape) == 2
        attention = attention[:, :, None] if single else ops.swapaxes(attention, 1, 2)
        real = resolve_mask(sequence, sequence_mask)
        projected = self.loop.cell.project(zero_padding(sequence, real))
        parts = [projected, real[:, :, None], zero_padding(attention, real)]
        parts = [at_least_one_step(ops.cast(part, self.compute_dtype)) for part in parts]
        run = self._fused if uses_triton(self.units, self.compute_dtype) else self._looped
        state = run(*parts)
        return state[:, 0] if single else state

    def _looped(self, projected: Tensor, real: Tensor, attention: Tensor) -> Tensor:
        rows, _, candidates = ops.shape(attention)
        start = ops.zeros((rows, candidates, self.units), self.compute_dtype)
        # `RNN` takes one sequence, so a step's three parts travel side by side.
        steps = ops.concatenate([projected, real, attention], axis=-1)
        return self.loop(steps, initial_state=start)

    def _fused(self, projected: Tensor, real: Tensor, attention: Tensor) -> Tensor:
        cell, gains = self.loop.cell, ops.swapaxes(attention, 1, 2)
        if self.variant != "aigru":
            return fused_states(recurrence_of(cell, projected, gains))[:, :, -1]
        # Attention scales the inputs here, so each candidate is a row of its own.
        rows, candidates, length = ops.shape(gains)
        inputs = ops.reshape(gains[..., None] * projected[:, None], (-1, length, 3 * self.units))
        form = recurrence_of(cell, inputs, ops.repeat(ops.swapaxes(real, 1, 2), candidates, 0))
        return ops.reshape(fused_states(form)[:, 0, -1], (rows, candidates, self.units))

    def compute_output_shape(self, sequence_shape: Shape, attention_shape: Shape) -> Shape:
        return (*attention_shape[:-1], self.units)


class _CandidatesCell(AUGRUCell):
    """Steps a state `(B, C, units)` with `[projected input, mask, C attention scores]`."""

    def call(self, inputs: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        width = self.gates * self.units
        if inputs.shape[1] is None:
            projected, real, attention = (
                inputs[:, :width],
                inputs[:, width, None],
                inputs[:, width + 1 :],
            )
        else:
            # Unlike slices, a split has a gradient that TensorFlow needn't pad with zeros.
            projected, real, attention = ops.split(inputs, [width, width + 1], axis=1)
        state = states[0]
        stepped = self.step(ops.expand_dims(projected, 1), ops.expand_dims(attention, 2), state)
        if self.variant == "aigru":
            # In the other variants, padding's zero attention already keeps the state.
            stepped = ops.where(real[:, None] > 0, stepped, state)
        return stepped, [stepped]
