"""The operands of rows that are compared only with each other, as the training rows are.

A measure costs a pass over the columns for each pair of rows, and a fit asks for it again for the
kernels' centres, for their weights and for every mix of them. So for a wide view it is computed
once and stored, in place of the scaled rows, which are larger than it and need never exist whole.
"""

from functools import partial

import numpy as np

from kernelweave._arrays import Array, Table, spans
from kernelweave._data.sample import Lookup, Sample
from kernelweave._kernels.base_kernels import Group
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.measures import Measure
from kernelweave._kernels.operand import Operand
from kernelweave._kernels.representation import Representation
from kernelweave._runtime import compiled, sizes
from kernelweave._runtime.resources import Resources

# Costs are in columns of a dense product. A cheaper measure is as quick to compute as to read.
_LEAST_COST = 100
# For measures that are larger than their rows: a share of the budget, and a size in all.
_SPARE_SHARE = 0.1
_MOST_SPARE = 2 * 10**8
_BLOCK_ROWS = 256
_PANEL_SHARE = 0.5  # of the free memory


def training_operands(
    kernels: KernelSet, sample: Sample, dtype: np.dtype, resources: Resources
) -> list[Operand | None]:
    """An operand for each group, as from `KernelSet.operands`, counted against the budget."""
    by_representation: dict[int, list[Group]] = {}
    for group in kernels.groups:
        by_representation.setdefault(group.representation, []).append(group)
    stored = _worth_storing(kernels, by_representation, sample, dtype, resources)
    operands: list[Operand | None] = []
    for position, groups in by_representation.items():
        representation = kernels.representations[position]
        measures = [group.measure for group in groups]
        table = sample.tables[representation.source]
        if table is None:
            operands += [None] * len(groups)
        elif position in stored:
            operands += _stored(representation, measures, table, dtype, resources)
        else:
            size = representation.bytes_for(table, dtype)
            scale = partial(representation.transform, table, dtype)
            values = resources.memory.held(size, "The scaled views", scale)
            operands += [representation.operand(values, measure, dtype) for measure in measures]
    return operands


def _worth_storing(
    kernels: KernelSet,
    by_representation: dict[int, list[Group]],
    sample: Sample,
    dtype: np.dtype,
    resources: Resources,
) -> set[int]:
    """The representations whose measures take less room than their rows.

    A dictionary is mixed many times, so its costliest measures are stored too while there is room
    to spare.
    """
    if not resources.device.is_host:
        return set()
    matrix_size = len(sample) ** 2 * dtype.itemsize
    chosen = set()
    optional = []
    for position, groups in by_representation.items():
        representation = kernels.representations[position]
        table = sample.tables[representation.source]
        if table is None or not all(group.measure.is_arithmetic for group in groups):
            continue
        cost = np.mean([representation.cost(group.measure) for group in groups])
        if cost < _LEAST_COST:
            continue
        if len(groups) * matrix_size <= representation.bytes_for(table, dtype):
            chosen.add(position)
        elif kernels.base_kernels[groups[0].positions[0]].automatic:
            optional.append((cost, position))
    spent = 0
    for _, position in sorted(optional, reverse=True):
        spent += len(by_representation[position]) * matrix_size
        if spent <= _MOST_SPARE and resources.memory.allows(spent / _SPARE_SHARE):
            chosen.add(position)
    return chosen


def _panels(n_rows: int, n_bytes: int, resources: Resources) -> tuple[list[slice], list[slice]]:
    """Blocks of rows that take `n_bytes` once scaled, and the runs of blocks that fit at once."""
    memory = resources.memory
    height = min(sizes.tile_edge(resources), _BLOCK_ROWS)
    if memory.allows(n_bytes / _PANEL_SHARE):
        blocks = spans(n_rows, height)
        return blocks, [slice(0, len(blocks))]
    affordable = int(n_rows * memory.free * _PANEL_SHARE / n_bytes)
    height = int(np.clip(affordable // (4 * resources.n_threads), 1, height))
    held_rows = max(affordable - height * resources.n_threads, height)
    blocks = spans(n_rows, height)
    return blocks, spans(len(blocks), held_rows // height)


def _stored(
    representation: Representation,
    measures: list[Measure],
    table: Table,
    dtype: np.dtype,
    resources: Resources,
) -> list[Operand]:
    """Operands that hold these measures between all the rows of a table.

    A panel of scaled blocks is held at a time, which is all of them if they fit, and the blocks
    below it are scaled again as they pass.
    """
    n_rows = table.shape[0]
    what = "The products of a wide view's rows"
    matrices = [resources.memory.empty((n_rows, n_rows), dtype, what) for _ in measures]
    diags = np.empty((len(measures), n_rows), dtype)
    blocks, panels = _panels(n_rows, representation.bytes_for(table, dtype), resources)
    panel: dict[int, list[Operand]] = {}

    def scaled(block: int) -> list[Operand]:
        values = representation.transform(table[blocks[block]], dtype)
        return [representation.operand(values, measure, dtype) for measure in measures]

    def fill(block: int) -> None:
        below = panel[block] if block in panel else scaled(block)
        for k, measure in enumerate(measures):
            diags[k, blocks[block]] = below[k].diag
            for above in panel:
                if above > block:
                    break
                resources.check()
                tile: Array = measure.pairs(panel[above][k], below[k])
                compiled.tiles.place_symmetric(
                    matrices[k], tile, blocks[above].start, blocks[block].start
                )

    for part in panels:
        held = range(part.start, part.stop)
        panel.update(zip(held, resources.map(scaled, held), strict=True))
        resources.map(fill, range(part.start, len(blocks))[::-1])  # the longest jobs first
        panel.clear()
    lookups = [Lookup(np.arange(n_rows), matrix, training=True) for matrix in matrices]
    return list(map(Operand, lookups, diags))
