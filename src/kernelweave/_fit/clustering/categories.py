"""Columns of categories that nothing else in the data bears out.

Such a column divides the rows perfectly, whatever it means, which is no evidence of clusters. It
counts only if rows that are neighbours in other columns tend to share it, by Moran's I.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Self

import numpy as np
from scipy import sparse

from kernelweave._arrays import Array, Sparse, dense, is_sparse, reciprocal
from kernelweave._kernels.neighbours import kernel_distances, nearest, neighbour_count
from kernelweave._transforms.scaling import Mixed
from kernelweave._transforms.training_view import TrainingView

_MOST_CODES = 10  # the distinct values of a column of numbers that stand for categories
_MOST_CATEGORIES = 50  # in a view with more, no single one decides who is whose neighbour
_WIDEST_WITH_CODES = 200
_WIDEST_SPARSE = 2000
_FEWEST_ROWS = 20
_DIVIDING = 0.5  # Moran's I in the column's own view
_LEAST_SUPPORT = 0.2  # Moran's I in other columns
_STANDARD_ERRORS = 6.0  # as the tail is long where the other columns have a few clusters
_TINY = 1e-6


def unsupported_columns(
    views: list[TrainingView], rows: Array, distances: list[Array], design: Array
) -> list[Array]:
    """For each view, a mask of the columns to leave out.

    They are judged on some `rows`, which have these `distances` in each view, and given the
    reference's `design` matrix. In data that has nothing but categories, a few survivors would
    divide the rows all the more, so there it is all of them or none.
    """
    present = [view.weights[rows] > 0 for view in views]
    categories = [_categories(view, rows[has]) for view, has in zip(views, present, strict=True)]
    masks = [np.zeros(view.width, bool) for view in views]

    @cache
    def graph(position: int) -> Sparse:
        return _graph(distances[position], present[position])

    for position, (view, found) in enumerate(zip(views, categories, strict=True)):
        if not found:
            continue
        part = _Columns.of(view, rows, design)
        in_view = part.moran(graph(position), found)[0]
        if in_view.max() < _DIVIDING:
            continue
        support = [part.moran_in_rest(found)]
        support += [part.moran(graph(k), found) for k in range(len(views)) if k != position]
        values, errors = np.stack(support, axis=1)  # each is (sources of support, categories)
        alone = ~_is_significant(values, errors).any(axis=0)
        # Many weak columns, as a questionnaire has, may be borne out only together.
        together = values[:, alone].sum(axis=1), np.linalg.norm(errors[:, alone], axis=1)
        if (in_view[alone] >= _DIVIDING).any() and not _is_significant(*together).any():
            for k in np.flatnonzero(alone):
                masks[position][found[k]] = True
    has_survivors = any(
        view.deviations[~mask].any() for view, mask in zip(views, masks, strict=True)
    )
    if has_survivors and not any(map(_has_measurements, views, categories)):
        return [np.zeros_like(mask) for mask in masks]
    return masks


def _is_significant(values: Array, errors: Array) -> Array:
    return values > np.maximum(_STANDARD_ERRORS * errors, _LEAST_SUPPORT)


def _has_measurements(view: TrainingView, categories: list[Array]) -> bool:
    varies = view.deviations > 0
    return bool(varies.sum() > sum(varies[columns].sum() for columns in categories))


def _categories(view: TrainingView, rows: Array) -> list[Array]:
    """The positions of each category's columns: a run of flags, or one column of codes."""
    if len(rows) < _FEWEST_ROWS or (is_sparse(view.table) and view.width > _WIDEST_SPARSE):
        return []
    found = list(islice(_exclusive_flags(view, rows), _MOST_CATEGORIES + 1))
    others = np.flatnonzero(~view.flags & (view.deviations > 0))
    if len(others) <= _WIDEST_WITH_CODES:
        ordered = np.sort(dense(view.table[rows][:, others]).astype(np.float64), axis=0)
        n_values = 1 + (np.diff(ordered, axis=0) > 0).sum(axis=0)
        found += list(others[n_values <= _MOST_CODES, None])
    return found if len(found) <= _MOST_CATEGORIES else []


def _exclusive_flags(view: TrainingView, rows: Array) -> Iterator[Array]:
    """Runs of flags of which no row has two, as the dummy columns of one category are."""
    columns = np.flatnonzero(view.flags & (view.densities > 0) & (view.deviations > 0))
    flags = sparse.csc_array(view.table[rows][:, columns] == 1)
    run: list[int] = []
    is_taken = np.zeros(len(rows), bool)
    for k, column in enumerate(columns.tolist()):
        members = flags.indices[flags.indptr[k] : flags.indptr[k + 1]]
        if is_taken[members].any():
            yield np.array(run)
            run = []
            is_taken[:] = False
        run.append(column)
        is_taken[members] = True
    if run:
        yield np.array(run)


def _graph(distances: Array, present: Array) -> Sparse:
    """Each row's links to its nearest rows, which sum to 1, among the rows that are present.

    They fade to nothing at the last, with which all the rows of other levels may tie.
    """
    links = np.zeros(distances.shape)
    if present.sum() >= _FEWEST_ROWS:
        among = np.ix_(present, present)
        inner = distances[among]
        near = nearest(inner, neighbour_count(len(inner)))
        reach = inner.max(axis=1, where=near, initial=0, keepdims=True)
        strengths = np.where(near, reach - inner + _TINY, 0)
        links[among] = strengths / strengths.sum(axis=1, keepdims=True)
    return sparse.csr_array(links)


@dataclass
class _Columns:
    """A view's `values` less what the design explains, with zeros where it is not `present`."""

    values: Array
    present: Array

    @classmethod
    def of(cls, view: TrainingView, rows: Array, design: Array) -> Self:
        present = view.weights[rows] > 0
        # Not tf-idf, whose rows of unit length would carry each column into all the others.
        scaled = dense(view.scaling(Mixed)(view.filled(view.table[rows[present]])))
        explained = design[present] @ np.linalg.lstsq(design[present], scaled)[0]
        values = np.zeros((len(rows), view.width))
        values[present] = (scaled - explained).round(9)
        return cls(values, present)

    def moran(self, graph: Sparse, categories: list[Array]) -> Array:
        """(2, n_categories): Moran's I on a graph, and its standard error under independence."""
        has = self.present.astype(np.float64)
        both_ways = graph + graph.T
        spread = np.sqrt(has @ (both_ways * both_ways) @ has / 2)
        degrees = graph @ has
        figures = []
        for columns in categories:
            values = self.values[:, columns]
            error = spread * np.linalg.norm(values.T @ values) / has.sum()
            total = np.array([degrees @ np.vecdot(values, values)])
            figures.append(np.array([np.vdot(values, graph @ values), error]) * reciprocal(total))
        return np.transpose(figures)

    def moran_in_rest(self, categories: list[Array]) -> Array:
        """The same for each category, on the graph of the view's other columns."""
        products = self.values @ self.values.T
        figures = []
        for columns in categories:
            own = self.values[:, columns]
            distances = kernel_distances(products - own @ own.T).round(9)
            figures.append(self.moran(_graph(distances, self.present), [columns]))
        return np.hstack(figures)
