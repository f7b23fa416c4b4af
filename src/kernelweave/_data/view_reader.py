"""Replaying a view's converters on new rows."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, Table, dense
from kernelweave._checks import listing, warn
from kernelweave._data.column_types import PLAIN
from kernelweave._data.columns import as_index
from kernelweave._data.converters.base import NUMBER, Converter
from kernelweave._data.converters.column import Column
from kernelweave._data.converters.numbers import Number, Unfilled
from kernelweave._data.converters.words import Category
from kernelweave._data.raw_table import RawTable
from kernelweave._data.records import Records, read
from kernelweave._data.sample import as_table
from kernelweave._data.settled import is_settled

# Past either, pandas gives a frame's numbers sooner than they are gathered, and may not copy them.
_MOST_GATHERED_COLUMNS = 200
_MOST_GATHERED_ROWS = 1000


class ViewReader:
    """Turns the columns of one view into a table of numbers, or into records."""

    def __init__(self, name: str, converters: list[Converter]) -> None:
        self._name = name
        self._converters = converters
        # A sparse view may have millions of columns, which are all plain.
        others = {k: one for k, one in enumerate(converters) if one is not PLAIN}
        self._holds_numbers = all(converter.kind == NUMBER for converter in others.values())
        self._unfilled = [k for k, one in others.items() if isinstance(one, Unfilled)]
        self._levels_at_risk = {
            position: converter.levels_read_as_gaps
            for position, converter in others.items()
            if isinstance(converter, Category) and converter.levels_read_as_gaps
        }
        self._coded: dict[Number, list[int]] = {}
        for position, converter in others.items():
            if isinstance(converter, Number) and converter.missing:
                self._coded.setdefault(converter, []).append(position)

    @property
    def is_plain(self) -> bool:
        """Whether an array of numbers needs nothing done to it."""
        return self._holds_numbers and not (self._unfilled or self._coded)

    def read(self, columns: Table | pd.DataFrame | RawTable) -> Table | Records:
        if isinstance(columns, pd.DataFrame):
            columns = RawTable.of_frame(columns)
        if not self._holds_numbers:
            if not isinstance(columns, RawTable):
                columns = RawTable.of_frame(pd.DataFrame(dense(columns)))
            self._warn_of_lost_levels(columns)
            return Records.of(columns, self._converters)
        numbers = self._numbers(columns) if isinstance(columns, RawTable) else columns
        table = as_table(numbers, f"view {self._name!r}")
        if self.is_plain or not isinstance(table, np.ndarray):
            return table
        names = columns.names if isinstance(columns, RawTable) else range(table.shape[1])
        return self._with_gaps(table, names)

    def _numbers(self, table: RawTable) -> Array | pd.DataFrame:
        """The columns, of which those that are not stored as numbers have been converted."""
        n_rows, width = table.shape
        is_large = n_rows > _MOST_GATHERED_ROWS or width > _MOST_GATHERED_COLUMNS
        if is_large and table.frame is not None:
            frame = table.frame.iloc[:, as_index(table.positions)]
            if all(dtype.kind in "fiub" for dtype in set(frame.dtypes.to_numpy())):
                return frame
        columns = table.cells()
        for position, (cells, name) in enumerate(zip(columns, table.names, strict=True)):
            if cells.dtype.kind not in "fiub":
                column = Column.named(cells, name)
                columns[position] = read(column, self._converters[position], table.index)
        if set(map(type, columns)) == {np.ndarray}:
            return np.concatenate(columns).reshape(width, n_rows).T
        return pd.DataFrame(dict(enumerate(columns)))

    def _with_gaps(self, table: Array, names: Sequence[Hashable]) -> Array:
        """With NaN for codes that mean "missing", and in columns that training left empty."""
        filled = [k for k in self._unfilled if not pd.isna(table[:, k]).all()]
        if not (filled or self._coded):
            return table
        table = table.astype(np.result_type(table, np.float32))
        for converter, positions in self._coded.items():
            table[:, positions] = converter.without_codes(table[:, positions])
        if filled:
            Unfilled.warn_of_values([names[position] for position in filled])
            table[:, filled] = np.nan
        return table

    def _warn_of_lost_levels(self, table: RawTable) -> None:
        if not self._levels_at_risk or is_settled(table.frame):
            return
        for position, levels in self._levels_at_risk.items():
            (column,) = table[:, np.array([position])].columns()
            if pd.isna(column.values).any() and not column.series.isin(levels).any():
                warn(
                    f"Column {column.name!r} has gaps, and in training it had the level "
                    f"{listing(levels)}, which pandas.read_csv turns into a gap. If that is where "
                    "they come from, their predictions are wrong: read the file with "
                    "keep_default_na=False."
                )
