"""Cutting labels, weights, groups and further tables where X's partitions end."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from dask.task_spec import List, Task, TaskRef
from scipy import sparse

from kernelweave._checks import listing
from kernelweave._data.columns import goes_by_name, resolve_views
from kernelweave._data.frames import is_lazy
from kernelweave._data.join import is_tables
from kernelweave._runtime.dask.graph import Graph

Hold = Callable[[Graph, list[TaskRef]], None]

_JUDGED_ROWS = 1000
_JUDGED_OF_ARRAY = 100
_PANDAS = (pd.Series, pd.DataFrame)
_FROM_ONE_FRAME = (
    "Dask may reorder rows, as from_pandas, set_index and merge do, so take X and the labels from "
    "the columns of one Dask frame."
)


@dataclass
class Partition:
    """Some rows of X, with their entries of the rest. `start` is the first one's position."""

    X: Any
    by_row: dict[str, Any]
    start: int
    n_rows: int

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"In the partition that starts at row {self.start}: {error}") from None


@dataclass
class _Source:
    """`numbered` says that it has no IDs: its index, if any, only counts the rows."""

    name: str
    pieces: list[Any]
    ends: list[int]
    numbered: bool

    def between(self, start: int, stop: int, graph: Graph) -> List:
        first, last = np.searchsorted(self.ends, [start, stop - 1], "right") - 1
        found = []
        for k in range(first, last + 1):
            piece = self.pieces[k]
            begins, ends = self.ends[k : k + 2]
            rows = slice(max(start, begins) - begins, min(stop, ends) - begins)
            if not isinstance(piece, TaskRef):
                found.append(_cut(piece, rows, ends - begins))
            elif rows == slice(0, ends - begins) and ends > begins:
                found.append(Task(None, _cut, piece, rows, ends - begins))
            elif ends > begins:  # a task of its own, so that only these rows travel
                found.append(graph.add(_cut, piece, rows, ends - begins))
        return List(*found)


def pair(
    graph: Graph, X: Any, by_row: dict[str, Any], hold: Hold | None = None
) -> tuple[list[TaskRef], list[int]]:
    """A task that gives a `Partition` for each of X's that has rows, and their sizes.

    Rows are counted first, and so computed twice, unless `hold` keeps them.
    """
    views = {f"view {name!r}": name for name in X} if is_tables(X) else None
    given = {"X": X} if views is None else {name: X[view] for name, view in views.items()}
    given |= {name: data for name, data in by_row.items() if is_lazy(data) or np.ndim(data)}
    constants = {name: data for name, data in by_row.items() if name not in given}
    lazy = graph.pieces({name: data for name, data in given.items() if is_lazy(data)})
    if hold is not None:
        hold(graph, [piece for refs in lazy.values() for piece in refs])
    sources = _sources(graph, given, lazy)
    leader = sources[next(iter(lazy))]
    for source in sources.values():
        _check_beside(source, leader, given)
    if not leader.ends[-1]:
        raise ValueError("X has no rows.")

    compared = not all(source.numbered for source in sources.values())
    partitions = []
    spans = [(start, stop) for start, stop in pairwise(leader.ends) if stop > start]
    for span in spans:
        pieces = [source.between(*span, graph) for source in sources.values()]
        partitions.append(graph.add(_join, list(given), views, constants, compared, *span, *pieces))
    return partitions, [stop - start for start, stop in spans]


def used_columns(X: Any, views: Any) -> Any:
    """A Dask frame without the columns that are in no view, which Dask then need not read."""
    labels = getattr(X, "columns", None)
    if labels is None or not isinstance(views, Mapping) or any(map(callable, views.values())):
        return X  # a function may choose by the values, which are not at hand
    if not (labels.is_unique and all(isinstance(name, str) for name in labels)):
        return X
    used = np.zeros(len(labels), bool)
    for columns in resolve_views(views, len(labels), pd.DataFrame(columns=labels)).values():
        used[columns] = True
    names = labels[used].tolist()
    return X[names] if goes_by_name(names, labels.tolist()) else X


def first_rows(partition: Partition) -> Partition:
    """Enough to tell the layout by: a few rows of an array, or more to type a frame's columns."""
    X = partition.X
    tables = X.values() if is_tables(X) else [X]
    is_named = any(isinstance(table, pd.DataFrame) for table in tables)
    count = min(_JUDGED_ROWS if is_named else _JUDGED_OF_ARRAY, partition.n_rows)

    def first(data: Any) -> Any:
        return getattr(data, "iloc", data)[:count] if np.ndim(data) else data

    head = {name: first(table) for name, table in X.items()} if is_tables(X) else first(X)
    return Partition(head, {name: first(data) for name, data in partition.by_row.items()}, 0, count)


