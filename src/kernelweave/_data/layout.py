"""Which columns make up each view, in training data and in new data."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy import sparse

from kernelweave._arrays import Array, Index, Table
from kernelweave._checks import listing, warn
from kernelweave._data.columns import (
    count_columns,
    goes_by_name,
    named_positions,
    resolve_views,
    views_by_kind,
    warn_of_unused,
)
from kernelweave._data.frames import as_pandas, column_names
from kernelweave._data.join import Aligned, align, is_tables
from kernelweave._data.records import CATEGORY, DATE, NUMBER, TEXT, Records, kind_of, written_order
from kernelweave._data.sample import Sample, as_table, find_present


@dataclass
class Layout:
    """The views' names and columns, out of `width` columns that may have names.

    `kinds` is None if the views hold only numbers, and otherwise has each used column's kind.
    """

    names: list[str]
    columns: list[Index]
    width: int
    column_names: list[str] | None
    textual: bool  # False if the names stand for other labels, such as numbers
    _: KW_ONLY
    kinds: list[str | None] | None = None
    date_order: str | None = None

    @classmethod
    def learn(
        cls, X: Any, views: Mapping[str, Any] | None, as_text: Collection[str] = ()
    ) -> tuple[Self, Sample]:
        """The layout of training data, and that data cut into its views.

        Every string is text in the views that are named in `as_text`.
        """
        if isinstance(X, Aligned):
            layout = cls._of_tables(X, views)
            layout._learn_kinds([X.tables[name] for name in layout.names], as_text)
            return layout, layout.read(X, "fit")
        X, names = _with_names(X)
        frame, width = X if isinstance(X, pd.DataFrame) else None, X.shape[1]
        if views is None and frame is not None and (kinds := _kinds(frame)):
            columns = _without_empty(views_by_kind(frame.columns, kinds), frame)
        else:
            columns = resolve_views(views, width, frame)
        named = frame is not None and all(isinstance(label, str) for label in frame.columns)
        layout = cls(list(columns), list(columns.values()), width, names, named)
        warn_of_unused(views, layout.columns, width)
        if frame is not None and not all(map(is_numeric_dtype, set(frame.dtypes))):
            layout._learn_kinds([frame.iloc[:, part] for part in layout.columns], as_text)
        return layout, layout.read(X, "fit")

    def _learn_kinds(self, tables: list[Any], as_text: Collection[str]) -> None:
        kinds, dates = np.full(self.width, None, object), []
        for name, columns, table in zip(self.names, self.columns, tables, strict=True):
            found = _kinds(table) if isinstance(table, pd.DataFrame) else None
            kinds[columns] = [
                TEXT if k == CATEGORY and name in as_text else k for k in found or [NUMBER]
            ]
            dates += [table.iloc[:, k] for k, kind in enumerate(found or ()) if kind == DATE]
        if set(kinds) - {None, NUMBER}:
            self.kinds, self.date_order = kinds.tolist(), written_order(dates)

    def view_kinds(self, view: int) -> list[str] | None:
        """None if the view holds only numbers."""
        kinds = [] if self.kinds is None else np.array(self.kinds)[self.columns[view]].tolist()
        return kinds if set(kinds) - {NUMBER} else None

    def _table(self, view: int, data: Any) -> Table:
        if (kinds := self.view_kinds(view)) is None:
            return as_table(data, f"view {self.names[view]!r}")
        return Records.of(pd.DataFrame(data), kinds, self.date_order)

    @classmethod
    def _of_tables(cls, X: Aligned, views: Mapping[str, Any] | None) -> Self:
        given = {name: table.shape[1] for name, table in X.tables.items()}
        width, named = sum(given.values()), dict[str, Any](given)
        if views is not None:
            named = {name: count_columns(view, width) for name, view in views.items()}
        if named != given:
            raise ValueError(
                f"The tables and their widths are {given}, but views describes {named}. "
                "With a dict of tables, leave views as None."
            )
        X = replace(X, tables={name: X.tables[name] for name in named})
        names = X.column_names
        layout = cls(list(named), list(X.views.values()), width, names, True)
        # Where `views` gives each column of a joined X one place, later rows will follow it.
        with suppress(ValueError):
            stated = list(resolve_views(views, width).values()) if views else layout.columns
            places = np.concatenate([np.arange(width)[columns] for columns in stated])
            if len(np.unique(places)) == width:
                layout.columns = stated
                layout.column_names = names and [names[k] for k in np.argsort(places)]
        return layout

    @property
    def views(self) -> dict[str, Index]:
        """As an estimator's `views` argument would give them."""
        return dict(zip(self.names, self.columns, strict=True))

    def index(self, view: str) -> int:
        if view not in self.names:
            raise ValueError(f"There is no view {view!r}; the views are {listing(self.names, 20)}.")
        return self.names.index(view)

    def table_views(self) -> Array:
        """The view that each of a sample's tables belongs to."""
        return np.arange(len(self.names))

    def table_widths(self) -> list[int]:
        return [count_columns(columns, self.width) or 0 for columns in self.columns]

    def views_present(self, sample: Sample) -> Array:
        """(n_rows, n_views): a view of several precomputed kernels needs only one of them."""
        return sample.present.T @ (self.table_views()[:, None] == np.arange(len(self.names)))

    def positions(self, view: int) -> Array:
        return np.arange(self.width)[self.columns[view]]

    @property
    def used(self) -> Array:
        """The positions of the columns that any view has."""
        return np.unique(np.concatenate(list(map(self.positions, range(len(self.names))))))

    def feature_names(self, view: int) -> list[str]:
        """A view's column names without the `view:` prefix, or else their positions in it."""
        positions = self.positions(view)
        if self.column_names is None:
            return [str(position) for position in range(len(positions))]
        return [_within_view(self.column_names[k], self.names[view]) for k in positions]

    def read(
        self, X: Any, reader: str, only: int | None = None, allow_absent: bool = False
    ) -> Sample:
        """Cut X, or a dict of tables, into views. `reader` is named if X has the wrong width.

        With `only`, a frame need not hold the other views' columns. With `allow_absent`, the
        columns that it lacks are gaps.
        """
        if only is None and self._is_plain_row(X):
            present = np.ones((len(self.columns), 1), bool)
            return Sample([X[:, columns] for columns in self.columns], present, is_plain_row=True)
        if is_tables(X):
            X = align(X)
        if isinstance(X, Aligned):
            tables, ids = self._from_tables(X, allow_absent), X.ids
        else:
            X, names = _with_names(X)
            tables = self._from_columns(X, names, reader, only, allow_absent)
            ids = getattr(X, "index", None)
        present = np.zeros((len(tables), len(X) if isinstance(X, Aligned) else X.shape[0]), bool)
        for view, table in enumerate(tables):
            if table is not None:
                present[view] = find_present(table, self.names[view])
        what = "Every view" if only is None else f"View {self.names[only]!r}"
        refuse_empty_rows(present, ids, what)
        return Sample(tables, present)

    def _is_plain_row(self, X: Any) -> bool:
        if self.kinds or type(X) is not np.ndarray or X.shape != (1, self.width):
            return False
        return X.dtype.kind in "fiub" and bool(np.count_nonzero(np.isfinite(X)) == self.width)

    def _from_tables(self, X: Aligned, allow_absent: bool) -> list[Table | None]:
        tables: list[Table | None] = [None] * len(self.names)
        for name, table in X.tables.items():
            view = self.index(name)
            wanted = self.feature_names(view)
            if isinstance(table, pd.DataFrame) and self.column_names is not None:
                given = [_within_view(column, name) for column in column_names(table) or ()]
                if goes_by_name(given, wanted):
                    table = _named(table, name, wanted, pd.Index(given), allow_absent)
            if table.shape[1] != len(wanted):
                raise ValueError(
                    f"View {name!r} has {table.shape[1]} columns, not the {len(wanted)} of fit."
                )
            tables[view] = self._table(view, table)
        return tables

    def _from_columns(
        self, X: Any, names: list[str] | None, reader: str, only: int | None, allow_absent: bool
    ) -> list[Table | None]:
        if by_name := goes_by_name(names, self.column_names):
            given, wanted = pd.Index(names), np.array(self.column_names, object)
        elif X.shape[1] != self.width:
            raise ValueError(
                f"X has {X.shape[1]} features, but {reader} is expecting {self.width} features "
                f"as input: those of the views {listing(self.names)}."
            )
        tables: list[Table | None] = [None] * len(self.names)
        for view in range(len(self.names)) if only is None else [only]:
            name, columns = self.names[view], self.columns[view]
            if by_name:
                spelled = _as_given(name, wanted[columns].tolist(), given)
                tables[view] = self._table(view, _named(X, name, spelled, given, allow_absent))
            else:
                tables[view] = self._table(view, getattr(X, "iloc", X)[:, columns])
        return tables


