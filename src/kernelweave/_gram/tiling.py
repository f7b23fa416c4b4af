"""Cutting kernel matrices into tiles, and the passes over them that several layers share."""

from dataclasses import dataclass
from itertools import product
from math import isqrt

import numpy as np
from numpy.typing import DTypeLike

from kernelweave._arrays import Array, is_sparse, spans
from kernelweave._data.sample import Sample
from kernelweave._kernels.device_tiles import makes_all, turn
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.operand import Operand
from kernelweave._kernels.tiles import Rows, values_times
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources

_THREADED_ENTRIES = 1 << 15


def kernel_edge(kernels: KernelSet, resources: Resources, depth: int = 4) -> int:
    """The side of a tile of these kernels, when a thread holds `depth` tiles at once."""
    device = resources.device
    depth += len(kernels.products)
    if device.is_host:
        return sizes.tile_edge(resources, depth)
    alone = makes_all(kernels, device)
    # The rows of a tile are uploaded for it, and may be longer than it is wide.
    row_length = sum(one.dense_width for one in kernels.representations)
    most_rows = 2 * device.block_rows(row_length, alone)
    longest = min(isqrt(device.tile_size(depth, alone)), most_rows)
    if alone:  # the host holds finished tiles, and no scratch
        depth -= 3
    return sizes.tile_edge(resources, depth, longest)


def rows_at_once(sample: Sample, resources: Resources) -> int:
    """How many of these rows a thread may scale at a time, in a few representations."""
    if len(sample) == 1:
        return 1
    numbers_per_row = 0.0
    for table in sample.tables:
        if is_sparse(table):
            numbers_per_row += table.nnz / table.shape[0]
        elif isinstance(table, np.ndarray):
            numbers_per_row += table.shape[1]
    return sizes.scaling_rows(len(sample), numbers_per_row, resources)


def upper_tiles(size: int, edge: int) -> list[tuple[slice, slice]]:
    """The rows and columns of each tile on or above the diagonal of a square matrix."""
    blocks = spans(size, edge)
    return [(rows, columns) for k, rows in enumerate(blocks) for columns in blocks[k:]]


def tile_size(place: tuple[slice, slice]) -> int:
    """The number of entries in the tile at these rows and columns."""
    rows, columns = place
    return (rows.stop - rows.start) * (columns.stop - columns.start)


@dataclass
class Reference:
    """The training rows whose weighted mean in feature space is each kernel's centre."""

    sample: Sample
    weights: Array

    def shares(self, kernels: KernelSet) -> Array:
        """For each base kernel, weights that sum to 1 over the rows that have its view."""
        weights = self.sample.present[kernels.sources] * self.weights
        return weights / weights.sum(axis=1, keepdims=True)


def row_means(
    kernels: KernelSet,
    operands: list[Operand | None],
    reference: list[Operand | None],
    shares: Array,
    n_rows: int,
    dtype: DTypeLike,
    resources: Resources,
) -> Array:
    """Each row's mean raw kernel value against the reference, as (n_base_kernels, n_rows)."""
    edge = kernel_edge(kernels, resources)
    device = resources.device
    n_columns = shares.shape[1]
    placed_shares = device.put(shares, dtype)
    symmetric = operands is reference  # then a tile serves for its mirror image too
    is_wide = device.is_host and not symmetric  # then few rows meet many columns at a time
    width = edge**2 // min(max(n_rows, 1), edge) if is_wide else edge

    @turn(kernels, device)
    def sums(job: tuple[int, slice]) -> tuple[Array, Array]:
        """One group's sums along some rows, and down their columns for the mirror image."""
        position, rows = job
        group = kernels.groups[position]
        left = operands[position]
        right = reference[position]
        assert left is not None
        assert right is not None
        left = left if n_rows <= edge else left[rows]
        across = np.zeros((len(group.positions), len(left)))
        down = np.zeros((len(group.positions), n_columns if symmetric else 0))
        for columns in spans(n_columns, width):
            if symmetric and columns.start < rows.start:
                continue
            others = right if n_columns <= width else right[columns]
            if is_wide:
                measure = group.measure.tile(left, others)
                for slot, k in enumerate(group.positions):
                    base = kernels.base_kernels[k]
                    coef = placed_shares[k, columns]
                    across[slot] += values_times(base, measure, left, others, coef)
                continue
            for slot, (k, tile) in enumerate(kernels.raw(group, left, others, device)):
                across[slot] += device.get(tile @ placed_shares[k, columns])
                if symmetric and columns != rows:
                    down[slot, columns] = device.get(placed_shares[k, rows] @ tile)
        return across, down

    needed = [position for position, operand in enumerate(operands) if operand is not None]
    jobs = [(position, rows) for rows in spans(n_rows, edge) for position in needed]
    means = np.zeros((len(kernels.base_kernels), n_rows))
    is_large = n_rows * n_columns > _THREADED_ENTRIES
    for batch in spans(len(jobs), 16):  # the results of all jobs together could be large
        results = resources.map(sums, jobs[batch], threads=is_large)
        for (position, rows), (across, down) in zip(jobs[batch], results, strict=True):
            bases = kernels.groups[position].positions
            means[bases, rows] += across
            if symmetric:
                means[bases] += down
    return means


def combined_tile(
    kernels: KernelSet, left: Rows, right: Rows, weights: Array, resources: Resources
) -> Array:
    """One tile of Σ weights[k] K_k, made on the device and brought to the host."""
    device = resources.device
    with turn(kernels, device):
        return device.get(kernels.combined(left, kernels.put(right, device), weights))


def combined_block(
    kernels: KernelSet, left: Rows, right: Rows, weights: Array, out: Array, resources: Resources
) -> Array:
    """Fill out with Σ weights[k] K_k between two sets of rows."""
    edge = kernel_edge(kernels, resources)

    def fill(place: tuple[slice, slice]) -> None:
        rows, columns = place
        out[place] = combined_tile(kernels, left[rows], right[columns], weights, resources)

    resources.map(fill, list(product(spans(len(left), edge), spans(len(right), edge))))
    return out


def combined_dot(
    kernels: KernelSet, left: Rows, right: Rows, weights: Array, coef: Array, resources: Resources
) -> Array:
    """(Σ weights[k] K_k)(left, right) @ coef, without holding the matrix."""
    edge = kernel_edge(kernels, resources)
    device = resources.device
    out = np.zeros((len(left), *coef.shape[1:]))
    right = kernels.hold(right, device)
    placed_coef = device.put(coef, left.dtype)
    # Tiles that are wider than tall spread the cost of slicing and of calls further.
    width = edge * min(max(edge // max(len(left), 1), 2), 8)
    blocks = [(right[columns], placed_coef[columns]) for columns in spans(len(right), width)]

    @turn(kernels, device)
    def add(rows: slice) -> None:
        block = kernels.put(left[rows], device)
        for columns, factors in blocks:
            resources.check()
            sums = kernels.times(block, kernels.put(columns, device), weights, factors)
            out[rows] += device.get(sums)

    resources.map(add, spans(len(left), edge))
    return out
