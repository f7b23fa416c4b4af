"""Columns whose cells are lists of numbers, such as embeddings."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.converters.base import VECTOR, Converter, Notation, Unreadable
from kernelweave._data.converters.column import Column, share
from kernelweave._data.converters.gaps import is_missing

_SEQUENCE = list | tuple | np.ndarray
_WRITTEN = re.compile(r"\[\s*(?:np\.\w+\()?[-+]?\.?\d(?:[-+\d.,eEna)\s]|np\.\w+\()*\]")
_BETWEEN_NUMBERS = re.compile(r"np\.\w+\(|[][),]")  # NumPy prints its own numbers as np.float64(1)


@dataclass(frozen=True)
class NumberList(Converter):
    """Lists of finite numbers, stored as such or written between square brackets."""

    kind = VECTOR

    @classmethod
    def learn(cls, column: Column, notation: Notation) -> "NumberList | None":
        if len(column.objects):
            is_lists = isinstance(column.series.iloc[column.objects[0]], _SEQUENCE)
        elif column.series.dtype.kind in "OUT":
            filled = column.filled(lambda cell: is_missing(cell, notation.missing))
            is_lists = share(filled, _WRITTEN.fullmatch) > 0.5
        else:
            is_lists = False
        return cls(notation.missing) if is_lists else None

    def read(self, column: Column) -> Array:
        vectors = np.full(len(column), np.nan, object)
        faulty = []
        cells = column.values.tolist()
        for row in np.flatnonzero(pd.notna(column.values)).tolist():
            try:
                vectors[row] = self._vector(cells[row])
            except (TypeError, ValueError):
                faulty.append(row)
        if faulty:
            raise Unreadable(np.array(faulty), "where a list of numbers is expected", "missing")
        return vectors

    def _vector(self, cell: object) -> Array | float:
        if isinstance(cell, str):
            if is_missing(cell.strip(), self.missing):
                return np.nan
            cell = _BETWEEN_NUMBERS.sub(" ", cell).split()
        if not isinstance(cell, _SEQUENCE):
            raise TypeError
        vector = np.asarray(cell, np.float64)
        if vector.ndim != 1 or np.isinf(vector).any():
            raise ValueError
        return vector if len(vector) else np.nan
