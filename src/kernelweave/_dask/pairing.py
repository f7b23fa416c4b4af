"""Cutting labels, weights, groups and further tables where X's partitions end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from distributed import futures_of
from scipy import sparse

from kernelweave._checks import listing
from kernelweave._dask import is_lazy
from kernelweave._views.join import is_tables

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

    def between(self, start: int, stop: int) -> list[Any]:
        first, last = np.searchsorted(self.ends, [start, stop - 1], "right") - 1
        found = []
        for k in range(first, last + 1):
            piece, begins, ends = self.pieces[k], self.ends[k], self.ends[k + 1]
            rows = slice(max(start, begins) - begins, min(stop, ends) - begins)
            if not isinstance(piece, Delayed):
                found.append(_cut(piece, rows, ends - begins))
            elif ends > begins:
                found.append(dask.delayed(_cut)(piece, rows, ends - begins))
        return found


def pieces_of(data: Any, name: str) -> list[Delayed]:
    """A Dask array's or frame's partitions, each with all of its columns."""
    # Optimised one by one, X and y would each run the shuffle that they share, in its own order.
    if isinstance(data, da.Array) and data.ndim:
        whole_rows = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
        return list(whole_rows.to_delayed(optimize_graph=False).ravel())
    if not hasattr(data, "divisions") or not getattr(data, "ndim", 0):
        raise ValueError(f"{name} must be a Dask array or data frame, not {type(data).__name__}.")
    return data.to_delayed(optimize_graph=False)


@contextmanager
def paired(X: Any, **by_row: Any) -> Iterator[tuple[list[Delayed], list[int]]]:
    """A lazy `Partition` for each of X's that has rows, and their sizes.

    The input is computed once, and held until the context ends.
    """
    tables = {f"view {name!r}": own for name, own in X.items()} if is_tables(X) else {"X": X}
    given = tables | {name: own for name, own in by_row.items() if is_lazy(own) or np.ndim(own)}
    lazy = {name: pieces_of(own, name) for name, own in given.items() if is_lazy(own)}
    held = iter(dask.persist(*(piece for own in lazy.values() for piece in own)))
    lazy = {name: [next(held) for _ in own] for name, own in lazy.items()}
    try:
        sources = _sources(given, lazy)
        leader = sources[next(iter(lazy))]
        for source in sources.values():
            _check_beside(source, leader, given)
        if not leader.ends[-1]:
            raise ValueError("X has no rows.")
        join = partial(
            _join,
            views=dict(zip(tables, X, strict=True)) if is_tables(X) else None,
            constants={name: by_row[name] for name in by_row if name not in given},
            compared=not all(source.numbered for source in sources.values()),
        )
        spans = [(start, stop) for start, stop in pairwise(leader.ends) if stop > start]
        partitions = [
            dask.delayed(join)({name: own.between(*span) for name, own in sources.items()}, *span)
            for span in spans
        ]
        yield partitions, [stop - start for start, stop in spans]
    finally:
        for future in futures_of(list(lazy.values())):
            future.release()


def _sources(given: dict[str, Any], lazy: dict[str, list[Delayed]]) -> dict[str, _Source]:
    measure: Callable[..., Any] = dask.delayed(_measure)
    (measured,) = dask.compute({name: list(map(measure, own)) for name, own in lazy.items()})
    sources = {}
    for name, data in given.items():
        if name not in lazy and not isinstance(data, _PANDAS):
            data = sparse.csr_array(data) if sparse.issparse(data) else np.asarray(data)
        lengths, firsts = zip(*measured.get(name) or [_measure(data)], strict=True)
        ends = [0, *np.cumsum(lengths).tolist()]
        numbered = all(first in (0, start) for first, start in zip(firsts, ends, strict=False))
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
        if is_sorted and not (is_lazy(own := given[other.name]) or isinstance(own, _PANDAS)):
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
    pieces: dict[str, list[Any]],
    start: int,
    stop: int,
    views: dict[str, str] | None,
    constants: dict[str, Any],
    compared: bool,
) -> Partition:
    whole = {name: _stacked(own) for name, own in pieces.items()}
    if compared:
        check_same_ids(whole)
    X = whole.pop("X") if views is None else {views[name]: whole.pop(name) for name in views}
    by_row = {name: without_ids(own) for name, own in whole.items()}
    return Partition(without_ids(X), by_row | constants, start, stop - start)


def _stacked(pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], _PANDAS):
        return pd.concat(pieces)
    return sparse.vstack(pieces) if sparse.issparse(pieces[0]) else np.concatenate(pieces)


def check_same_ids(tables: dict[str, Any]) -> None:
    """Refuse frames whose indexes differ. Matching them would move rows between workers."""
    indexes = [(name, own.index) for name, own in tables.items() if isinstance(own, _PANDAS)]
    for (first, ids), (name, other) in pairwise(indexes):
        if len(ids) != len(other) or ids.equals(other):
            continue
        if (differs := np.asarray(ids, object) != np.asarray(other, object)).any():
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
