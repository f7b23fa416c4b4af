"""Which columns make up each view and how they are read, in training data and in new data."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, Index, Table
from kernelweave._checks import listing, warn
from kernelweave._data.by_name import (
    FOR_TOTALS,
    Columns,
    Names,
    as_columns,
    as_given,
    named_columns,
    whole_table,
    within_view,
)
from kernelweave._data.column_types import PLAIN, ColumnTypes
from kernelweave._data.columns import (
    SINGLE_VIEW,
    SomeViews,
    as_index,
    count_columns,
    goes_by_name,
    resolve_views,
    warn_of_unused,
)
from kernelweave._data.converters.base import IMAGE, NUMBER, OBJECT, Converter
from kernelweave._data.counts.cut import Cut
from kernelweave._data.counts.tables import CountTable, sources_by_name
from kernelweave._data.division import Training, divide
from kernelweave._data.frames import NamedColumns, as_pandas, column_names
from kernelweave._data.join import Aligned, align, is_tables
from kernelweave._data.raw_table import RawTable, as_records
from kernelweave._data.records import Records
from kernelweave._data.sample import Sample, ViewTable, as_table, find_present
from kernelweave._data.settled import FileLayout, Settled, settled_of, with_settled
from kernelweave._data.view_reader import ViewReader

_NO_IMAGES = (
    "Image found no images. It needs a data frame with an image or a path in each cell of a "
    "column, as in X = pd.DataFrame({'photo': list(images)}) and transforms={'photo': Image()}."
)


@dataclass
class Layout:
    """The views' names and columns, out of `width` columns that may have names.

    `types` is None if every column holds plain numbers. `files` says how the training tables lay.
    The `counts` reach the views as shares. A view whose kernels take its cells as they are has one
    converter for all of them, in `cells`.
    """

    names: list[str]
    columns: list[Index]
    width: int
    column_names: list[str] | None
    textual: bool  # False if the names stand for other labels, such as numbers
    _: KW_ONLY
    types: ColumnTypes | None = None
    files: list[FileLayout] = field(default_factory=list)
    counts: list[CountTable] = field(default_factory=list)
    cells: dict[str, Converter] = field(default_factory=dict)
    left_out: frozenset[str] = frozenset()  # by the door for leaks; a model file does not store it

    @classmethod
    def learn(
        cls, X: Any, views: Mapping[str, Any] | None, training: Training | None = None
    ) -> tuple[Self, Sample]:
        """The layout of training data, and that data cut into its views."""
        training = training or Training()
        if isinstance(X, Aligned):
            layout = cls._of_tables(X, views)
            layout._learn_tables(X, training)
            layout._require_images(views, training)
            return layout, layout._learn_contents(X, training)
        if training.image_views and not isinstance(as_pandas(X), pd.DataFrame):
            raise ValueError(_NO_IMAGES)
        settled = settled_of(X) if isinstance(X, NamedColumns) else Settled()
        has_cells = bool(training.cells(views if isinstance(views, Mapping) else [SINGLE_VIEW]))
        X, names = _with_names(X, has_cells)
        if isinstance(X, pd.DataFrame):
            layout = cls._of_frame(X, views, training)
            layout._require_images(views, training)
        else:
            columns = resolve_views(views, X.shape[1])
            warn_of_unused(views, list(columns.values()), X.shape[1])
            layout = cls(list(columns), list(columns.values()), X.shape[1], names, textual=False)
            layout.files = list(settled.files)
            layout.types = ColumnTypes.of([settled.converters.get(n, PLAIN) for n in names or ()])
        return layout, layout._learn_contents(X, training)

    def _require_images(self, views: object, training: Training) -> None:
        """Refuse an `Image` that has nothing to work on, unless its view has been set aside."""
        for name in training.image_views & {None, *self.names}:
            columns = self.used if name is None else self.views[name]
            has_images = any(one.kind == IMAGE for one in self.converters(columns))
            if not (has_images or isinstance(views, SomeViews)):
                raise ValueError(_NO_IMAGES)

    def _learn_contents(self, X: Aligned | Table | pd.DataFrame, training: Training) -> Sample:
        """Find the views of cells and the tables of counts, and cut the training data up."""
        self.cells = training.cells(self.names)
        sample = self.read(X, "fit")
        cut = self._cut(sample, as_columns(X), self.column_names, allow_absent=False)
        self.counts = cut.learn(self._sources(X), self._spare_numbers(X), training)
        return cut.with_shares(self.counts)

    def with_sized_shares(self, X: Any, sample: Sample, labels: list[Array]) -> Sample:
        """The `sample` that was cut from training data, with its shares over size factors."""
        if not isinstance(X, Aligned):
            X, _ = _with_names(X, bool(self.cells))
        cut = self._cut(sample, as_columns(X), self.column_names, allow_absent=False)
        return cut.with_sized_shares(self.counts, labels)

    def _sources(self, X: Aligned | Table | pd.DataFrame) -> list[Array]:
        """The columns of each table that X was made of."""
        if isinstance(X, Aligned):
            return [np.sort(self.positions(view)) for view in range(len(self.names))]
        return sources_by_name(self.column_names, self.width)

    def _spare_numbers(self, X: Aligned | Table | pd.DataFrame) -> Array:
        """The columns of numbers that no view has, which a total may still span."""
        is_spare = np.full(self.width, not isinstance(X, Aligned))
        is_spare[self.used] = False
        if isinstance(X, pd.DataFrame) and is_spare.any():
            is_spare &= [dtype.kind in "fiu" for dtype in X.dtypes]
            is_spare &= ~pd.Index(self.column_names).isin(self.left_out)
        return np.flatnonzero(is_spare)

    def announce_counts(self) -> None:
        """Say what was taken for counts or shares."""
        for table in self.counts:
            if table.remark:
                warn(table.remark)

    @classmethod
    def _of_frame(cls, X: pd.DataFrame, views: Any, training: Training) -> Self:
        division = divide(X, views, training)
        columns = list(division.views.values())
        warn_of_unused(views, [*columns, np.array(list(division.left_out), int)], X.shape[1])
        return cls(
            list(division.views),
            columns,
            X.shape[1],
            column_names(X),
            textual=all(isinstance(label, str) for label in X.columns),
            types=ColumnTypes.of(division.converters),
            files=list(division.files),
            left_out=frozenset(str(X.columns[position]) for position in division.left_out),
        )

    @classmethod
    def _of_tables(cls, X: Aligned, views: Mapping[str, Any] | None) -> Self:
        given = {name: table.shape[1] for name, table in X.tables.items()}
        width = sum(given.values())
        if views is not None:
            described = {name: count_columns(view, width) for name, view in views.items()}
            if described != given:
                raise ValueError(
                    f"The tables and their widths are {given}, but views describes {described}. "
                    "With a dict of tables, leave views as None."
                )
            X = replace(X, tables={name: X.tables[name] for name in views})
        layout = cls(list(X.tables), list(X.views.values()), width, X.column_names, textual=True)
        if views is not None:
            layout._follow(views)
        return layout

    def _follow(self, views: Mapping[str, Any]) -> None:
        """Where `views` gives each column of a joined X one place, later rows will follow it."""
        try:
            stated = list(resolve_views(views, self.width).values())
        except ValueError:
            return
        places = np.concatenate([np.arange(self.width)[columns] for columns in stated])
        if len(np.unique(places)) == self.width:
            self.columns = stated
            if self.column_names is not None:
                self.column_names = [self.column_names[k] for k in np.argsort(places)]

    def _learn_tables(self, X: Aligned, training: Training) -> None:
        converters: list[Converter] = [PLAIN] * self.width
        for view, name in enumerate(self.names):
            if not isinstance(X.tables[name], pd.DataFrame):
                continue
            division = divide(X.tables[name], {name: slice(None)}, training)
            positions = self.positions(view)
            for position, converter in zip(positions.tolist(), division.converters, strict=True):
                converters[position] = converter
            self.columns[view] = as_index(positions[division.views[name]])
            self.files += [replace(file, name=name) for file in division.files[:1]]
        self.types = ColumnTypes.of(converters)

    def settle(self, X: Any) -> Any:
        """The training data, marked so that a fit to any of its rows reads them as this does.

        Such a fit leaves out the same columns, and warns of none again.
        """
        if not isinstance(X, pd.DataFrame) or self.column_names is None:
            return X
        used = [self.column_names[position] for position in self.used.tolist()]
        pairs = zip(used, self.converters(self.used), strict=True)
        converters = {name: converter for name, converter in pairs if converter.kind != OBJECT}
        apart = settled_of(X).apart
        settled = Settled(converters, frozenset(used), self.left_out, tuple(self.files), apart)
        return with_settled(X, settled)

    def converters(self, columns: Index) -> list[Converter]:
        if self.types is None:
            return [PLAIN] * len(np.arange(self.width)[columns])
        return self.types.at(columns)

    def view_converters(self, name: str) -> list[Converter]:
        """How a view reads each of its columns."""
        converters = self.converters(self._positions[name])
        return [self.cells[name]] * len(converters) if name in self.cells else converters

    @cached_property
    def _readers(self) -> list[ViewReader]:
        return [ViewReader(name, self.view_converters(name)) for name in self.names]

    @cached_property
    def _takes_numbers_as_they_are(self) -> bool:
        is_untyped = self.types is None and not self.cells
        return is_untyped or all(reader.is_plain for reader in self._readers)

    def view_kinds(self, view: int) -> list[str] | None:
        """The kind of each of a view's columns, or None if they all hold numbers."""
        if self.types is None and not self.cells:
            return None
        kinds = [converter.kind for converter in self.view_converters(self.names[view])]
        return kinds if set(kinds) - {NUMBER} else None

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

    def gaps(self, view: int, n_rows: int) -> Table | Records:
        """The table of rows that all lack a view."""
        values = np.full((n_rows, self.table_widths()[view]), np.nan, np.float32)
        return self._readers[view].read(values) if self.names[view] in self.cells else values

    def positions(self, view: int) -> Array:
        return np.arange(self.width)[self.columns[view]]

    @property
    def used(self) -> Array:
        """The positions of the columns that any view has."""
        is_used = np.zeros(self.width, bool)
        for columns in self.columns:
            is_used[columns] = True
        return np.flatnonzero(is_used)

    @property
    def needed(self) -> Array:
        """The positions of the columns that are read: the views', and those that totals span."""
        return reduce(np.union1d, (table.columns for table in self.counts), self.used)

    @property
    def reads_beyond_views(self) -> bool:
        """Whether totals span columns that no view has, as those of a panel of counts do."""
        return bool(self.counts) and len(self.needed) > len(self.used)

    def feature_names(self, view: int) -> list[str]:
        """A view's column names without the `view:` prefix, or else their positions in it."""
        positions = self.positions(view)
        if self.column_names is None:
            return [str(position) for position in range(len(positions))]
        return [within_view(self.column_names[k], self.names[view]) for k in positions]

    def read(
        self, X: Any, reader: str, only: int | None = None, allow_absent: bool = False
    ) -> Sample:
        """A table, a dict of tables, or records, cut into views.

        `reader` is named if X has the wrong width. With `only`, a frame need not hold the other
        views' columns. With `allow_absent`, the columns that it lacks are gaps.
        """
        if only is None and self._is_plain_row(X):
            present = np.ones((len(self.columns), 1), bool)
            return Sample([X[:, columns] for columns in self.columns], present, is_plain_row=True)
        names = None
        records = as_records(X)
        if records is None and is_tables(X):
            X = align(X)
        if isinstance(X, Aligned):
            given = self._from_tables(X, allow_absent)
            ids = X.ids
            n_rows = len(X)
        else:
            if records is None:
                X, names = _with_names(X, bool(self.cells))
                X = as_columns(X)
            else:
                X = RawTable.of_records(records)
                names = list(map(str, X.labels))
            given = self._from_columns(X, names, reader, only, allow_absent)
            ids = None if records else getattr(X, "index", None)
            n_rows = X.shape[0]
        tables: list[ViewTable] = [None] * len(self.names)
        present = np.zeros((len(tables), n_rows), bool)
        for view, columns in given.items():
            table: Table | Records = self._readers[view].read(columns)
            tables[view] = table
            present[view] = find_present(table, self.names[view])
        what = "Every view" if only is None else f"View {self.names[only]!r}"
        refuse_empty_rows(present, ids, what)
        sample = Sample.of(tables, present)
        if not self.counts:
            return sample
        return self._cut(sample, X, names, allow_absent).with_shares(self.counts)

    def _cut(
        self,
        sample: Sample,
        X: Aligned | Columns,
        names: list[str] | None,
        allow_absent: bool,
    ) -> Cut:
        """A sample with the way back to the rest of X, whose columns have these `names`."""

        def numbers_at(view: str, columns: Array, rows: Index) -> Table:
            wanted = [] if self.column_names is None else [self.column_names[k] for k in columns]
            if isinstance(X, Aligned):
                part = whole_table(X, view, wanted, allow_absent)
            elif self._goes_by_name(X, names):
                given = Names.of(names)
                wanted = as_given(view, wanted, given)
                part = named_columns(X, view, wanted, given, allow_absent, FOR_TOTALS)
            else:
                part = X[:, as_index(columns)]
            table = ViewReader(view, self.converters(columns)).read(_rows_of(part, rows))
            assert not isinstance(table, Records)
            return table

        return Cut(sample, self._positions, self.column_names, self.width, numbers_at)

    @cached_property
    def _positions(self) -> dict[str, Array]:
        return {name: self.positions(view) for view, name in enumerate(self.names)}

    def _is_plain_row(self, X: Any) -> bool:
        if type(X) is not np.ndarray or X.shape != (1, self.width) or X.dtype.kind not in "fiub":
            return False
        if self.counts:
            return False
        return self._takes_numbers_as_they_are and np.count_nonzero(np.isfinite(X)) == self.width

    def _from_tables(self, X: Aligned, allow_absent: bool) -> dict[int, Columns]:
        """Each given view's columns, by the view's position."""
        tables = {}
        for name, whole in X.tables.items():
            view = self.index(name)
            wanted = self.feature_names(view)
            table = as_columns(whole)
            if isinstance(whole, pd.DataFrame) and self.column_names is not None:
                given = [within_view(column, name) for column in column_names(whole) or ()]
                if goes_by_name(given, wanted):
                    table = named_columns(table, name, wanted, Names.of(given), allow_absent)
            if table.shape[1] != len(wanted):
                raise ValueError(
                    f"View {name!r} has {table.shape[1]} columns, not the {len(wanted)} of fit."
                )
            tables[view] = table
        return tables

    def _from_columns(
        self,
        X: Columns,
        names: list[str] | None,
        reader: str,
        only: int | None,
        allow_absent: bool,
    ) -> dict[int, Columns]:
        """Each view's columns, by the view's position."""
        views = range(len(self.names)) if only is None else [only]
        if not self._goes_by_name(X, names):
            if X.shape[1] != self.width:
                raise ValueError(
                    f"X has {X.shape[1]} features, but {reader} is expecting {self.width} features "
                    f"as input: those of the views {listing(self.names)}."
                )
            return {view: X[:, self.columns[view]] for view in views}
        given = Names.of(names)
        tables = {}
        for view in views:
            wanted = as_given(self.names[view], self._view_column_names[view], given)
            tables[view] = named_columns(X, self.names[view], wanted, given, allow_absent)
        return tables

    @cached_property
    def _view_column_names(self) -> list[list[str]]:
        known = np.array(self.column_names, object)
        return [known[columns].tolist() for columns in self.columns]

    def _goes_by_name(self, X: Columns, names: list[str] | None) -> bool:
        if not (isinstance(X, RawTable) and X.partial):
            return goes_by_name(names, self.column_names)
        if self.column_names is None:
            raise ValueError(f"Only some of the records have {listing(sorted(X.partial))}.")
        return True


