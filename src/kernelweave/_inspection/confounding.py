"""Whether markers follow a known category, such as the site, as closely as the label."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from kernelweave._arrays import Array, Table, entries, reciprocal
from kernelweave._data.converters.base import CATEGORY
from kernelweave._data.layout import Layout
from kernelweave._data.records import Records
from kernelweave._data.sample import Lookup, Sample
from kernelweave._transforms.reference import Reference, factors_and_numbers

_LEVEL = 0.01
_AS_CLOSELY = 0.8  # of the variance that the label explains


def followers(
    categories: list[Array], markers: Array, labels: Array, reference: Reference
) -> Array:
    """For each category, a mask of the `markers` that follow it as closely as the `labels`.

    `markers` has a column of values for each. Whatever the `reference` explains is set aside first.
    """
    ranks = stats.rankdata(markers, axis=0, nan_policy="omit")
    ranks = np.where(np.isnan(ranks), np.nanmean(ranks, axis=0), ranks)
    by_label, _ = _explained(ranks, reference, reference.with_numbers(labels))
    masks = []
    for codes in categories:
        shares, p_values = _explained(ranks, reference, reference.with_factor(codes))
        # A marker that is this very column follows nothing else.
        masks.append((shares >= _AS_CLOSELY * by_label) & (p_values < _LEVEL) & (shares < 1))
    return np.array(masks)


def categories_in(layout: Layout, sample: Sample) -> Iterator[tuple[str, str, Array]]:
    """The view, name and codes of each category: a column of them, or a view of codes or flags."""
    for view, table, present in zip(layout.names, sample.tables, sample.present, strict=True):
        if table is None or isinstance(table, Lookup) or view in layout.cells:
            continue
        names = layout.feature_names(layout.index(view))
        if len(names) == 1:
            factors, _ = factors_and_numbers(table, names)
            yield from ((view, names[0], codes) for codes in factors)
        elif isinstance(table, Records):
            for place in np.flatnonzero(np.array(table.kinds) == CATEGORY):
                codes, _ = table.frame.iloc[:, place].factorize(use_na_sentinel=False)
                yield view, names[place], codes
        elif _is_one_hot(table[present]):
            levels = table @ np.arange(1, len(names) + 1)
            yield view, view, pd.factorize(np.where(present, levels, -1))[0]


def _is_one_hot(table: Table) -> bool:
    """Whether each row has at most one 1 among zeros, as the flags of a category do."""
    return bool((table.sum(axis=1) <= 1).all() and np.isin(entries(table), [0, 1]).all())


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
