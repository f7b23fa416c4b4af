"""Which columns of X share a total.

A view may hold a whole table of counts, a table and a few other columns, or a part of a table, as a
gene set or a panel does. A part's own total would cancel whatever its columns have in common.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._data.counts.judgement import (
    FEWEST_COLUMNS,
    count_columns_in,
    rank_correlations,
)
from kernelweave._data.counts.shares import Shares

_SAME_DEPTH = 0.5  # a correlation between the levels of two sets of columns
_MOST_FILES = 10
_MOST_SEPARATE = 5  # views; more of them in one table of counts are sets of its columns


@dataclass
class CountTable:
    """The `columns` of X that share a total, the `views` that get their `shares`, and how.

    `remark` is what a fit tells the user of it. A model file does not store that.
    """

    columns: Array
    views: list[str]
    shares: Shares
    remark: str = ""

    @property
    def name(self) -> str:
        return table_name(self.views)


def table_name(views: list[str]) -> str:
    """What a message calls the table of counts that these views draw on."""
    return f"View {views[0]!r}" if len(views) == 1 else f"The table of views {listing(views, 3)}"


@dataclass
class Excerpt:
    """Some rows of all of X's columns, with NaN for what is no number, and the columns' `names`."""

    values: Array
    names: list[str] | None
    _judged: dict[bytes, Array] = field(default_factory=dict)  # by the columns in question

    def counts_among(self, columns: Array) -> Array:
        """Those of these columns that are plainly counts or shares."""
        key = columns.tobytes()
        if key not in self._judged:
            self._judged[key] = self._judge(columns)
        return self._judged[key]

    def _judge(self, columns: Array) -> Array:
        if len(columns) < FEWEST_COLUMNS:
            return columns[:0]
        names = None if self.names is None else [self.names[k] for k in columns.tolist()]
        found = count_columns_in(self.values[:, columns], names)
        return columns[:0] if found is None else columns[found]

    def rise_together(self, first: Array, second: Array) -> bool:
        """Whether two sets of columns were read to the same depth in each row."""
        parts = [self.values[:, first], self.values[:, second]]
        has_both = np.all([~np.isnan(part).all(axis=1) for part in parts], axis=0)
        if has_both.sum() < 3:
            return False
        one, other = (np.nanmean(np.log1p(part[has_both].clip(0)), axis=1) for part in parts)
        return bool(rank_correlations(one, other)[0] > _SAME_DEPTH)


def sources_by_name(names: list[str] | None, width: int) -> list[Array]:
    """The columns of each table that X was joined from, as far as names like `rna:TP53` tell."""
    if names is not None and all(":" in name for name in names):
        codes, files = pd.factorize(np.array([name.partition(":")[0] for name in names], object))
        if len(files) <= _MOST_FILES:
            return [np.flatnonzero(codes == code) for code in range(len(files))]
    return [np.arange(width)]


def find_tables(
    excerpt: Excerpt, sources: list[Array], views: Mapping[str, Array], declared: Collection[str]
) -> list[Array]:
    """The columns of each table of counts. Those of the `declared` views need not look the part."""
    is_declared = np.zeros(excerpt.values.shape[1], bool)
    is_viewed = np.zeros_like(is_declared)
    for name, columns in views.items():
        is_viewed[columns] = True
        is_declared[columns] |= name in declared
    is_known = is_declared | ~np.isnan(excerpt.values).all(axis=0)
    is_spare = ~is_viewed & ~(excerpt.values < 0).any(axis=0)

    tables = []
    for source in sources:
        rest = source[is_known[source]]
        is_cut_up = len(views) > _MOST_SEPARATE and len(excerpt.counts_among(rest)) > 0
        for name in [] if is_cut_up else sorted(views, key=lambda name: -len(views[name])):
            if _stands_apart(excerpt, views[name], rest, name in declared):
                own = np.intersect1d(views[name], rest)
                tables.append(own if name in declared else excerpt.counts_among(own))
                rest = np.setdiff1d(rest, own)
        found = excerpt.counts_among(rest)
        if not len(found) and is_declared[rest].any():
            found = rest[is_spare[rest]]
        tables.append(np.union1d(found, rest[is_declared[rest]]))
    return [columns for columns in tables if len(columns)]


def _stands_apart(excerpt: Excerpt, view: Array, rest: Array, is_declared: bool) -> bool:
    """Whether a view is a table of its own, and no part of one with the `rest` of its source.

    Its columns must be adjacent, and must not rise and fall with any counts around them.
    """
    is_narrow = len(view) < FEWEST_COLUMNS
    if np.ptp(view) >= len(view) or (is_narrow and not is_declared):
        return False
    around = rest[(rest < view.min()) | (rest > view.max())]
    if len(around) == len(rest):
        return False
    if len(around) < FEWEST_COLUMNS:
        return True
    if is_narrow:
        return False
    return not (excerpt.rise_together(view, around) and len(excerpt.counts_among(around)))
