"""Dot products of dense rows that are mostly zeros, at the cost of the nonzeros alone.

The right-hand rows are laid out in panels of PANEL rows, transposed. One panel stays in the
first-level cache while every left-hand row passes over it, with its sums in registers.
"""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from kernelweave._arrays import Array
from kernelweave._runtime.compiled.tools import Intrinsic, compiled, typed_intrinsic

PANEL = 64


def as_panels(rows: Array) -> Array:
    """(n_panels, n_columns, PANEL), padded with zeros and starting on a cache line."""
    n_rows, width = rows.shape
    count = (n_rows + PANEL - 1) // PANEL
    size = count * width * PANEL
    memory = np.zeros(size + PANEL, rows.dtype)
    start = (-memory.ctypes.data % 64) // memory.itemsize
    panels = memory[start : start + size].reshape((count, width, PANEL))
    _fill_panels(panels, rows)
    return panels


@compiled
def _fill_panels(panels: Array, rows: Array) -> None:
    for i in range(len(rows)):
        row = rows[i]
        panel = panels[i // PANEL]
        for k in range(len(row)):
            panel[k, i % PANEL] = row[k]


@typed_intrinsic
def _mix(
    typing_context: object,
    out: types.Array,
    at: types.Integer,
    panel: types.Array,
    columns: types.Array,
    factors: types.Array,
    ends: types.UniTuple,
) -> Intrinsic:
    """out[at : at + PANEL] = Σ factors[k] panel[columns[k]], for k between the two ends."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        def data_of(position: int) -> ir.Value:
            array = context.make_array(signature.args[position])
            return array(context, builder, arguments[position]).data

        target = data_of(0)
        source = data_of(2)
        positions = data_of(3)
        weights = data_of(4)
        vector = ir.VectorType(context.get_value_type(out.dtype), PANEL)
        lane = ir.IntType(32)
        total = cgutils.alloca_once_value(builder, vector(None))
        start, stop = cgutils.unpack_tuple(builder, arguments[5])
        with cgutils.for_range(builder, stop, start=start) as loop:
            offset = builder.mul(builder.load(builder.gep(positions, [loop.index])), lane(PANEL))
            line = builder.bitcast(builder.gep(source, [offset]), vector.as_pointer())
            factor = builder.load(builder.gep(weights, [loop.index]))
            first = builder.insert_element(vector(None), factor, lane(0))
            spread = builder.shuffle_vector(first, first, ir.VectorType(lane, PANEL)(None))
            product = builder.fmul(spread, builder.load(line, align=4), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        place = builder.bitcast(builder.gep(target, [arguments[1]]), vector.as_pointer())
        builder.store(builder.load(total), place, align=4)
        return context.get_dummy_value()

    pair = types.UniTuple(types.int64, 2)
    return types.none(out, types.int64, panel, columns, factors, pair), generate


def nonzeros(rows: Array) -> tuple[Array, Array, Array]:
    """The rows in CSR form: where each starts, and its nonzeros' columns and values."""
    size = _count_nonzeros(rows) + 1  # a last zero is written before it is passed over
    starts = np.zeros(len(rows) + 1, np.int64)
    columns = np.empty(size, np.int32)
    values = np.empty(size, rows.dtype)
    _fill_nonzeros(starts, columns, values, rows)
    return starts, columns, values


@compiled
def _count_nonzeros(rows: Array) -> int:
    count = 0
    for value in rows.flat:
        count += value != 0
    return count


@compiled
def _fill_nonzeros(starts: Array, columns: Array, values: Array, rows: Array) -> None:
    count = 0
    for i in range(len(rows)):
        row = rows[i]
        for k in range(len(row)):
            # Every entry is written, and a zero then overwritten: a branch would be mispredicted.
            columns[np.uint64(count)] = k
            values[np.uint64(count)] = row[k]
            count += row[k] != 0
        starts[i + 1] = count


@compiled
def multiply(
    out: Array, starts: Array, columns: Array, values: Array, panels: Array, size: int
) -> None:
    """The dot products of rows in CSR form with the `size` rows in panels.

    `out` is flat, with room for PANEL numbers more than that.
    """
    height = len(starts) - 1
    # The last panel goes first: what it writes past a row's end, the first one overwrites.
    for position in range(len(panels) - 1, -1, -1):
        panel = panels[position]
        for i in range(height):
            at = i * size + position * PANEL
            _mix(out, at, panel, columns, values, (starts[i], starts[i + 1]))
