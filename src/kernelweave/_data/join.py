"""Matching tables and labels by sample ID."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Index, Table, dense
from kernelweave._checks import listing, warn
from kernelweave._data.frames import as_pandas
from kernelweave._data.ids import (
    BY_POSITION,
    check_ids,
    check_paired,
    check_same_order,
    find_respelled_id,
    ids_of,
    mark_reordered,
    match_ids,
    shares_no_id,
)
from kernelweave._data.raw_table import as_records
from kernelweave._data.sample import as_table
from kernelweave._data.settled import Settled, is_settled, settled_of, with_settled


@dataclass
class Aligned:
    """Tables whose rows stand in one order."""

    tables: dict[str, Table | pd.DataFrame]
    ids: pd.Index | None
    reordered: bool

    def __len__(self) -> int:
        return next(iter(self.tables.values())).shape[0]

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(len(self)) if self.ids is None else self.ids

    @property
    def views(self) -> dict[str, Index]:
        return view_slices({name: table.shape[1] for name, table in self.tables.items()})

    @property
    def column_names(self) -> list[str] | None:
        """`view:column` for every column, unless no table is a frame."""
        if not any(isinstance(table, pd.DataFrame) for table in self.tables.values()):
            return None
        return [
            f"{name}:{column}"
            for name, table in self.tables.items()
            for column in getattr(table, "columns", range(table.shape[1]))
        ]

    def match(self, values: Any, name: str) -> Any:
        """Labels, or other values with one entry a sample, in the order of the rows."""
        their_ids = ids_of(values)
        if their_ids is None or self.ids is None:
            if self.reordered:
                raise ValueError(BY_POSITION.format(name))
            if len(values) != len(self):
                raise ValueError(f"{name} has {len(values)} entries for {len(self)} samples.")
            if self.column_names is None or not isinstance(values, pd.Series | pd.DataFrame):
                return values
            check_same_order(self.index, values.index, name)
            return values.set_axis(self.index)
        check_ids(their_ids, name)
        unmatched = self.ids[~self.ids.isin(their_ids)]
        if len(unmatched):
            raise ValueError(
                f"{name} has no entry for {len(unmatched)} of the tables' {len(self)} sample IDs: "
                f"{listing(unmatched)}. Its own IDs are {listing(their_ids)}. Add the entries, or "
                "drop those rows from the tables."
            )
        return values.reindex(self.ids)


def join_views(tables: Mapping[str, Any], labels: Any = None) -> tuple[Any, ...]:
    """Join one table for each view into a single X.

    Data frames are matched by their index, which holds the sample IDs. Every ID is kept, in order
    of first appearance, and a sample that a table lacks gets NaN there. IDs that are spelled almost
    alike, such as ``S2`` and ``s2``, stay two samples, with a warning. Arrays, sparse matrices,
    polars and Arrow tables, and frames with the default 0, 1, 2... index are joined by position.

    Parameters
    ----------
    tables : dict
        Each view's name and its array, sparse matrix or data frame.
    labels : Series, DataFrame or array-like, default=None
        The labels, indexed by sample ID or in the order of the rows. They must have IDs if the join
        reorders any table.

    Returns
    -------
    X : ndarray, sparse matrix or DataFrame
        It is sparse if any table is. Otherwise it is a frame, with columns named ``view:column``,
        if any table is one.
    y : Series, DataFrame or array-like
        The labels in the order of X. They are returned only if they were given.
    views : dict
        Each view's name and its slice of the columns of X.

    Examples
    --------
    >>> import kernelweave as kw
    >>> import pandas as pd
    >>> rna = pd.DataFrame({"TP53": [1.0, 2.0]}, index=["ann", "bob"])
    >>> clinic = pd.DataFrame({"age": [61.0, 47.0]}, index=["bob", "eve"])
    >>> X, views = kw.join_views({"rna": rna, "clinic": clinic})
    >>> X
         rna:TP53  clinic:age
    ann       1.0         NaN
    bob       2.0        61.0
    eve       NaN        47.0
    >>> views
    {'rna': slice(0, 1, None), 'clinic': slice(1, 2, None)}
    """
    aligned = align(tables)
    parts = list(aligned.tables.values())
    y = None if labels is None else aligned.match(labels, "labels")
    if any(map(sparse.issparse, parts)):
        if aligned.reordered and labels is None:
            raise ValueError(BY_POSITION.format("labels"))
        blocks = [as_table(table, f"view {name!r}") for name, table in aligned.tables.items()]
        X = sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
    elif aligned.column_names is not None:
        X = pd.concat([pd.DataFrame(part).set_axis(aligned.index) for part in parts], axis=1)
        X.columns = aligned.column_names
        X.attrs = {}
        marked = {name: table for name, table in aligned.tables.items() if is_settled(table)}
        if marked:
            X = with_settled(X, Settled.joined({name: settled_of(marked[name]) for name in marked}))
        if aligned.reordered:
            mark_reordered(X, y)
    else:
        X = np.hstack([dense(part) for part in parts])
    return (X, aligned.views) if y is None else (X, y, aligned.views)


def align(tables: Mapping[str, Any]) -> Aligned:
    if not isinstance(tables, Mapping) or not tables:
        raise ValueError("tables must be a dict of view name to table, with at least one view.")
    tables = {check_view_name(name): _two_dimensional(tables[name], name) for name in tables}
    indexes = {name: table.index for name, table in tables.items() if ids_of(table) is not None}
    if len(indexes) < len(tables):
        return _align_by_position(dict(tables), next(iter(indexes.values()), None))

    for name, ids in indexes.items():
        check_ids(ids, f"View {name!r}")
    rows = match_ids(list(indexes.values()))
    present = rows >= 0
    for (name, ids), is_isolated in zip(indexes.items(), shares_no_id(present), strict=True):
        if is_isolated:
            raise ValueError(
                f"View {name!r} shares no sample ID with any other view. Its IDs are "
                f"{listing(ids)}; check that all tables write IDs the same way."
            )
    spellings = find_respelled_id(present, [f"view {name!r}" for name in tables])
    if spellings:
        warn(
            f"Two IDs are spelled almost alike: {spellings}. They count as two samples. If they "
            "are one, write them alike."
        )
    complete = present.all().any()
    in_order = all(column[column >= 0].is_monotonic_increasing for _, column in rows.items())
    reindexed = {name: table.reindex(rows.index) for name, table in tables.items()}
    return Aligned(reindexed, rows.index, reordered=not (complete and in_order))


def _align_by_position(tables: dict[str, Table | pd.DataFrame], ids: pd.Index | None) -> Aligned:
    lengths = {name: table.shape[0] for name, table in tables.items()}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise ValueError(
            f"The views differ in their number of rows: {counts}. Give each view the same rows, "
            "or pass data frames indexed by sample ID."
        )
    if ids is not None:
        for name, table in tables.items():
            if isinstance(table, pd.DataFrame):
                check_same_order(ids, table.index, f"view {name!r}")
    return Aligned(tables, ids, reordered=False)


def match_rows(X: Any, **by_row: Any) -> tuple[Any, dict[str, Any]]:
    """X, aligned if it is a dict of tables, and labels or the like in the order of its rows."""
    X = as_records(X) or as_pandas(X)
    for name, values in by_row.items():
        if is_tables(values):
            raise ValueError(f"{name} is a dict. Pass pandas.Series({name}), to match it by ID.")
    if is_tables(X):
        X = align(X)
        return X, {k: X.match(v, k) if np.ndim(v) else v for k, v in by_row.items()}
    for name, values in by_row.items():
        check_paired(X, values, name)
    return X, by_row


def is_tables(X: object) -> bool:
    """Whether X is a dict of tables; SciPy's DOK matrices are dicts too."""
    return isinstance(X, Mapping) and not sparse.issparse(X)


def _two_dimensional(table: Any, name: str) -> Table | pd.DataFrame:
    table = as_pandas(table)
    if isinstance(table, pd.Series):
        table = table.to_frame()
    if isinstance(table, pd.DataFrame) and not len(table):
        raise ValueError(f"View {name!r} has no rows. Leave it out if no sample has it.")
    return table if isinstance(table, pd.DataFrame) else as_table(table, f"view {name!r}")


def view_slices(widths: Mapping[str, int]) -> dict[str, Index]:
    """Each view's columns when the views stand side by side."""
    stops = zip(widths, accumulate(widths.values()), strict=True)
    return {name: slice(stop - widths[name], stop) for name, stop in stops}


def check_view_name(name: object) -> str:
    if not isinstance(name, str) or not name or "__" in name:
        raise ValueError(f"The view name {name!r} must be a non-empty string without '__'.")
    return str(name)
