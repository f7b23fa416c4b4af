"""Tiles of many precomputed kernels, which the caller has stacked on the last axis.

One kernel's entries then lie far apart, and reading kernel by kernel would fetch each line of
memory many times.
"""

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.sample import Lookup
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.tiles import CARRIER_AND_OFFSET, OFFSET_AND_CARRIER, SCALE, Rows

_LEAST_KERNELS = 16


def _lookups(rows: Rows) -> list[Lookup]:
    tables = [operand.values for operand in rows.operands if operand is not None]
    return [table for table in tables if isinstance(table, Lookup)]


def fill_stack(out: Array, kernels: KernelSet, left: Rows, right: Rows) -> bool:
    """Write every kernel's tile into out, or return False if the kernels are not of this kind."""
    lookups = _lookups(left)
    layers = [lookup.layer for lookup in lookups if lookup.layer is not None]
    if len(layers) < max(len(kernels), _LEAST_KERNELS):
        return False
    stack, _ = layers[0]
    if stack.strides[2] != stack.itemsize:
        return False
    positions = np.array([position for _, position in layers])
    is_whole = np.array_equal(positions, np.arange(stack.shape[2]))
    chosen = slice(None) if is_whole else positions
    columns = _lookups(right)[0].rows
    for i, row in enumerate(lookups[0].rows):
        out[:, i] = stack[row, columns].T[chosen]
    if left.carries or right.carries or kernels.normalize is not None:
        for k, tile in enumerate(out):
            tile *= left.terms[SCALE, k, :, None] * right.terms[SCALE, k]
            tile += left.terms[OFFSET_AND_CARRIER, k].T @ right.terms[CARRIER_AND_OFFSET, k]
    return True
