"""Rows as they were given, in a frame or as dicts, with each column's cells in a plain array."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import is_scalar
from scipy import sparse

from kernelweave._arrays import Array, Index
from kernelweave._data.converters.column import Cells, Column, cells_of
from kernelweave._data.frames import labels_of

_PLAIN_TYPES = {str, int, float, type(None)}


@dataclass
class RawTable:
    """Some columns of a frame or of a list of dicts, which are not looked at until they are read.

    A step of pandas takes as long as a lone row's kernels, and this takes none for each column.
    `labels` and `cells_at` go by the source's positions, of which the table has `positions`.
    `partial` has the labels that only some of the dicts have.
    """

    labels: Sequence[Hashable]
    cells_at: Callable[[int], Cells]
    positions: Array
    index: pd.Index | range
    frame: pd.DataFrame | None = None
    partial: frozenset[str] = frozenset()

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> Self:
        def through_series(position: int) -> Cells:
            return cells_of(frame.iloc[:, position])

        # pandas has no public way to a column but a Series, which takes 50 times as long.
        cells_at = getattr(frame, "_get_column_array", through_series)
        return cls(labels_of(frame), cells_at, np.arange(frame.shape[1]), frame.index, frame)

    @classmethod
    def of_records(cls, records: Sequence[Mapping[Hashable, object]]) -> Self:
        first = records[0].keys()
        labels = list(first)
        partial: set[Hashable] = set()
        for row, record in enumerate(records[1:], 1):
            if not isinstance(record, Mapping):
                raise ValueError(f"X is a list of dicts, but its item {row} is not one.")
            if record.keys() != first:
                labels += [key for key in record if key not in first and key not in partial]
                partial |= record.keys() ^ first

        def cells_at(position: int) -> Cells:
            label = labels[position]
            return _typed([record.get(label) for record in records])

        positions = np.arange(len(labels))
        return cls(
            labels, cells_at, positions, range(len(records)), partial=frozenset(map(str, partial))
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), len(self.positions)

    @property
    def names(self) -> list[Hashable]:
        return [self.labels[position] for position in self.positions.tolist()]

    def __getitem__(self, key: tuple[slice, Index]) -> Self:
        """Some columns, as in ``table[:, columns]``."""
        return replace(self, positions=self.positions[key[1]])

    def cells(self) -> list[Cells]:
        return list(map(self.cells_at, self.positions.tolist()))

    def columns(self) -> list[Column]:
        return list(map(Column.named, self.cells(), self.names))

    def with_gaps(self, labels: list[str]) -> Self:
        """A whole table, followed by empty columns that have these labels."""
        width = len(self.labels)

        def cells_at(position: int) -> Cells:
            return self.cells_at(position) if position < width else np.full(len(self.index), np.nan)

        if self.frame is not None:
            gaps = pd.DataFrame(np.nan, self.frame.index, labels)
            return self.of_frame(pd.concat([self.frame, gaps], axis=1))
        positions = np.arange(width + len(labels))
        return replace(self, labels=[*self.labels, *labels], cells_at=cells_at, positions=positions)


def _typed(values: list[object]) -> Cells:
    """One column of some dicts, with the type that a frame of them would give it."""
    types = set(map(type, values))
    if types == {float}:
        return np.array(values)
    if types == {int} or types == {bool}:
        stored = np.array(values)
        if stored.dtype.kind != "f":  # which would round the largest integers
            return stored
    cells = np.fromiter(values, object, len(values))
    if types <= _PLAIN_TYPES:
        return cells
    return cells_of(pd.Series(cells, dtype=object).infer_objects())


def as_records(X: object) -> Sequence[Mapping[Hashable, object]] | None:
    """X as a list of dicts, if it is such a list or one record, and not a dict of tables."""
    if isinstance(X, list | tuple):
        return X if X and isinstance(X[0], Mapping) else None
    if not isinstance(X, Mapping) or sparse.issparse(X) or not X:
        return None
    is_record = any(map(is_scalar, X.values())) or not any(map(_may_be_table, X.values()))
    return [X] if is_record else None


def _may_be_table(value: object) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and isinstance(value[0], list | tuple | np.ndarray)
    is_frame = isinstance(value, pd.Series) or hasattr(value, "collect")
    return is_frame or len(getattr(value, "shape", ())) == 2
