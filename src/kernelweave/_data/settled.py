"""What has been settled about a table, and how that travels with it into `fit`.

A reader hands over values, and the model must still learn how they were written. An evaluation
settles a table once, and its folds must not settle it otherwise.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import pandas as pd

from kernelweave._arrays import Table
from kernelweave._data.converters.base import Converter, Notation
from kernelweave._data.frames import NamedColumns, as_named, column_names

_KEY = "kernelweave_settled"
Data = TypeVar("Data")


@dataclass(frozen=True)
class FileLayout:
    """How a training table lay, for reading the next one like it.

    `passed_over` names the columns that were neither its IDs nor features. Without a header they
    are known by their numbers, out of `width`, and the labels had those in `label_numbers`.
    `separator` is None unless the table was text.
    """

    name: str
    notation: Notation = field(default_factory=Notation)
    separator: str | None = None
    has_header: bool = True
    samples_in: str = "rows"
    id_column: str | None = None
    passed_over: tuple[str, ...] = ()
    width: int = 0
    label_numbers: tuple[int, ...] = ()


@dataclass(frozen=True)
class Settled:
    """By column name: the converters, what the door for leaks has already decided, and the columns
    that stand `apart`, as views of their own, if the views are left to the columns' types.
    """

    converters: dict[str, Converter] = field(default_factory=dict)
    kept: frozenset[str] = frozenset()
    left_out: frozenset[str] = frozenset()
    files: tuple[FileLayout, ...] = ()
    apart: tuple[str, ...] = ()

    @classmethod
    def joined(cls, views: Mapping[str, "Settled"]) -> Self:
        """For tables that stand side by side, with their columns named `view:column`."""
        converters: dict[str, Converter] = {}
        kept = set()
        files = []
        for view, settled in views.items():
            converters |= {f"{view}:{name}": one for name, one in settled.converters.items()}
            kept |= {f"{view}:{name}" for name in settled.kept}
            files += [replace(file, name=view) for file in settled.files[:1]]
        return cls(converters, frozenset(kept), files=tuple(files))


class _Mark(str):
    """Sits in a frame's `attrs`. It is a string because pandas writes those to Parquet as JSON."""

    settled: Settled
    dtypes: dict[str, object]
    spare: pd.DataFrame | None = None

    def __deepcopy__(self, memo: object) -> Self:  # pandas copies attrs at every step
        return self


def with_settled(table: Data, settled: Settled) -> Data:
    """The table, which now carries this if its columns have names. No data is copied."""
    if isinstance(table, pd.DataFrame):
        mark = _Mark("yes")
        mark.settled = settled
        mark.dtypes = _dtypes(table)
        marked = table.copy(deep=False)
        marked.attrs = table.attrs | {_KEY: mark}
        return marked
    if isinstance(table, NamedColumns):
        table.settled = settled
    return table


def leaving_out(table: Data, name: str) -> Data:
    """The table, of which a fit will use this column only if the user names it."""
    settled = settled_of(table)
    return with_settled(table, replace(settled, left_out=settled.left_out | {name}))


def setting_apart(table: Data, names: Sequence[object]) -> Data:
    """The table, in which any column with one of these names stands `apart`."""
    if not isinstance(table, pd.DataFrame):
        return table
    apart = tuple(name for name in names if isinstance(name, str) and name in table.columns)
    return with_settled(table, replace(settled_of(table), apart=apart)) if apart else table


def with_spare(table: Table | pd.DataFrame, spare: pd.DataFrame) -> Table | pd.DataFrame:
    """A reader's settled table, which now also carries the columns that are no features."""
    if spare.empty:
        return table
    if isinstance(table, pd.DataFrame):
        table.attrs[_KEY].spare = spare
        return table
    named = table if isinstance(table, NamedColumns) else as_named(table)
    named.spare = spare
    return named


def spare_columns(table: object) -> pd.DataFrame:
    """Those that a table carries, for the rows that it has now."""
    if isinstance(table, NamedColumns) and table.spare is not None:
        return table.spare
    if not (isinstance(table, pd.DataFrame) and is_settled(table)):
        return pd.DataFrame()
    spare = table.attrs[_KEY].spare
    if spare is None or not spare.index.is_unique:
        return pd.DataFrame()
    return spare.reindex(table.index)


def is_settled(table: object) -> bool:
    return isinstance(table, pd.DataFrame) and isinstance(table.attrs.get(_KEY), _Mark)


def settled_of(table: object) -> Settled:
    """What a table carries. A column whose type has changed since is another column."""
    if isinstance(table, NamedColumns) and isinstance(table.settled, Settled):
        return table.settled
    if not (isinstance(table, pd.DataFrame) and is_settled(table)):
        return Settled()
    mark = table.attrs[_KEY]
    dtypes = _dtypes(table)
    same = {name for name, dtype in mark.dtypes.items() if name in dtypes and dtypes[name] == dtype}
    settled = mark.settled
    converters = {name: one for name, one in settled.converters.items() if name in same}
    return replace(
        settled, converters=converters, kept=settled.kept & same, left_out=settled.left_out & same
    )


def _dtypes(frame: pd.DataFrame) -> dict[str, object]:
    """Only their kinds, as scikit-learn's splitters and joins may widen a type."""
    kinds = ["f" if dtype.kind in "fiub" else dtype.name for dtype in frame.dtypes]
    return dict(zip(column_names(frame) or (), kinds, strict=True))