def _within_view(column: str, view: str) -> str:
    """The name without its view, which `join_views` or a first level of the columns puts there."""
    levels = re.fullmatch(rf"\({re.escape(repr(view))}, '?(.*?)'?\)", column)
    return levels[1] if levels else column.removeprefix(f"{view}:")


def _as_given(view: str, wanted: list[str], given: pd.Index) -> list[str]:
    """`rna:TP53` and `TP53` stand for each other, if only one side puts views before names."""
    known = set(given.tolist())
    if known.isdisjoint(wanted):
        bare = [_within_view(column, view) for column in wanted]
        for names in (bare, [f"{view}:{column}" for column in bare]):
            wanted = wanted if known.isdisjoint(names) else names
    return wanted


def _named(X: Any, view: str, wanted: list[str], given: pd.Index, allow_absent: bool) -> Any:
    """The wanted columns of X, whose own are `given`."""
    is_frame = isinstance(X, pd.DataFrame)
    absent = [name for name in wanted if name not in given] if allow_absent else []
    if absent:
        warn(
            f"View {view!r} lacks {len(absent):,} of its {len(wanted):,} columns, which count as "
            f"missing: {listing(absent)}."
        )
        gaps, given = np.full((X.shape[0], len(absent)), np.nan), given.append(pd.Index(absent))
        parts = [X, pd.DataFrame(gaps, X.index, absent) if is_frame else gaps]
        X = (
            pd.concat(parts, axis=1)
            if is_frame
            else sparse.hstack(list(map(sparse.csr_array, parts)), "csr")
        )
    remedy = " To count them as missing, use set_params(allow_absent_columns=True)."
    return getattr(X, "iloc", X)[:, named_positions(view, wanted, given, remedy)]


