"""Views, labels and groups whose rows stand in one order."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Index, dense, entries
from kernelweave._checks import counted
from kernelweave._data.frames import with_column_names
from kernelweave._data.join import view_slices
from kernelweave._data.layout import Layout
from kernelweave._data.sample import absent_rows, find_present

_LISTED_CLASSES, _MOST_DENSE_GAPS = 50, 10**7


def rows_present(table: Any, name: str) -> Array:
    is_frame = isinstance(table, pd.DataFrame)
    return table.notna().to_numpy().any(axis=1) if is_frame else find_present(table, name)


@dataclass(repr=False)
class Dataset:
    """What `read_data` found: views, labels and groups whose rows stand in one order.

    Printing it says what was understood. Only `read_data` makes one.

    Attributes
    ----------
    X : ndarray, sparse matrix or DataFrame
        Every view side by side, or an array of shape (n_rows, n_train, n_views) for precomputed
        kernels. It carries the names of its columns into `fit`, also as a sparse matrix or as
        kernels.
    views : dict or None
        Each view's name and its part of the last axis of `X`. It is None for one raw table that
        holds more than numbers, which an estimator divides by type.
    tables : dict
        Each view's array, sparse matrix or frame, for the views that the files hold.
    y : ndarray or None
        The label of each row. For survival it is a structured array with "time" and "event".
    groups : ndarray or None
        The group of each row.
    aside : tuple or None
        With ``labelled="aside"``, the positions of the rows that have labels, and those labels.
    splits : list of tuple or None
        The positions of each saved split's training and test rows.
    ids : Index
        The samples' IDs as text, or their row numbers, from 1, if the files have none.
    has_ids : bool
        Whether the files have IDs.
    task : {"classification", "regression", "survival"} or None
        What the labels are for. It is None without labels.
    precomputed : bool
        Whether the views are kernels.
    date_order : {"day-first", "month-first"} or None
        The order in which dates were read, if they were written with the year last.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> load_iris(as_frame=True).frame.to_csv("iris.csv", index=False)
    >>> data = kw.read_data("iris.csv", columns={"sepal": "1-2", "petal": "3-4"})
    >>> data.X.shape, data.y.shape, data.has_ids
    ((150, 4), (150,), False)
    >>> model = kw.MKMEDClassifier(data.views, kernels="rbf").fit(data.X, data.y)
    """

    tables: dict[str, Any]
    _columns: dict[str, list[str] | None]
    ids: pd.Index
    y: Array | None = None
    groups: Array | None = None
    task: str | None = None
    precomputed: bool = False
    has_ids: bool = True
    splits: list[tuple[Array, Array]] | None = None
    date_order: str | None = None
    aside: tuple[Array, Array] | None = None
    _notes: list[str] = field(default_factory=list)
    _layout: Layout | None = None  # of the model that X is for
    _unexpanded: dict[str, Any] = field(default_factory=dict)  # with the files' own columns
    _undivided: bool = False

    def __post_init__(self) -> None:
        # For a model's new samples, this also lists the views that the files lack.
        self._widths = {name: table.shape[1] for name, table in self.tables.items()}

    @cached_property
    def views(self) -> dict[str, Index] | None:
        if self._layout is not None:
            return self._layout.views
        if self._undivided:
            return None
        return view_slices(dict.fromkeys(self._widths, 1) if self.precomputed else self._widths)

    @cached_property
    def X(self) -> Any:
        parts = [
            self.tables[name] if name in self.tables else self._gaps(name) for name in self._widths
        ]
        if any(isinstance(part, pd.DataFrame) for part in parts):
            frames = (p if hasattr(p, "iloc") else pd.DataFrame(dense(p), self.ids) for p in parts)
            joined = self._as_laid_out(pd.concat(frames, axis=1, ignore_index=True))
            return joined.set_axis(self._column_names or joined.columns, axis=1)
        if self.precomputed:
            joined = np.stack([dense(part) for part in parts], axis=-1)
        elif any(map(sparse.issparse, parts)):
            joined = sparse.hstack(list(map(sparse.csr_array, parts)), "csr")
        else:
            joined = np.hstack(parts) if len(parts) > 1 else parts[0]
        joined = self._as_laid_out(joined)
        if self.precomputed or sparse.issparse(joined) or self._column_names is None:
            return with_column_names(joined, self._column_names)
        return pd.DataFrame(joined, self.ids, self._column_names, copy=False)

    def _gaps(self, name: str) -> Any:
        """A view that the files lack."""
        shape = len(self.ids), self._widths[name]
        is_large = shape[0] * shape[1] > _MOST_DENSE_GAPS and not self.precomputed
        return absent_rows(*shape) if is_large else np.full(shape, np.nan)

    def _as_laid_out(self, joined: Any) -> Any:
        """The columns in the model's places. Those that it does not read are blank."""
        if self._layout is None:
            return joined
        places = np.arange(getattr(self._layout, "n_kernels", self._layout.width))
        by_view = [places[columns] for columns in self._layout.columns]
        sources, targets = np.zeros_like(places), np.concatenate(by_view)
        given = np.repeat([name in self.tables for name in self._widths], list(map(len, by_view)))
        for chosen in (~given, given):  # where views overlap, one that is given wins
            sources[targets[chosen]] = np.flatnonzero(chosen)
        if np.array_equal(targets, places):
            return joined
        is_read = np.isin(places, targets)
        if isinstance(joined, pd.DataFrame):
            return joined.reindex(columns=np.where(is_read, sources, -1))
        joined = joined[..., sources]
        if sparse.issparse(joined):
            return sparse.csr_array(joined.multiply(is_read))
        return np.where(is_read, joined, np.nan)

    @cached_property
    def _column_names(self) -> list[str] | None:
        """As an estimator keeps them: `view:column`, or the training samples' IDs for kernels."""
        if self._layout is not None:
            return self._layout.column_names
        if self.precomputed or self._undivided or not any(self._columns.values()):
            return next(iter(self._columns.values()))
        return [
            f"{name}:{column}"
            for name, width in self._widths.items()
            for column in self._columns[name] or range(width)
        ]

    def __repr__(self) -> str:
        lines = [counted(len(self.ids), "sample")]
        lines += [f"  view {name}: {self._describe(name)}" for name in self._widths]
        if self.y is not None and self.task == "survival":
            times, events = self.y["time"], counted(int(self.y["event"].sum()), "event")
            lines.append(
                f"  survival: {events}, and times from {times.min():,.6g} to {times.max():,.6g}"
            )
        elif self.y is not None and self.task == "regression":
            lines.append(f"  regression: targets from {self.y.min():,.6g} to {self.y.max():,.6g}")
        elif self.y is not None:
            classes, counts = np.unique(self.y, return_counts=True)
            shown = [f"{name} ({count:,})" for name, count in zip(classes, counts, strict=True)]
            more = f", and {len(shown) - _LISTED_CLASSES:,} more" * (len(shown) > _LISTED_CLASSES)
            lines.append(f"  {len(classes)} classes: {', '.join(shown[:_LISTED_CLASSES])}{more}")
        if self.groups is not None:
            lines.append(f"  {len(pd.unique(self.groups)):,} groups")
        return "\n".join(lines + [f"  {note}" for note in self._notes])

    def _describe(self, name: str) -> str:
        if (table := self.tables.get(name)) is None:
            return "not given"
        width, lacking = table.shape[1], int((~(present := rows_present(table, name))).sum())
        parts = ["a precomputed kernel" if self.precomputed else counted(width, "column")]
        if sparse.issparse(table):
            parts.append("sparse")
        if lacking:
            parts.append(f"missing for {lacking:,} of the samples")
        cells = self._unexpanded.get(name, table)
        gaps = np.asarray(pd.isna(entries(cells[present] if lacking else cells))).sum()
        if gaps and not self.precomputed:
            parts.append(f"missing values: {gaps:,}")
        return ", ".join(parts)