def _sources(
    graph: Graph, given: dict[str, Any], lazy: dict[str, list[TaskRef]]
) -> dict[str, _Source]:
    pieces = [piece for refs in lazy.values() for piece in refs]
    measured = iter(graph.compute([graph.add(_measure, ref) for ref in pieces]))
    sources = {}
    for name, data in given.items():
        if name not in lazy and not isinstance(data, _PANDAS):
            data = sparse.csr_array(data) if sparse.issparse(data) else np.asarray(data)
        sizes = [next(measured) for _ in lazy[name]] if name in lazy else [_measure(data)]
        ends = [0, *np.cumsum([length for length, _ in sizes]).tolist()]
        numbered = all(first in (0, start) for (_, first), start in zip(sizes, ends, strict=False))
        sources[name] = _Source(name, lazy.get(name, [data]), ends, numbered)
    return sources


def _measure(piece: Any) -> tuple[int, int | None]:
    """The number of rows, and the number from which the index counts them, if it does."""
    n_rows = piece.shape[0]
    if not (n_rows and isinstance(piece, _PANDAS)):
        return n_rows, 0
    index = piece.index
    counts = index.name is None and index.dtype.kind == "i" and (np.diff(index) == 1).all()
    return n_rows, int(index[0]) if counts else None


def _check_beside(source: _Source, leader: _Source, given: dict[str, Any]) -> None:
    if source.ends[-1] != leader.ends[-1]:
        raise ValueError(
            f"{source.name} has {source.ends[-1]} entries, but {leader.name} has "
            f"{leader.ends[-1]} rows; the numbers of samples are inconsistent."
        )
    for one, other in ((source, leader), (leader, source)):
        is_sorted = not one.numbered and getattr(given[one.name], "known_divisions", False)
        data = given[other.name]
        if is_sorted and not (is_lazy(data) or isinstance(data, _PANDAS)):
            raise ValueError(
                f"{one.name} is sorted by its index, and {other.name} has no IDs to match it by. "
                + _FROM_ONE_FRAME
            )


def _cut(piece: Any, rows: slice, n_rows: int) -> Any:
    if piece.shape[0] != n_rows:
        raise ValueError("A partition had other rows when it was computed again; fix its seed.")
    if rows == slice(0, n_rows):
        return piece
    return piece.iloc[rows] if isinstance(piece, _PANDAS) else piece[rows]


def _join(
    names: list[str],
    views: dict[str, str] | None,
    constants: dict[str, Any],
    compared: bool,
    start: int,
    stop: int,
    *pieces: list[Any],
) -> Partition:
    whole = dict(zip(names, map(_stacked, pieces), strict=True))
    if compared:
        check_same_ids(whole)
    X = whole.pop("X") if views is None else {views[name]: whole.pop(name) for name in views}
    by_row = {name: without_ids(data) for name, data in whole.items()}
    return Partition(without_ids(X), by_row | constants, start, stop - start)


def _stacked(pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], _PANDAS):
        return pd.concat(pieces)
    return sparse.vstack(pieces) if sparse.issparse(pieces[0]) else np.concatenate(pieces)


def check_same_ids(tables: dict[str, Any]) -> None:
    """Refuse frames whose indexes differ. Matching them would move rows between workers."""
    indexes = [(name, t.index) for name, t in tables.items() if isinstance(t, _PANDAS)]
    for (first, ids), (name, other) in pairwise(indexes):
        if len(ids) != len(other) or ids.equals(other):
            continue
        differs = np.asarray(ids, object) != np.asarray(other, object)
        if differs.any():
            raise ValueError(
                f"The sample IDs of {name} disagree with those of {first}: it has "
                f"{listing(other[differs][:1])} where {first} has {listing(ids[differs][:1])}. "
                + _FROM_ONE_FRAME
            )


def without_ids(data: Any) -> Any:
    """Once rows are paired, their IDs must not pair them anew."""
    if is_tables(data):
        return {name: without_ids(table) for name, table in data.items()}
    return data.reset_index(drop=True) if isinstance(data, _PANDAS) else data