def _kinds(frame: pd.DataFrame) -> list[str] | None:
    """None if all are numbers."""
    kinds = [
        NUMBER if is_numeric_dtype(dtype) else kind_of(frame.iloc[:, k])
        for k, dtype in enumerate(frame.dtypes)
    ]
    return kinds if set(kinds) - {NUMBER} else None


def _without_empty(views: dict[str, Index], frame: pd.DataFrame) -> dict[str, Index]:
    """The user did not ask for these views, so one without any value is no reason to refuse."""
    kept = {name: own for name, own in views.items() if frame.iloc[:, own].count().any()}
    if kept and (empty := [name for name in views if name not in kept]):
        warn(f"These views are left out, as no training row has a value: {listing(empty)}.")
    return kept or views


def _with_names(X: Any) -> tuple[Any, list[str] | None]:
    """X and its columns' names. Frames stay whole, as unused columns need not be numbers."""
    if isinstance(X := as_pandas(X), pd.DataFrame):
        return X, column_names(X)
    if isinstance(X, list | tuple) and X and len(getattr(X[0], "shape", ())) == 2:
        raise ValueError(
            "X is a list of tables. Name them in a dict, or use X, views = join_views({...})."
        )
    return as_table(X, "X"), column_names(X)


def refuse_empty_view(name: str) -> NoReturn:
    raise ValueError(f"View {name!r} is missing (all NaN) in every training row.")


def refuse_empty_rows(present: Array, ids: pd.Index | None, what: str = "Every view") -> None:
    if not present.all() and (empty := np.flatnonzero(~present.any(axis=0))).size:
        raise ValueError(
            f"{what} is missing (all NaN) in {len(empty)} row(s): "
            f"{listing(empty if ids is None else ids[empty])}. Drop them, or supply a view."
        )
