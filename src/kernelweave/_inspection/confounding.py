"""Whether markers follow a known category, such as the site, as closely as the label."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import stats

from kernelweave._arrays import Array, reciprocal
from kernelweave._data.converters.base import CATEGORY
from kernelweave._data.layout import Layout
from kernelweave._data.records import Records
from kernelweave._data.sample import Sample
from kernelweave._transforms.reference import Reference, factors_and_numbers

_LEVEL = 0.01
_AS_CLOSELY = 0.8  # of the variance that the label explains


@dataclass
class Confounder:
    """A `column` of categories in a `view`, and a mask of the markers that `follow` it."""

    view: str
    column: str
    follow: Array


def closest_confounder(
    categories: list[tuple[str, str, Array]], markers: Array, labels: Array, reference: Reference
) -> Confounder | None:
    """The category that most of the `markers` follow as closely as the `labels`, if half do.

    `markers` has a column of values for each. Whatever the `reference` explains is set aside first.
    """
    if not markers.size:
        return None
    ranks = stats.rankdata(markers, axis=0, nan_policy="omit")
    ranks = np.where(np.isnan(ranks), np.nanmean(ranks, axis=0), ranks)
    by_label, _ = _explained(ranks, reference, reference.with_numbers(labels))
    found = []
    for view, column, codes in categories:
        shares, p_values = _explained(ranks, reference, reference.with_factor(codes))
        # A marker that is this very column follows nothing else.
        follow = (shares >= _AS_CLOSELY * by_label) & (p_values < _LEVEL) & (shares < 1)
        if 2 * follow.sum() >= len(follow):
            found.append(Confounder(view, column, follow))
    return max(found, key=lambda confounder: confounder.follow.sum(), default=None)


def categories_in(layout: Layout, sample: Sample) -> Iterator[tuple[str, str, Array]]:
    """The view, name and codes of each column of categories, or of codes that is a view alone."""
    for view, table in enumerate(sample.tables):
        names = layout.feature_names(view)
        if len(names) == 1:
            factors, _ = factors_and_numbers(table)
            yield from ((layout.names[view], names[0], codes) for codes in factors)
        elif isinstance(table, Records):
            for place in np.flatnonzero(np.array(table.kinds) == CATEGORY):
                codes, _ = table.frame.iloc[:, place].factorize(use_na_sentinel=False)
                yield layout.names[view], names[place], codes


def _explained(values: Array, smaller: Reference, larger: Reference) -> tuple[Array, Array]:
    """The adjusted share of each column's variance that the larger design adds, and its p-value."""
    before = (smaller.residuals(values) ** 2).sum(axis=0)
    after = (larger.residuals(values) ** 2).sum(axis=0)
    freedom = larger.freedom.sum()
    spent = smaller.freedom.sum() - freedom
    if min(spent, freedom) < 0.5:
        return np.zeros(len(before)), np.ones(len(before))
    left = np.where(before > 0, after * reciprocal(before), 1)
    shares = 1 - left * (freedom + spent) / freedom
    return shares, stats.beta.cdf(left, freedom / 2, spent / 2)
