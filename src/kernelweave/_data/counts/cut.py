"""Rows that have been cut into views: finding their counts, and putting shares in their place."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Index, Table, dense, is_sparse
from kernelweave._checks import listing
from kernelweave._data.by_row import read_weights
from kernelweave._data.columns import as_index
from kernelweave._data.converters.base import NUMBER
from kernelweave._data.counts.judgement import FEWEST_COLUMNS, FEWEST_ROWS
from kernelweave._data.counts.shares import Shares
from kernelweave._data.counts.sizes import over_sizes
from kernelweave._data.counts.tables import CountTable, Excerpt, find_tables, table_name
from kernelweave._data.division import Training
from kernelweave._data.records import Records
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import evenly_spaced

_MOST_JUDGED_ROWS = 200
_MOST_JUDGED_VALUES = 2 * 10**6


@dataclass
class Cut:
    """A `sample` whose counts are still as they were given, out of X's `width` columns.

    `views` has the positions of each view's columns. `read` gives some columns and rows of X, on
    behalf of a view, for totals that span more than the view.
    """

    sample: Sample
    views: dict[str, Array]
    names: list[str] | None
    width: int
    read: Callable[[str, Array, Index], Table]

    def learn(self, sources: list[Array], spare: Array, training: Training) -> list[CountTable]:
        """The tables of counts in training rows. No view has the `spare` columns of numbers."""
        stated = {name: training.holds_counts(name) for name in self.views}
        numbers = {name: self._number_columns(name) for name in stated if stated[name] is not False}
        views = {name: columns for name, columns in numbers.items() if len(columns)}
        declared = {name for name in views if stated[name]}
        if any(stated.values()) and not declared:
            raise ValueError("Counts() needs a view of numbers, and was given none.")
        can_judge = FEWEST_COLUMNS <= self.width <= _MOST_JUDGED_VALUES // FEWEST_ROWS
        if not (declared or (views and can_judge)):
            return []

        excerpt = self._excerpt(views, spare)
        tables = []
        for columns in find_tables(excerpt, sources, views, declared):
            is_count = np.zeros(self.width, bool)
            is_count[columns] = True
            users = [name for name in views if is_count[views[name]].any()]
            if not users:
                continue
            counts = self._counts(columns, users)
            weights = read_weights(training.sample_weight, len(self.sample))
            shares = Shares.learn(counts, training.labels, table_name(users), weights)
            if declared.issuperset(users):
                remark = self._doubt(users, columns, excerpt.counts_among(columns))
            else:
                beside = np.concatenate([views[name] for name in users])
                remark = self._notice(users, beside[~is_count[beside]])
            tables.append(CountTable(columns, users, shares, remark))
        return tables

    def with_shares(self, counts: list[CountTable]) -> Sample:
        """The sample, with shares in place of these counts."""
        tables = dict(self._tables)
        for table in counts:
            given = [name for name in table.views if tables[name] is not None]
            if not given:
                continue
            shares = table.shares(self._counts(table.columns, given), table.name)
            for name in given:
                tables[name] = replaced(tables[name], self.views[name], table.columns, shares)
        return Sample(list(tables.values()), self.sample.present)

    def with_sized_shares(self, counts: list[CountTable], labels: list[Array]) -> Sample:
        """The sample for tests of markers, whose shares are over their rows' size factors.

        These span the whole table, as totals do. Here the `sample` holds shares already.
        """
        tables = dict(self._tables)
        for table in counts:
            shares = self._within_a_view(table.columns, table.views)
            if shares is None:
                given = self.read(table.views[0], table.columns, slice(None))
                shares = table.shares(given, table.name)
            sized = over_sizes(shares, labels)
            for name in table.views:
                tables[name] = replaced(tables[name], self.views[name], table.columns, sized)
        return Sample(list(tables.values()), self.sample.present)

    @cached_property
    def _tables(self) -> dict[str, Table | Records]:
        return dict(zip(self.views, self.sample.tables, strict=True))

    def _number_columns(self, view: str) -> Array:
        table = self._tables[view]
        if isinstance(table, Records):
            return self.views[view][np.array(table.kinds) == NUMBER]
        return self.views[view]

    def _counts(self, columns: Array, views: list[str]) -> Table:
        """These columns of X: from one of the views if it has them all, as it usually does."""
        counts = self._within_a_view(columns, views)
        return self.read(views[0], columns, slice(None)) if counts is None else counts

    def _within_a_view(self, columns: Array, views: list[str]) -> Table | None:
        widest = max(views, key=lambda name: len(self.views[name]))
        if not np.isin(columns, self.views[widest]).all():
            return None
        return _numbers_at(self._tables[widest], _places(columns, self.views[widest]))

    def _excerpt(self, views: dict[str, Array], spare: Array) -> Excerpt:
        n_rows = min(max(_MOST_JUDGED_VALUES // self.width, 1), _MOST_JUDGED_ROWS)
        rows = evenly_spaced(np.arange(len(self.sample)), n_rows)
        values = np.full((len(rows), self.width), np.nan)
        for name, present in zip(self.views, self.sample.present, strict=True):
            if name in views:
                places = _places(views[name], self.views[name])
                part = dense(_numbers_at(self._tables[name][rows], places))
                values[:, as_index(views[name])] = np.where(present[rows, None], part, np.nan)
        if len(spare):
            values[:, spare] = dense(self.read(next(iter(views)), spare, rows))
        return Excerpt(values, self.names)

    def _listed(self, columns: Array) -> str:
        return listing(columns if self.names is None else (self.names[k] for k in columns))

    def _notice(self, views: list[str], beside: Array) -> str:
        """What a fit says of counts that it found for itself."""
        but = f", but for {self._listed(np.unique(beside))}" if len(beside) else ""
        return (
            f"{table_name(views)} looks like read counts or shares{but}. Each row is divided by "
            "its total, so the depth is ignored. To confirm that, give it the transform "
            "Counts() (--counts VIEW); to keep its values, 'passthrough' (--counts none)."
        )

    def _doubt(self, views: list[str], columns: Array, plain: Array) -> str:
        """What a fit says of declared counts, if only some of their columns look the part."""
        if len(plain) in (0, len(columns)):
            return ""
        return (
            f"{table_name(views)} is declared to hold counts, but these columns do not look it: "
            f"{self._listed(np.setdiff1d(columns, plain))}. Divided by the totals, they would "
            "follow the depth. If they are not counts, move them to a view of their own."
        )


def _places(columns: Array, positions: Array) -> Array:
    """Where these columns of X are in a view that has these positions."""
    order = np.argsort(positions, kind="stable")
    return order[positions.searchsorted(columns, sorter=order)]


def _numbers_at(table: Table | Records, places: Array) -> Table:
    """Some of a view's columns, which hold numbers."""
    if isinstance(table, Records):
        return table.block(places.tolist())
    return table if np.array_equal(places, np.arange(table.shape[1])) else table[:, places]


def replaced(
    table: Table | Records | pd.DataFrame, positions: Array, columns: Array, shares: Table
) -> Table | Records | pd.DataFrame:
    """A table, whose columns have these `positions` in X, with the `shares` of X's `columns`."""
    is_count = np.isin(positions, columns)
    places = np.flatnonzero(is_count)
    own = _numbers_at(shares, columns.searchsorted(positions[places]))
    if is_count.all():
        return own
    if isinstance(table, Records):
        return Records.of_values(replaced(table.frame, positions, columns, shares), table.kinds)
    others = np.flatnonzero(~is_count)
    order = np.argsort(np.concatenate([places, others]))
    if isinstance(table, pd.DataFrame):
        counted = pd.DataFrame(dense(own), table.index, table.columns[places])
        return pd.concat([counted, table.iloc[:, others]], axis=1).iloc[:, order]
    if is_sparse(table):
        return sparse.hstack([own, table[:, others]], "csr")[:, order].sorted_indices()
    return np.hstack([dense(own), table[:, others]])[:, order]
