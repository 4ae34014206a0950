"""A causal convolution and a linear recurrence, which numba compiles.

Both take one token at a time. So, unlike in a chunked scan, a token's sums do not depend on where its prompt was cut.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from sayso.models.local.pytorch.int8.kernels import Floats, kernel, silu

# The columns of a state do not affect one another. A strip of so many stays in the first cache for all of a node.
STRIP_COLUMNS = 32


@kernel
def convolve(inputs: Floats, weights: Floats, bias: Floats, has_silu: bool, outputs: Floats) -> None:
    """Depthwise. `weights` has a row for each tap, and `inputs` begins with the rows that the first output looks at."""
    for index in prange(len(outputs)):
        row = outputs[index]
        for channel in range(len(row)):
            row[channel] = bias[channel]
        for tap in range(len(weights)):
            given, weight = inputs[index + tap], weights[tap]
            for channel in range(len(row)):
                row[channel] += given[channel] * weight[channel]
        if has_silu:
            for channel in range(len(row)):
                row[channel] = silu(row[channel])


@kernel
def scan(
    queries: Floats, keys: Floats, values: Floats, gates: Floats, before: Floats, after: Floats, outputs: Floats
) -> None:
    """Takes the state from `before` to `after`. For each token and head, `gates` has a decay, a write and an erase:

        state = decay * state + outer(key, write * value - erase * (key @ state))
        output = query @ state

    A state has the shape (heads, strips, key size, columns), and values and outputs (tokens, heads, strips, columns).
    Neighbouring heads may share their queries and keys.
    """
    heads, strips, key_size, _ = before.shape
    for task in prange(heads * strips):
        head, strip = np.int64(task) // strips, np.int64(task) % strips
        key_head = head * keys.shape[1] // heads
        start, state = before[head, strip], after[head, strip]
        for row in range(key_size):
            for column in range(STRIP_COLUMNS):
                state[row, column] = start[row, column]
        for token in range(len(values)):
            query, key, value = queries[token, key_head], keys[token, key_head], values[token, head, strip]
            # numba gives the first argument.
            _advance(state, query, key, value, gates[token, head], outputs[token, head, strip])  # type: ignore[call-arg]


@intrinsic
def _advance(typing_context: Any, state: Any, query: Any, key: Any, value: Any, gates: Any, output: Any) -> Any:
    """One token of `scan`, on one strip. From plain loops, the compiler keeps the sums in memory, not in registers."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        typed = zip(signature.args, arguments, strict=True)
        arrays = [context.make_array(kind)(context, builder, each) for kind, each in typed]
        state, query, key, value, gates, output = (array.data for array in arrays)
        key_size = arrays[2].nitems
        floats, integers = ir.VectorType(ir.FloatType(), STRIP_COLUMNS), ir.VectorType(ir.IntType(32), STRIP_COLUMNS)
        state, value, output = (builder.bitcast(data, floats.as_pointer()) for data in (state, value, output))

        def broadcast(data: Any, index: Any) -> Any:
            first = builder.insert_element(floats(None), builder.load(builder.gep(data, [index])), cgutils.int32_t(0))
            return builder.shuffle_vector(first, first, integers(None))

        def add_product(total: Any, left: Any, right: Any) -> None:
            builder.store(builder.fadd(builder.load(total), builder.fmul(left, right)), total)

        decay, write, erase = (broadcast(gates, cgutils.intp_t(index)) for index in range(3))
        recalled, read = (cgutils.alloca_once_value(builder, floats(None)) for _ in range(2))  # type: ignore[no-untyped-call]
        with cgutils.for_range(builder, key_size) as loop:
            add_product(recalled, broadcast(key, loop.index), builder.load(builder.gep(state, [loop.index]), align=4))
        written = builder.fmul(write, builder.load(value, align=4))
        change = builder.fsub(written, builder.fmul(erase, builder.load(recalled)))
        with cgutils.for_range(builder, key_size) as loop:
            address = builder.gep(state, [loop.index])
            kept = builder.fmul(decay, builder.load(address, align=4))
            row = builder.fadd(kept, builder.fmul(broadcast(key, loop.index), change))
            builder.store(row, address, align=4)
            add_product(read, broadcast(query, loop.index), row)
        builder.store(builder.load(read), output, align=4)

    return types.void(state, query, key, value, gates, output), build
