"""Tiles of many precomputed kernels, which the caller has stacked on the last axis.

One kernel's entries then lie far apart, and reading kernel by kernel would fetch each line of
memory many times.
"""

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.sample import Lookup
from kernelweave._kernels.kernel_set import KernelSet, Rows

_LEAST_KERNELS = 16


def fill_stack(out: Array, kernels: KernelSet, left: Rows, right: Rows) -> bool:
    """Write every kernel's tile into out, or return False if the kernels are not of this kind."""
    tables = [getattr(operand, "values", None) for operand in left.operands]
    layers = [table.layer for table in tables if isinstance(table, Lookup) and table.layer]
    if len(layers) < max(len(kernels), _LEAST_KERNELS):
        return False
    stack, positions = layers[0][0], np.array([position for _, position in layers])
    if stack.strides[2] != stack.itemsize:
        return False
    assert left.operands[0] is not None
    assert right.operands[0] is not None
    rows, columns = left.operands[0].values.rows, right.operands[0].values.rows
    chosen = slice(None) if np.array_equal(positions, np.arange(stack.shape[2])) else positions
    for i, row in enumerate(rows):
        out[:, i] = stack[row, columns].T[chosen]
    if left.carries or right.carries or kernels.normalize is not None:
        for tile, own, other in zip(
            out, left.terms.swapaxes(0, 1), right.terms.swapaxes(0, 1), strict=True
        ):
            tile *= own[0, :, None] * other[0]
            tile += own[1:].T @ other[:0:-1]
    return True
