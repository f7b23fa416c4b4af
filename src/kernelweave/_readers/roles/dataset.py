"""Views, labels and groups whose rows stand in one order."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Index, Table, dense
from kernelweave._checks import counted, listing
from kernelweave._data.converters import shared_notation
from kernelweave._data.converters.base import Converter
from kernelweave._data.frames import with_column_names
from kernelweave._data.join import view_slices
from kernelweave._data.layout import Layout
from kernelweave._data.sample import absent_rows, find_present
from kernelweave._data.settled import FileLayout, Settled, with_settled, with_spare
from kernelweave._kernels.similarity import Similarity

_LISTED_CLASSES = 50
_MOST_DENSE_GAPS = 10**7


def rows_present(table: Table | pd.DataFrame, name: str) -> Array:
    if isinstance(table, pd.DataFrame):
        return table.notna().to_numpy().any(axis=1)
    return find_present(table, name) if table.shape[0] else np.zeros(0, bool)


@dataclass
class Reading:
    """How a data set was read. For a model's new samples, it also has the views that files lack.

    By view, it has the columns' `converters` and names, those that the door for leaks has `kept`,
    and the number of `gaps`. `rows` gives each sample's place among `all_ids`, which include those
    left out. `layout` is that of the model that the samples are for. `source_rows` gives each
    sample's row in each file, and `spare` has the files' columns that are no features.
    """

    all_ids: pd.Index
    rows: Array = field(default_factory=lambda: np.arange(0))
    converters: dict[str, list[Converter]] = field(default_factory=dict)
    columns: dict[str, list[str] | None] = field(default_factory=dict)
    kept: dict[str, set[str]] = field(default_factory=dict)
    gaps: dict[str, int] = field(default_factory=dict)
    files: list[FileLayout] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    source_rows: dict[str, Array] = field(default_factory=dict)
    spare: pd.DataFrame = field(default_factory=pd.DataFrame)
    layout: Layout | None = None
    is_undivided: bool = False  # one raw table, which an estimator divides by type

    @property
    def widths(self) -> dict[str, int]:
        return {view: len(converters) for view, converters in self.converters.items()}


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
    y : ndarray, DataFrame or None
        The label of each row. For survival it is a structured array with "time" and "event".
    groups : ndarray or None
        The group of each row.
    order : ndarray or None
        The date or number that orders each row in time.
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
    kernels : dict
        A `Similarity` for each view whose file is a matrix of distances, or one of similarities
        beside tables. Such a view is one column of sample IDs. Pass this as a model's `kernels`.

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

    tables: dict[str, Table | pd.DataFrame]
    ids: pd.Index
    _reading: Reading
    y: Array | pd.DataFrame | None = None
    groups: Array | None = None
    task: str | None = None
    precomputed: bool = False
    has_ids: bool = True
    splits: list[tuple[Array, Array]] | None = None
    aside: tuple[Array, Array] | None = None
    order: Array | None = None
    kernels: dict[str, Similarity] = field(default_factory=dict)

    @property
    def date_order(self) -> str | None:
        """The order of dates with the year last: "day-first", "month-first", or None."""
        converters = [one for view in self._reading.converters.values() for one in view]
        return shared_notation(converters).date_order

    @cached_property
    def views(self) -> dict[str, Index] | None:
        reading = self._reading
        if reading.layout is not None:
            return reading.layout.views
        if reading.is_undivided:
            return None
        return view_slices(dict.fromkeys(reading.widths, 1) if self.precomputed else reading.widths)

    @cached_property
    def X(self) -> Table | pd.DataFrame:
        return with_spare(with_settled(self._joined(), self._settled()), self._reading.spare)

    def _joined(self) -> Table | pd.DataFrame:
        names = self._column_names
        parts = [self._table(view) for view in self._reading.converters]
        if any(isinstance(part, pd.DataFrame) for part in parts):
            frames = [pd.DataFrame(dense(part)).set_axis(self.ids) for part in parts]
            frame = self._as_laid_out(pd.concat(frames, axis=1, ignore_index=True))
            return pd.DataFrame(frame).set_axis(names or range(frame.shape[1]), axis=1)
        if self.precomputed:
            joined = np.stack([dense(part) for part in parts], axis=-1)
        elif any(map(sparse.issparse, parts)):
            joined = sparse.hstack(list(map(sparse.csr_array, parts)), "csr")
        else:
            joined = np.hstack(parts) if len(parts) > 1 else parts[0]
        joined = self._as_laid_out(joined)
        if self.precomputed or sparse.issparse(joined) or names is None:
            return with_column_names(joined, names)
        return pd.DataFrame(joined, self.ids, names, copy=False)

    def _table(self, view: str) -> Table | pd.DataFrame:
        """All gaps, for a view that the files lack."""
        if view in self.tables:
            return self.tables[view]
        n_rows = len(self.ids)
        width = self._reading.widths[view]
        is_large = n_rows * width > _MOST_DENSE_GAPS and not self.precomputed
        return absent_rows(n_rows, width) if is_large else np.full((n_rows, width), np.nan)

    def _settled(self) -> Settled:
        """What a fit to X should remember of the files."""
        reading = self._reading
        files = tuple(reading.files)
        if self.precomputed or reading.layout is not None:
            return Settled(files=files)
        by_view = {}
        for view, converters in reading.converters.items():
            by_name = dict(zip(reading.columns[view] or (), converters, strict=False))
            by_view[view] = Settled(by_name, frozenset(reading.kept.get(view, ())))
        settled = by_view["data"] if reading.is_undivided else Settled.joined(by_view)
        return replace(settled, files=files)

    def _as_laid_out(self, joined: Table | pd.DataFrame) -> Table | pd.DataFrame:
        """The columns in the model's places. Those that it does not read are blank."""
        layout = self._reading.layout
        if layout is None:
            return joined
        places = np.arange(getattr(layout, "n_kernels", layout.width))
        by_view = [places[columns] for columns in layout.columns]
        targets = np.concatenate(by_view)
        if np.array_equal(targets, places):
            return joined
        is_given = [view in self.tables for view in self._reading.converters]
        given = np.repeat(is_given, list(map(len, by_view)))
        sources = np.zeros_like(places)
        for chosen in (~given, given):  # where views overlap, one that is given wins
            sources[targets[chosen]] = np.flatnonzero(chosen)
        is_read = np.isin(places, targets)
        if isinstance(joined, pd.DataFrame):
            return joined.reindex(columns=np.where(is_read, sources, -1))
        joined = joined[..., sources]
        if isinstance(joined, np.ndarray):
            return np.where(is_read, joined, np.nan)
        return sparse.csr_array(joined.multiply(is_read))

    @cached_property
    def _column_names(self) -> list[str] | None:
        """As an estimator keeps them: `view:column`, or the training samples' IDs for kernels."""
        reading = self._reading
        if reading.layout is not None:
            return reading.layout.column_names
        if self.precomputed or reading.is_undivided or not any(reading.columns.values()):
            return next(iter(reading.columns.values()))
        return [
            f"{view}:{column}"
            for view, width in reading.widths.items()
            for column in reading.columns[view] or range(width)
        ]

    def __repr__(self) -> str:
        lines = [counted(len(self.ids), "sample")]
        lines += [f"  view {name}: {self._describe(name)}" for name in self._reading.converters]
        if self.y is not None and self.task == "survival":
            times = self.y["time"]
            events = counted(int(self.y["event"].sum()), "event")
            lines.append(
                f"  survival: {events}, and times from {times.min():,.6g} to {times.max():,.6g}"
            )
        elif self.y is not None and self.task == "regression":
            lines.append(f"  regression: targets from {self.y.min():,.6g} to {self.y.max():,.6g}")
        elif isinstance(self.y, pd.DataFrame):
            lines.append(f"  several labels for each: {listing(self.y.columns, _LISTED_CLASSES)}")
        elif self.y is not None:
            classes, counts = np.unique(self.y, return_counts=True)
            shown = [f"{name} ({count:,})" for name, count in zip(classes, counts, strict=True)]
            n_more = len(shown) - _LISTED_CLASSES
            more = f", and {n_more:,} more" if n_more > 0 else ""
            lines.append(f"  {len(classes)} classes: {', '.join(shown[:_LISTED_CLASSES])}{more}")
        if self.groups is not None:
            lines.append(f"  {len(pd.unique(self.groups)):,} groups")
        return "\n".join(lines + [f"  {note}" for note in self._reading.notes])

    def _describe(self, name: str) -> str:
        table = self.tables.get(name)
        if table is None:
            return "not given"
        lacking = np.count_nonzero(~rows_present(table, name))
        parts = ["a precomputed kernel" if self.precomputed else counted(table.shape[1], "column")]
        if name in self.kernels:
            kernel = self.kernels[name]
            held = "distances" if kernel.distances else "similarities"
            parts = [f"{held} among {counted(len(kernel.matrix), 'sample')}"]
        if sparse.issparse(table):
            parts.append("sparse")
        if lacking:
            parts.append(f"missing for {lacking:,} of the samples")
        gaps = self._reading.gaps.get(name)
        if gaps and not self.precomputed:
            parts.append(f"missing values: {gaps:,}")
        return ", ".join(parts)


def reading_of(dataset: Dataset) -> Reading:
    """How the data set was read, for the rest of the package."""
    return dataset._reading
