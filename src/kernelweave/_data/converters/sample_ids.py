"""A column of sample IDs, which a kernel looks up in its matrix."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.converters.base import SAMPLE_ID, Converter
from kernelweave._data.converters.column import Column


@dataclass(frozen=True)
class SampleId(Converter):
    """IDs as text, so that 7, 7.0 and "7" are one. Only an empty cell is a gap: NA may be an ID."""

    kind = SAMPLE_ID

    def read(self, column: Column) -> Array:
        values = [str(cell) or np.nan for cell in column.cells]
        return column.spread(np.array(values, object))


def as_ids(values: object) -> pd.Index:
    """Some labels or cells, spelled as IDs."""
    return pd.Index(SampleId().convert(Column(pd.Series(values))), dtype=object)
