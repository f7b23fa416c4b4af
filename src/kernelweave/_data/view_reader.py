"""Replaying a view's converters on new rows."""

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, Table, dense
from kernelweave._checks import listing, warn
from kernelweave._data.converters.base import NUMBER, Converter
from kernelweave._data.converters.numbers import Number, Unfilled
from kernelweave._data.converters.words import Category
from kernelweave._data.records import Records, convert
from kernelweave._data.sample import as_table
from kernelweave._data.settled import is_settled


class ViewReader:
    """Turns the columns of one view into a table of numbers, or into records."""

    def __init__(self, name: str, converters: list[Converter]) -> None:
        self._name = name
        self._converters = converters
        self._holds_numbers = all(converter.kind == NUMBER for converter in converters)
        self._unfilled = [k for k, one in enumerate(converters) if isinstance(one, Unfilled)]
        self._coded: dict[Number, list[int]] = {}
        for position, converter in enumerate(converters):
            if isinstance(converter, Number) and converter.missing:
                self._coded.setdefault(converter, []).append(position)

    @property
    def is_plain(self) -> bool:
        """Whether an array of numbers needs nothing done to it."""
        return self._holds_numbers and not (self._unfilled or self._coded)

    def read(self, columns: Table | pd.DataFrame) -> Table | Records:
        if not self._holds_numbers:
            frame = pd.DataFrame(dense(columns))
            if not is_settled(columns):
                self._warn_of_lost_levels(frame)
            return Records.of(frame, self._converters)
        if isinstance(columns, pd.DataFrame):
            columns = self._with_numbers(columns)
        table = as_table(columns, f"view {self._name!r}")
        if self.is_plain or not isinstance(table, np.ndarray):
            return table
        return self._with_gaps(table, getattr(columns, "columns", range(table.shape[1])))

    def _with_numbers(self, frame: pd.DataFrame) -> pd.DataFrame:
        if all(dtype.kind in "fiub" for dtype in set(frame.dtypes.to_numpy())):
            return frame
        frame = frame.copy(deep=False)
        for position, dtype in enumerate(frame.dtypes):
            if dtype.kind not in "fiub":
                values = convert(frame.iloc[:, position], self._converters[position])
                frame.isetitem(position, values.to_numpy())
        return frame

    def _with_gaps(self, table: Array, names: pd.Index | range) -> Array:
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

    def _warn_of_lost_levels(self, frame: pd.DataFrame) -> None:
        for position, converter in enumerate(self._converters):
            if not (isinstance(converter, Category) and converter.levels_read_as_gaps):
                continue
            levels = converter.levels_read_as_gaps
            column = frame.iloc[:, position]
            if column.hasnans and not column.isin(levels).any():
                warn(
                    f"Column {column.name!r} has gaps, and in training it had the level "
                    f"{listing(levels)}, which pandas.read_csv turns into a gap. If that is where "
                    "they come from, their predictions are wrong: read the file with "
                    "keep_default_na=False."
                )
