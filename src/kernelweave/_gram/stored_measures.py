"""The operands of rows that are compared only with each other, as the training rows are.

A measure costs a pass over the columns for each pair of rows, and a fit asks for it again for the
kernels' centres, for their weights and for every mix of them. So for a wide view it is computed
once and stored, in place of the scaled rows, which are larger than it and need never exist whole.
"""

from functools import partial

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._data.sample import Lookup, Sample
from kernelweave._gram.tiling import measure_cost, tile_edge
from kernelweave._kernels.base_kernels import Group
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.measures import ColumnSum, Dot, Operand
from kernelweave._runtime import compiled
from kernelweave._runtime.resources import Resources

# Costs are in columns of a dense product. A cheaper measure is as quick to compute as to read.
_LEAST_COST = 100
# For measures that are larger than their rows: a share of the budget, and a size in all.
_SPARE_SHARE, _MOST_SPARE = 0.1, 2 * 10**8
_BLOCK_ROWS = 256
_PANEL_SHARE = 0.5  # of the free memory


def training_operands(
    kernels: KernelSet, sample: Sample, dtype: np.dtype, resources: Resources
) -> list[Operand | None]:
    """As `KernelSet.operands`, and counted against the budget."""
    by_representation: dict[int, list[Group]] = {}
    for group in kernels.groups:  # those of a representation are adjacent
        by_representation.setdefault(group.representation, []).append(group)
    stored = _worth_storing(kernels, by_representation, sample, dtype, resources)
    operands: list[Operand | None] = []
    for position, groups in by_representation.items():
        representation = kernels.representations[position]
        if (table := sample.tables[representation.source]) is None:
            operands += [None] * len(groups)
        elif position in stored:
            operands += _stored(kernels, groups, sample, dtype, resources)
        else:
            size, scale = (
                representation.bytes_for(table, dtype),
                partial(representation.transform, table, dtype),
            )
            values = resources.memory.held(size, "The scaled views", scale)
            operands += [representation.operand(values, group.measure, dtype) for group in groups]
    return operands


def _worth_storing(
    kernels: KernelSet,
    by_representation: dict[int, list[Group]],
    sample: Sample,
    dtype: np.dtype,
    resources: Resources,
) -> set[int]:
    """The representations whose measures take less room than their rows. A dictionary is mixed many
    times, so its costliest measures are stored too while there is room to spare.
    """
    if not resources.device.is_host:
        return set()
    chosen, costly, size = set(), [], len(sample) ** 2 * dtype.itemsize
    for position, groups in by_representation.items():
        representation, measures = (
            kernels.representations[position],
            [type(g.measure) for g in groups],
        )
        table = sample.tables[representation.source]
        if table is None or not set(measures) <= {Dot, ColumnSum}:
            continue
        cost = np.mean([measure_cost(kernels, group) for group in groups])
        if cost >= _LEAST_COST and len(groups) * size <= representation.bytes_for(table, dtype):
            chosen.add(position)
        elif cost >= _LEAST_COST and kernels.base_kernels[groups[0].positions[0]].automatic:
            costly.append((cost, position))
    spent = 0
    for _, position in sorted(costly, reverse=True):
        spent += len(by_representation[position]) * size
        if spent <= _MOST_SPARE and resources.memory.allows(spent / _SPARE_SHARE):
            chosen.add(position)
    return chosen


def _stored(
    kernels: KernelSet, groups: list[Group], sample: Sample, dtype: np.dtype, resources: Resources
) -> list[Operand]:
    """The measures of one representation's groups. A panel of scaled blocks is held at a time, which is
    all of them if they fit, and the blocks below it are scaled again as they pass.
    """
    representation, memory, n_rows = (
        kernels.representations[groups[0].representation],
        resources.memory,
        len(sample),
    )
    table, shape = sample.tables[representation.source], (n_rows, n_rows)
    assert table is not None
    matrices = [memory.empty(shape, dtype, "The products of a wide view's rows") for _ in groups]
    diags = np.empty((len(groups), n_rows), dtype)
    size, height = representation.bytes_for(table, dtype), min(tile_edge(resources), _BLOCK_ROWS)
    held_rows = n_rows
    if not memory.allows(size / _PANEL_SHARE):
        affordable = int(n_rows * memory.free * _PANEL_SHARE / size)
        height = int(np.clip(affordable // (4 * resources.n_threads), 1, height))
        held_rows = max(affordable - height * resources.n_threads, height)
    blocks = spans(n_rows, height)

    def scaled(k: int) -> list[Operand]:
        values = representation.transform(table[blocks[k]], dtype)
        return [representation.operand(values, group.measure, dtype) for group in groups]

    def fill(k: int) -> None:
        below = panel[k] if k in panel else scaled(k)
        for g, (group, matrix) in enumerate(zip(groups, matrices, strict=True)):
            diags[g, blocks[k]] = below[g].diag
            for j in (j for j in panel if j <= k):
                resources.check()
                tile: Array = group.measure.pairs(panel[j][g], below[g])
                compiled.tiles.place_symmetric(matrix, tile, blocks[j].start, blocks[k].start)

    for part in spans(len(blocks), len(blocks) if held_rows == n_rows else held_rows // height):
        held = range(len(blocks))[part]
        panel = dict(zip(held, resources.map(scaled, held), strict=True))
        resources.map(fill, range(part.start, len(blocks))[::-1])  # the longest jobs first
        panel.clear()
    lookups = [Lookup(np.arange(n_rows), matrix, training=True) for matrix in matrices]
    return list(map(Operand, lookups, diags))
