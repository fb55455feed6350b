"""A whole gated recurrence in one Triton kernel, and its gradient in another. For PyTorch.

Each program keeps a block of states and the recurrent weights on the chip for all steps. The
backward kernel computes the gates again from the saved states, and leaves the sums over rows to
PyTorch, so it needs no atomic additions and repeats exactly.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from keras_interest.layers._recurrence import Recurrence

_BLOCK = 16


def all_states(form: Recurrence) -> torch.Tensor:
    """The state after each step, `(B, C, T, H)`."""
    if not (form.inputs.is_cuda or triton.knobs.runtime.interpret):
        raise ValueError("KERAS_INTEREST_TRITON=1 needs a GPU. Unset it to run on the CPU.")
    exact = form.inputs.dtype == torch.float32 and not torch.backends.cuda.matmul.allow_tf32
    parts = (part.float().contiguous() for part in form)
    return _Fused.apply(*parts, "ieee" if exact else "tf32").to(form.inputs.dtype)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *arguments: Any) -> torch.Tensor:
        *parts, context.precision = arguments
        _, gains, kernel, _ = parts
        rows, candidates, length = gains.shape
        states = gains.new_zeros((rows, candidates, length + 1, kernel.shape[0]))
        _launch(_forward, context.precision, *parts, states)
        context.save_for_backward(*parts, states)
        return states[:, :, 1:]

    @staticmethod
    def backward(context: Any, d_states: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _, gains, kernel, _, states = saved = context.saved_tensors
        width = kernel.shape[0]
        # For each step: the gradients of the inputs' proposal, then of the state's three products.
        d_gates, d_gains = gains.new_empty((*gains.shape, 4 * width)), torch.empty_like(gains)
        _launch(_backward, context.precision, *saved, d_states.contiguous(), d_gates, d_gains)
        d_proposal, d_update, d_reset, d_product = d_gates.sum(1).split(width, -1)
        d_kernel = states[:, :, :-1].reshape(-1, width).T @ d_gates.flatten(0, 2)[:, width:]
        d_inputs = torch.cat([d_update, d_reset, d_proposal], -1)
        return d_inputs, d_gains, d_kernel, d_product.sum((0, 1)), None


def _launch(function: Any, precision: str, *tensors: torch.Tensor) -> None:
    (rows, candidates, length), width = tensors[1].shape, tensors[2].shape[0]
    if tensors[1].numel():
        # Triton's products need sides that are powers of two, and at least 16.
        padded = max(16, triton.next_power_of_2(width))
        grid = (triton.cdiv(rows * candidates, _BLOCK),)
        sizes = rows * candidates, candidates, length, width
        function[grid](*tensors, *sizes, _BLOCK, padded, precision, num_stages=1)


@triton.jit
def _tile(pairs, H, BLOCK: tl.constexpr, PADDED: tl.constexpr):
    """This program's pairs of a row and a candidate, the channels, and which of both exist."""
    pair = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)).to(tl.int64)[:, None]
    channel = tl.arange(0, PADDED)[None, :]
    return pair, channel, (pair < pairs) & (channel < H)


@triton.jit
def _weights(kernel, bias, H, PADDED: tl.constexpr):
    row, column = tl.arange(0, PADDED)[:, None], tl.arange(0, PADDED)[None, :]
    cells, inside = kernel + row * 3 * H + column, (row < H) & (column < H)
    w_u = tl.load(cells, inside, 0.0)
    w_r = tl.load(cells + H, inside, 0.0)
    w_c = tl.load(cells + 2 * H, inside, 0.0)
    return w_u, w_r, w_c, tl.load(bias + column, column < H, 0.0)


@triton.jit
def _gates(x, inside, h, w_u, w_r, w_c, b, H, PRECISION: tl.constexpr):
    u = tl.sigmoid(tl.load(x, inside, 0.0) + tl.dot(h, w_u, input_precision=PRECISION))
    r = tl.sigmoid(tl.load(x + H, inside, 0.0) + tl.dot(h, w_r, input_precision=PRECISION))
    product = tl.dot(h, w_c, input_precision=PRECISION) + b
    c = 2 * tl.sigmoid(2 * (tl.load(x + 2 * H, inside, 0.0) + r * product)) - 1  # tanh
    return u, r, product, c


# fmt: off
@triton.jit
def _forward(
    inputs, gains, kernel, bias, states, pairs, C, T, H,
    BLOCK: tl.constexpr, PADDED: tl.constexpr, PRECISION: tl.constexpr,
):
    # fmt: on
    pair, channel, inside = _tile(pairs, H, BLOCK, PADDED)
    w_u, w_r, w_c, b = _weights(kernel, bias, H, PADDED)
    h = tl.zeros((BLOCK, PADDED), tl.float32)
    for t in range(T):
        x = inputs + (pair // C * T + t) * 3 * H + channel
        u, _, _, c = _gates(x, inside, h, w_u, w_r, w_c, b, H, PRECISION)
        h += tl.load(gains + pair * T + t, pair < pairs, 0.0) * u * (c - h)
        tl.store(states + (pair * (T + 1) + t + 1) * H + channel, h, inside)


# fmt: off
@triton.jit
def _backward(
    inputs, gains, kernel, bias, states, d_states, d_gates, d_gains, pairs, C, T, H,
    BLOCK: tl.constexpr, PADDED: tl.constexpr, PRECISION: tl.constexpr,
):
    # fmt: on
    pair, channel, inside = _tile(pairs, H, BLOCK, PADDED)
    w_u, w_r, w_c, b = _weights(kernel, bias, H, PADDED)
    d_h = tl.zeros((BLOCK, PADDED), tl.float32)
    for back in range(T):
        t = T - 1 - back
        step = pair * T + t
        h = tl.load(states + (step + pair) * H + channel, inside, 0.0)
        x = inputs + (pair // C * T + t) * 3 * H + channel
        u, r, product, c = _gates(x, inside, h, w_u, w_r, w_c, b, H, PRECISION)
        gain = tl.load(gains + step, pair < pairs, 0.0)

        d_h += tl.load(d_states + step * H + channel, inside, 0.0)
        d_gain = d_h * u * (c - h)
        d_u = d_gain * gain * (1 - u)
        d_c = d_h * gain * u * (1 - c * c)
        d_r = d_c * product * r * (1 - r)
        tl.store(d_gains + step, tl.sum(d_gain, 1, keep_dims=True), pair < pairs)
        out = d_gates + step * 4 * H + channel
        tl.store(out, d_c, inside)
        tl.store(out + H, d_u, inside)
        tl.store(out + 2 * H, d_r, inside)
        tl.store(out + 3 * H, d_c * r, inside)

        d_h *= 1 - gain * u
        d_h += tl.dot(d_u, tl.trans(w_u), input_precision=PRECISION)
        d_h += tl.dot(d_r, tl.trans(w_r), input_precision=PRECISION)
        d_h += tl.dot(d_c * r, tl.trans(w_c), input_precision=PRECISION)