def _rows_of(table: Columns, rows: Index) -> Columns:
    if not isinstance(table, RawTable):
        return table[rows]
    if isinstance(rows, slice) and rows == slice(None):
        return table
    assert table.frame is not None  # only training looks at some rows
    return RawTable.of_frame(table.frame.iloc[rows, table.positions])


def _with_names(X: Any, has_cells: bool) -> tuple[Table | pd.DataFrame, list[str] | None]:
    """X and its columns' names. Frames stay whole, as unused columns need not be numbers."""
    X = as_pandas(X)
    if has_cells and isinstance(X, np.ndarray) and X.dtype.kind in "OU" and X.ndim == 2:
        X = pd.DataFrame(X).infer_objects()
    if isinstance(X, pd.DataFrame):
        return X, column_names(X)
    if as_records(X):
        raise ValueError(
            "Only a fitted model takes records as dicts. Pass pandas.DataFrame(X), or a dict with "
            "a two-dimensional table for each view."
        )
    if isinstance(X, list | tuple) and X and len(getattr(X[0], "shape", ())) == 2:
        raise ValueError(
            "X is a list of tables. Name them in a dict, or use X, views = join_views({...})."
        )
    return as_table(X, "X"), column_names(X)


def refuse_empty_view(name: str) -> NoReturn:
    raise ValueError(f"View {name!r} is missing (all NaN) in every training row.")


def refuse_empty_rows(present: Array, ids: pd.Index | None, what: str = "Every view") -> None:
    if present.all():
        return
    empty = np.flatnonzero(~present.any(axis=0))
    if empty.size:
        raise ValueError(
            f"{what} is missing (all NaN) in {len(empty)} row(s): "
            f"{listing(empty if ids is None else ids[empty])}. Drop them, or supply a view."
        )
