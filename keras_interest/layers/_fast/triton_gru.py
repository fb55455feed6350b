"""A whole gated recurrence in one Triton kernel, and its gradient in another. For PyTorch.

Each program keeps a block of states on the chip for all steps. It fetches one recurrent matrix at a
time, from the cache, since all of them at once would overflow most GPUs' shared memory. The
backward kernel computes the gates again from the saved states, and leaves the sums over rows to
PyTorch, so it needs no atomic additions and repeats exactly.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource

_BLOCK = 16
_SIZES = ("pairs", "C", "T", "H")


def all_states(form: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return the state after each step of a `Recurrence`, `(B, C, T, H)`."""
    parts = (part.float().contiguous() for part in form)
    dtype = form[0].dtype
    return _Fused.apply(*parts, _precision(exact=dtype == torch.float32)).to(dtype)


def fits(width: int, exact: bool) -> bool:
    """Return whether both kernels fit this GPU's shared memory, for a state of this dimension."""
    if triton.knobs.runtime.interpret:
        return True
    if not torch.cuda.is_available():
        raise ValueError("KERAS_INTEREST_TRITON=1 needs a GPU. Unset it to run on the CPU.")
    driver = triton.runtime.driver.active
    card = driver.utils.get_device_properties(driver.get_current_device())
    needed = shared_bytes(driver.get_current_target(), width, _precision(exact))
    return needed <= card["max_shared_mem"]


@functools.cache
def shared_bytes(target: Any, width: int, precision: str) -> int:
    """Return the shared memory that the larger kernel needs on a GPU, which needn't be present."""
    constants = {"BLOCK": _BLOCK, "PADDED": _padded(width), "PRECISION": precision}

    def compiled(function: Any) -> Any:
        types = {name: "i32" if name in _SIZES else "*fp32" for name in function.arg_names}
        source = ASTSource(function, types | dict.fromkeys(constants, "constexpr"), constants)
        return triton.compile(source, target, _options(width))

    return max(compiled(function).metadata.shared for function in (_forward, _backward))


def _precision(exact: bool) -> str:
    # This setting shows `allow_tf32` too, whereas reading that raises once this has been set.
    return "ieee" if exact and torch.backends.cuda.matmul.fp32_precision != "tf32" else "tf32"


def _padded(width: int) -> int:
    """Round a width up to a power of two, and at least 16, as Triton's products need."""
    return max(16, triton.next_power_of_2(width))


def _options(width: int) -> dict[str, int]:
    return {"num_stages": 1, "num_warps": 8 if width > 64 else 4}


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
        grid = (triton.cdiv(rows * candidates, _BLOCK),)
        sizes = rows * candidates, candidates, length, width
        function[grid](*tensors, *sizes, _BLOCK, _padded(width), precision, **_options(width))


@triton.jit
def _tile(pairs, H, BLOCK: tl.constexpr, PADDED: tl.constexpr):
    """Return this program's (row, candidate) pairs, the channels, and a mask of those in range."""
    pair = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)).to(tl.int64)[:, None]
    channel = tl.arange(0, PADDED)[None, :]
    return pair, channel, (pair < pairs) & (channel < H)


@triton.jit
def _times(h, kernel, gate, H, PRECISION: tl.constexpr, TRANSPOSED: tl.constexpr = False):
    """Multiply `h` by one gate's recurrent matrix, or by its transpose."""
    row, column = tl.arange(0, h.shape[1])[:, None], tl.arange(0, h.shape[1])[None, :]
    cells = column * 3 * H + row if TRANSPOSED else row * 3 * H + column
    weights = tl.load(kernel + gate * H + cells, (row < H) & (column < H), 0.0)
    return tl.dot(h, weights, input_precision=PRECISION)


@triton.jit
def _gates(x, inside, h, kernel, b, H, PRECISION: tl.constexpr):
    u = tl.sigmoid(tl.load(x, inside, 0.0) + _times(h, kernel, 0, H, PRECISION))
    r = tl.sigmoid(tl.load(x + H, inside, 0.0) + _times(h, kernel, 1, H, PRECISION))
    product = _times(h, kernel, 2, H, PRECISION) + b
    c = 2 * tl.sigmoid(2 * (tl.load(x + 2 * H, inside, 0.0) + r * product)) - 1  # tanh
    return u, r, product, c


# fmt: off
@triton.jit(do_not_specialize=_SIZES)
def _forward(
    inputs, gains, kernel, bias, states, pairs, C, T, H,
    BLOCK: tl.constexpr, PADDED: tl.constexpr, PRECISION: tl.constexpr,
):
    # fmt: on
    pair, channel, inside = _tile(pairs, H, BLOCK, PADDED)
    b = tl.load(bias + channel, channel < H, 0.0)
    h = tl.zeros((BLOCK, PADDED), tl.float32)
    for t in range(T):
        x = inputs + (pair // C * T + t) * 3 * H + channel
        u, _, _, c = _gates(x, inside, h, kernel, b, H, PRECISION)
        h += tl.load(gains + pair * T + t, pair < pairs, 0.0) * u * (c - h)
        tl.store(states + (pair * (T + 1) + t + 1) * H + channel, h, inside)


# fmt: off
@triton.jit(do_not_specialize=_SIZES)
def _backward(
    inputs, gains, kernel, bias, states, d_states, d_gates, d_gains, pairs, C, T, H,
    BLOCK: tl.constexpr, PADDED: tl.constexpr, PRECISION: tl.constexpr,
):
    # fmt: on
    pair, channel, inside = _tile(pairs, H, BLOCK, PADDED)
    b = tl.load(bias + channel, channel < H, 0.0)
    d_h = tl.zeros((BLOCK, PADDED), tl.float32)
    for back in range(T):
        t = T - 1 - back
        step = pair * T + t
        h = tl.load(states + (step + pair) * H + channel, inside, 0.0)
        x = inputs + (pair // C * T + t) * 3 * H + channel
        u, r, product, c = _gates(x, inside, h, kernel, b, H, PRECISION)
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
        d_h += _times(d_u, kernel, 0, H, PRECISION, True)
        d_h += _times(d_r, kernel, 1, H, PRECISION, True)
        d_h += _times(d_c * r, kernel, 2, H, PRECISION, True)
