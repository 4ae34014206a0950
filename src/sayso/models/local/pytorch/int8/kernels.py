"""What lies between two int8 products, in one pass over each row: norm or gate, scaling, rotation and rounding.

numba compiles these on first use, and keeps the result on disk. A row's result depends on no other row.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import njit, prange, types
from numba.extending import intrinsic
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

LARGEST = 127
# The products take unsigned inputs.
ZERO = 128
_LANES = 32

# Sums may be reordered, so that loops are vectorised. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "nogil": True}


_ONE_AT_A_TIME = threading.Lock()
_this_thread = threading.local()


@contextmanager
def torchs_threads() -> Iterator[None]:
    """Call a kernel within this. Where numba finds no OpenMP, two calls at once would end the process."""
    count = torch.get_num_threads()
    with _ONE_AT_A_TIME:
        if getattr(_this_thread, "count", None) != count:  # Setting it takes longer than a small kernel does.
            numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
            if torch.get_num_threads() != count:  # As it starts, numba sets the count of the OpenMP that they share.
                torch.set_num_threads(count)
            _this_thread.count = count
        yield


def _compiled[F](**options: Any) -> Callable[[F], F]:
    decorator: Callable[[F], F] = njit(**_OPTIONS, **options)
    return decorator


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    try:
        return _compiled(parallel=True, cache=True)(function)
    except RuntimeError:  # No folder can be written, as in a read-only container.
        return _compiled(parallel=True)(function)


@kernel
def round_rows(
    inputs: Floats,
    is_normed: bool,
    epsilon: float,
    gains: Floats,
    shifts: Floats,
    width: int,
    rounded: Bytes,
    peaks: Floats,
) -> None:
    """Fills `rounded` and `peaks`. If `is_normed`, each row first goes through an RMS norm."""
    for index in prange(len(inputs)):
        given, row = inputs[index], np.empty(len(gains), np.float32)
        scale = np.float32(1 / math.sqrt(_mean_square(given) + epsilon) if is_normed else 1.0)
        for channel in range(len(row)):
            row[channel] = given[channel] * scale * gains[channel] + shifts[channel]
        peaks[index] = _rotate_and_round(row, width, rounded[index])


@kernel
def gate_and_round_rows(
    products: Floats,
    scales: Floats,
    bias: Floats,
    gains: Floats,
    shifts: Floats,
    width: int,
    rounded: Bytes,
    peaks: Floats,
) -> None:
    """SwiGLU. `products` has the gates and then the values, still without each row's scale and the `bias`."""
    channels = len(gains)
    gate_bias, value_bias = bias[:channels], bias[channels:]
    for index in prange(len(products)):
        gates, values, scale = products[index, :channels], products[index, channels:], scales[index]
        row = np.empty(channels, np.float32)
        for channel in range(channels):
            gate = silu(gates[channel] * scale + gate_bias[channel])
            row[channel] = gate * (values[channel] * scale + value_bias[channel]) * gains[channel] + shifts[channel]
        peaks[index] = _rotate_and_round(row, width, rounded[index])


@kernel
def gelu_and_round_rows(
    products: Floats,
    scales: Floats,
    bias: Floats,
    gains: Floats,
    shifts: Floats,
    width: int,
    rounded: Bytes,
    peaks: Floats,
) -> None:
    """GELU, by its usual approximation with tanh. `products` are still without each row's scale and the `bias`."""
    for index in prange(len(products)):
        given, scale, row = products[index], scales[index], np.empty(len(gains), np.float32)
        for channel in range(len(row)):
            value = given[channel] * scale + bias[channel]
            logit = value * (np.float32(1.5957691) + np.float32(0.0713548) * value * value)
            row[channel] = value / _one_over_sigmoid(logit) * gains[channel] + shifts[channel]
        peaks[index] = _rotate_and_round(row, width, rounded[index])


@_compiled()
def _mean_square(row: Floats) -> float:
    total = np.float32(0)
    for channel in range(len(row)):
        total += row[channel] * row[channel]
    return float(total) / len(row)


@_compiled(inline="always")
def silu(value: np.float32) -> np.float32:
    return value / _one_over_sigmoid(value)


@_compiled(inline="always")
def _one_over_sigmoid(value: np.float32) -> np.float32:
    """The C library's exp is not vectorised. This takes the Taylor series of exp(x / 64), and squares it six times."""
    small = min(max(-value, np.float32(-24)), np.float32(24)) * np.float32(1 / 64)
    power = np.float32(1 / 24) + small * np.float32(1 / 120)
    power = np.float32(1 / 2) + small * (np.float32(1 / 6) + small * power)
    power = np.float32(1) + small * (np.float32(1) + small * power)
    for _ in range(6):
        power *= power
    return np.float32(1) + power


@_compiled()
def _rotate_and_round(row: Floats, width: int, rounded: Bytes) -> float:
    """Returns the largest magnitude in the rotated row, which `LARGEST` stands for."""
    _walsh_hadamard(row, width)
    peak = _peak(row)
    scale = np.float32(LARGEST) / max(peak, np.float32(1e-30))
    for channel in range(len(row)):
        rounded[channel] = np.int32(np.rint(row[channel] * scale) + np.float32(ZERO))
    return float(peak) / math.sqrt(width)


@_compiled()
def _peak(row: Floats) -> np.float32:
    """Without their signs, floats are ordered as their bits are. That maximum is vectorised, and keeps a NaN."""
    bits, largest = row.view(np.int32), np.int32(0)
    for channel in range(len(bits)):
        largest = max(largest, np.int32(bits[channel] & 0x7FFFFFFF))
    return np.int32(largest).view(np.float32)


@_compiled()
def _walsh_hadamard(row: Floats, width: int) -> None:
    """The fast transform of each block of `width` channels, in place and not normalised."""
    stride = 1
    if width >= _LANES:
        for start in range(0, len(row), _LANES):
            _transform_lanes(row, start)  # type: ignore[call-arg]  # numba gives the first argument.
        stride = _LANES
    while stride < width:
        for start in range(0, len(row), 2 * stride):
            # A signed index is tested for being negative, which keeps a loop from being vectorised.
            for low in range(np.uint64(start), np.uint64(start + stride)):
                high = low + np.uint64(stride)
                row[low], row[high] = row[low] + row[high], row[low] - row[high]
        stride *= 2


@intrinsic
def _transform_lanes(typing_context: Any, row: Any, start: Any) -> Any:
    """The transform of `_LANES` channels from `start`. The compiler does not find these shuffles from a plain loop."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        floats, integers = ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(ir.IntType(32), _LANES)
        data = context.make_array(row)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), floats.as_pointer())
        vector = builder.load(address, align=4)
        for stride in 1, 2, 4, 8, 16:
            partners = builder.shuffle_vector(vector, vector, integers([lane ^ stride for lane in range(_LANES)]))
            signs = floats([-1.0 if lane & stride else 1.0 for lane in range(_LANES)])
            vector = builder.fadd(partners, builder.fmul(vector, signs))
        builder.store(vector, address, align=4)

    return types.void(row, start), build
