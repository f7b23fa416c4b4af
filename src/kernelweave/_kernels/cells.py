"""Views whose cells reach their kernels as they are: sample IDs, strings, sets or graphs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from kernelweave._arrays import Array, Table
from kernelweave._data.converters.base import Converter
from kernelweave._data.converters.sample_ids import SampleId
from kernelweave._data.converters.words import AsGiven
from kernelweave._data.records import Records
from kernelweave._data.sample import ViewTable
from kernelweave._kernels.base_kernels import BaseKernel
from kernelweave._kernels.dictionary import Choice
from kernelweave._kernels.kernel import Function, Kernel, is_function, leaves_of
from kernelweave._kernels.measures import Measure
from kernelweave._kernels.representation import Representation
from kernelweave._kernels.similarity import Similarity
from kernelweave._transforms.scaling import Scaling
from kernelweave._transforms.stage import PASSTHROUGH
from kernelweave._transforms.training_view import TrainingView

_COST = 100  # of looking up a value, in columns of a dense product


def leaves_for(kernels: object, view: str) -> list[object]:
    """What the `kernels` argument lists for a view, with sums and products taken apart."""
    own = kernels.get(view) if isinstance(kernels, Mapping) else kernels
    leaves: list[object] = []
    for kernel in own if isinstance(own, list | tuple) else [own]:
        leaves += leaves_of(kernel) if isinstance(kernel, Kernel) else [kernel]
    return leaves


def cell_converter(kernels: object, transforms: object, view: str) -> Converter | None:
    """How a view is read if these arguments hand its cells to its kernels, and otherwise None."""
    leaves = leaves_for(kernels, view)
    step = transforms.get(view) if isinstance(transforms, Mapping) else transforms
    passes = isinstance(step, str) and step == PASSTHROUGH
    if any(isinstance(leaf, Similarity) for leaf in leaves):
        if isinstance(transforms, Mapping) and not (step is None or passes):
            raise ValueError(
                f"View {view!r} holds the IDs of a Similarity, and takes no transform."
            )
        return SampleId()
    has_function = any(isinstance(leaf, Function) or is_function(leaf) for leaf in leaves)
    return AsGiven() if passes and has_function else None


@dataclass
class CellRepresentation(Representation):
    """A view's cells as an array, which has one dimension if the view has one column.

    A row that lacks the view takes the cells of a training row, the `filler`, so that no kernel
    meets a gap. Its values then count for nothing.
    """

    _phrase = ""
    filler: Array = field(kw_only=True)

    def cost(self, measure: Measure) -> float:
        return _COST

    def transform(
        self, table: ViewTable, dtype: DTypeLike, order: Literal["C", "F"] = "C"
    ) -> Table:
        assert isinstance(table, Records)
        cells = table.frame.to_numpy(object, copy=True)
        cells[~table.present] = self.filler
        if all(isinstance(cell, int | float | np.number) for cell in self.filler):
            cells = pd.DataFrame(cells).infer_objects().to_numpy()
        return cells[:, 0] if len(self.filler) == 1 else cells


def cell_base_kernels(
    view: TrainingView, position: int, choices: list[Choice], representations: list[Representation]
) -> list[BaseKernel]:
    """The kernels of a view of cells. Their one representation is appended to the list."""
    if not choices:
        return []
    rows = np.flatnonzero(view.weights)
    records = view.table[rows]
    assert isinstance(records, Records)
    filler = records.frame.iloc[:1].to_numpy(object)[0]
    representation = CellRepresentation(position, view.name, position, Scaling(), filler=filler)
    representations.append(representation)
    cells = representation.transform(records, np.float64)

    def learned(leaf: Kernel) -> Kernel:
        return leaf._on_cells(cells, view.weights[rows], view.name)

    return [
        BaseKernel(one.name(view.name), len(representations) - 1, one.formula._mapped(learned))
        for one in choices
    ]
