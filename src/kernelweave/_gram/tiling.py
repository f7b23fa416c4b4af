"""Cutting kernel matrices into tiles, and the passes over them that several layers share."""

from dataclasses import dataclass
from math import isqrt

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from kernelweave._arrays import Array, Table, spans
from kernelweave._data.sample import Sample
from kernelweave._kernels.base_kernels import Group
from kernelweave._kernels.device_tiles import makes_all, turn
from kernelweave._kernels.kernel_set import KernelSet, Rows
from kernelweave._kernels.measures import ColumnSum, Operand
from kernelweave._runtime.resources import Resources

_EDGE = 384  # a measure's tile and the sum that it adds to stay in a core's own cache
_SCRATCH_SHARE = 0.1
_COLUMN_SUM_COST = 4


def tile_edge(resources: Resources, depth: int = 4, longest: int = _EDGE) -> int:
    """The side of a tile, such that `depth` of them on every thread fit the budget's scratch."""
    per_entry = 8 * depth * resources.n_threads / _SCRATCH_SHARE
    if resources.memory.allows(per_entry * longest**2):
        return longest
    return min(longest, max(isqrt(int(resources.memory.total / per_entry)), 32))


def kernel_edge(kernels: KernelSet, resources: Resources, depth: int = 4) -> int:
    """The side of a tile of these kernels, on the device that makes it."""
    device, depth = resources.device, depth + len(kernels.products)
    if device.is_host:
        return tile_edge(resources, depth)
    # The rows of a tile are uploaded for it, and may be longer than it is wide.
    means = [one.column_means for one in kernels.representations if not one.is_sparse]
    alone = makes_all(kernels, device)  # then the host holds finished tiles, and no scratch
    most_rows = 2 * device.block_rows(sum(len(one) for one in means if one is not None), alone)
    longest = min(isqrt(device.tile_size(depth, alone)), most_rows)
    return tile_edge(resources, depth - 3 * alone, longest)


def measure_cost(kernels: KernelSet, group: Group) -> float:
    """The time of one value of a group's measure, in columns of a dense product."""
    representation = kernels.representations[group.representation]
    if not isinstance(group.measure, ColumnSum) or representation.column_means is None:
        return representation.cost
    return _COLUMN_SUM_COST * max(
        representation.cost, len(representation.column_means) * (not representation.is_sparse)
    )


def rows_at_once(sample: Sample, resources: Resources) -> int:
    """How many of these rows a thread may scale at a time, in a few representations."""
    if len(sample) == 1:
        return 1
    tables: list[Table] = [table for table in sample.tables if hasattr(table, "shape")]
    per_row = sum(t.nnz / t.shape[0] if sparse.issparse(t) else t.shape[1] for t in tables)
    size = 32 * (per_row + 1) * resources.n_threads / _SCRATCH_SHARE
    budgets = resources.memory, resources.device.memory
    if all(budget.allows(size * len(sample)) for budget in budgets):
        return len(sample)
    return max(int(min(budget.total for budget in budgets) / size), 1)


def upper_tiles(size: int, edge: int) -> list[tuple[slice, slice]]:
    blocks = spans(size, edge)
    return [(rows, columns) for k, rows in enumerate(blocks) for columns in blocks[k:]]


@dataclass
class Reference:
    """The training rows whose weighted mean in feature space is each kernel's centre."""

    sample: Sample
    weights: Array

    def shares(self, kernels: KernelSet) -> Array:
        """(n_base_kernels, n_rows): weights that sum to 1 over the rows that have the view."""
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
    edge, symmetric = kernel_edge(kernels, resources), operands is reference
    device = resources.device
    shares = device.put(shares, dtype)

    @turn(kernels, device)
    def sums(job: tuple[int, slice]) -> tuple[Array, Array]:
        position, rows = job
        group, left, right = kernels.groups[position], operands[position], reference[position]
        assert left is not None
        assert right is not None
        left = left[rows]
        across = np.zeros((len(group.positions), len(left.diag)))
        down = np.zeros((len(group.positions), shares.shape[1] * symmetric))
        for columns in spans(shares.shape[1], edge):
            if symmetric and columns.start < rows.start:
                continue
            for slot, (k, tile) in enumerate(kernels.raw(group, left, right[columns], device)):
                across[slot] += device.get(tile @ shares[k, columns])
                if symmetric and columns != rows:
                    down[slot, columns] = device.get(shares[k, rows] @ tile)
        return across, down

    needed = [position for position, operand in enumerate(operands) if operand is not None]
    jobs = [(position, rows) for rows in spans(n_rows, edge) for position in needed]
    means = np.zeros((len(kernels.base_kernels), n_rows))
    for batch in spans(len(jobs), 16):  # the results of all jobs together could be large
        results = resources.map(sums, jobs[batch], threads=n_rows * shares.shape[1] > 1 << 15)
        for (position, rows), (across, down) in zip(jobs[batch], results, strict=True):
            base_kernels = kernels.groups[position].positions
            means[base_kernels, rows] += across
            if symmetric:
                means[base_kernels] += down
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

    def fill(job: tuple[slice, slice]) -> None:
        out[job] = combined_tile(kernels, left[job[0]], right[job[1]], weights, resources)

    resources.map(fill, [(a, b) for a in spans(len(left), edge) for b in spans(len(right), edge)])
    return out


def combined_dot(
    kernels: KernelSet, left: Rows, right: Rows, weights: Array, coef: Array, resources: Resources
) -> Array:
    """(Σ weights[k] K_k)(left, right) @ coef, without holding the matrix."""
    edge, device = kernel_edge(kernels, resources), resources.device
    out = np.zeros((len(left), *coef.shape[1:]))
    right, coef = kernels.hold(right, device), device.put(coef, left.dtype)
    # Tiles that are wider than tall spread the cost of slicing and of calls further.
    width = edge * min(max(edge // max(len(left), 1), 2), 8)
    blocks = [(right[columns], coef[columns]) for columns in spans(len(right), width)]

    @turn(kernels, device)
    def add(rows: slice) -> None:
        block = kernels.put(left[rows], device)
        for columns, factors in blocks:
            resources.check()
            product = kernels.times(block, kernels.put(columns, device), weights, factors)
            out[rows] += device.get(product)

    resources.map(add, spans(len(left), edge))
    return out
