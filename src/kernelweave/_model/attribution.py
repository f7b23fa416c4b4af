"""How much of a score each feature is responsible for, from the structure of the kernels.

A row x is compared with a baseline row b. Each kernel is a formula of sums over the features, so
the change k(x, z) − k(b, z) divides among them as the changes of those sums do, with the formula's
secants in place of its slopes. This is DeepLIFT's rescale rule, and it leaves nothing over.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

import numpy as np
from scipy import sparse

from kernelweave._arrays import Array, Table, dense, secant, spans
from kernelweave._data.sample import Sample
from kernelweave._kernels.base_kernels import Group
from kernelweave._kernels.formulas import Kernel, Linear
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.measures import ColumnSum, Dot, Measure, Operand
from kernelweave._kernels.representation import Representation
from kernelweave._model.basis import Basis
from kernelweave._model.expansion import Expansion, Planes, ViewMean, weighted_sum
from kernelweave._model.row_expansion import RowExpansion, gaussian, operand_of, squared_distances
from kernelweave._runtime.resources import Resources

_REAL = np.dtype(np.float64)
_CENTRES_AT_ONCE = 2000


@dataclass
class Part:
    """What passes through one representation and measure: `amounts` and the scaled `values` are both
    (n_rows, n_columns). A column's say in the kernel grows as its spread to this `power`.
    """

    representation: Representation
    amounts: Array
    values: Table
    power: int = 2

    channel = property(lambda self: self.representation)  # TEMPORARY

    @property
    def columns(self) -> Any:
        return slice(None) if self.representation.columns is None else self.representation.columns


@dataclass
class Query:
    """For these `views`' parts in Σ_c mix[:, c] score_c, less the baseline's: the last row's."""

    rows: Sample
    mix: Array
    views: Collection[int]
    resources: Resources

    def groups(self, kernels: KernelSet) -> list[tuple[int, Group]]:
        numbered = enumerate(kernels.groups)
        return [
            (k, g)
            for k, g in numbered
            if kernels.representations[g.representation].view in self.views
        ]


@singledispatch
def attribute(predictor: Any, query: Query) -> Iterator[Part]:
    """Parts that add up to the query's score, except in rows that lack a view, and under
    `normalize="sphere"`.
    """
    raise NotImplementedError


@attribute.register
def _(predictor: ViewMean, query: Query) -> Iterator[Part]:
    shares = (query.rows.present / query.rows.present.sum(axis=0)).T
    by_view = (shares[:, :, None] * query.mix[:, None]).reshape(len(shares), -1)
    return attribute(predictor.expansion, replace(query, mix=by_view))


@attribute.register
def _(predictor: Expansion, query: Query) -> Iterator[Part]:
    if predictor.planes is not None:
        yield from _through_planes(predictor.planes, query)
    if predictor.basis is not None:
        yield from _through_basis(predictor, predictor.basis, query)


@attribute.register
def _(predictor: RowExpansion, query: Query) -> Iterator[Part]:
    basis, rows, coef = predictor.basis, query.rows, query.mix @ predictor.coef.T
    for view in query.views:
        representation, centres = basis.representations[view], basis.operands[view]
        own = operand_of(representation, rows.tables[view])
        squares = squared_distances(own, centres).copy()
        slopes = secant(gaussian(squares.copy(), basis.widths[view]), squares) * coef
        slopes *= np.outer(
            rows.present[view], basis.centres.present[view] * basis.view_shares[view]
        )
        amounts = _by_column(representation, Dot(), own, centres, -2 * slopes, slopes.sum(axis=1))
        yield Part(representation, amounts, own.values)


def _through_planes(planes: Planes, query: Query) -> Iterator[Part]:
    kernels, rows, mix = planes.kernels, query.rows, query.mix
    operands = kernels.operands(rows, _REAL)
    scales = kernels.rows(rows, operands, None, _REAL).terms[0]
    for position, group in query.groups(kernels):
        own = operands[position]
        assert own is not None
        slopes = sum((scales[k, :, None] * mix) @ planes.normals[k].T for k in group.positions)
        values = dense(own.values)
        yield Part(
            kernels.representations[group.representation], (values - values[-1]) * slopes, values
        )


def _through_basis(expansion: Expansion, basis: Basis, query: Query) -> Iterator[Part]:
    rows, mix, resources = query.rows, query.mix, query.resources
    kernels, prepared = basis.kernels, basis.prepare(_REAL, resources)
    own = basis.embed(rows, _REAL, resources)
    parts = kernels.parts
    is_factor = np.isin(np.arange(len(kernels)), [k for part in kernels.products for k in part])
    # How much each row's mean kernel value against the training rows adds to its score.
    of_means = np.zeros((len(kernels.base_kernels), len(rows)))
    for columns, centres in basis.blocks(prepared, _REAL, _CENTRES_AT_ONCE, resources):
        tiles, coef = dict(kernels.each(own, centres, is_factor)), expansion.coef[columns].T
        for position, group in query.groups(kernels):
            factors = {}
            for k in group.positions:
                slopes = sum(
                    (mix * expansion.weights[:, whole]) @ coef * _in_product(k, part, tiles)
                    for whole, part in enumerate(parts)
                    if k in part
                )
                slopes = slopes * own.terms[0, k, :, None]
                factors[k] = slopes * centres.terms[0, k]
                carriers = centres.terms[2, k] * (-1 if kernels.centred else kernels.factors[k])
                of_means[k] += slopes @ carriers
            yield _through_group(kernels, position, own.operands, centres.operands, factors)
    if basis.reference is None:  # then the means cancel
        return
    shares = basis.reference.shares(kernels)
    for columns in spans(shares.shape[1], _CENTRES_AT_ONCE):
        others = kernels.operands(basis.reference.sample.take(columns), _REAL)
        for position, group in query.groups(kernels):
            factors = {k: np.outer(of_means[k], shares[k, columns]) for k in group.positions}
            yield _through_group(kernels, position, own.operands, others, factors)


def _in_product(k: int, factors: list[int], tiles: dict[int, Array]) -> Array | float:
    """The mean slope of a product in one factor, along the line from the baseline's values."""
    others = list(factors)
    others.remove(k)
    if not others:
        return 1.0
    nodes, weights = np.polynomial.legendre.leggauss(len(factors))

    def product(t: float) -> Array:
        return np.prod([(1 + t) / 2 * tiles[j] + (1 - t) / 2 * tiles[j][-1] for j in others], 0)

    return factors.count(k) * sum(w / 2 * product(t) for t, w in zip(nodes, weights, strict=True))


def _through_group(
    kernels: KernelSet, position: int, left: list[Any], right: list[Any], factors: dict[int, Array]
) -> Part:
    """For Σ_k Σ_t factors[k][i, t] k_k(x_i, z_t), over the kernels of one group."""
    group, own, centres = kernels.groups[position], left[position], right[position]
    representation, measures = (
        kernels.representations[group.representation],
        group.measure.pairs(own, centres).copy(),
    )
    of_measures, of_diagonal = np.zeros_like(measures), np.zeros(len(measures))
    for k, factor in factors.items():
        formula: Kernel = kernels.base_kernels[k].formula
        in_measure, in_diagonal = formula._secants(measures, own.diag[:, None], centres.diag)
        of_measures += factor * in_measure
        of_diagonal += (factor * in_diagonal).sum(axis=1)
    amounts = _by_column(representation, group.measure, own, centres, of_measures, of_diagonal)
    return Part(
        representation, amounts, own.values, 1 if isinstance(group.measure, ColumnSum) else 2
    )


def _by_column(
    representation: Representation,
    measure: Measure,
    own: Operand,
    centres: Operand,
    of_measures: Array,
    of_diagonal: Array,
) -> Array:
    """Each column's part in Σ_t of_measures[:, t] Δmeasure(x, z_t) + of_diagonal Δmeasure(x, x)."""
    values = dense(own.values)
    if isinstance(measure, Dot):
        pulled = of_measures @ centres.values
        # Sparse rows are stored without their shift.
        if own.offsets is not None and representation.shift is not None:
            values = values - representation.shift
            pulled -= np.outer(of_measures.sum(axis=1), representation.shift)
        return (values - values[-1]) * (pulled + of_diagonal[:, None] * (values + values[-1]))

    def between(rows: Array, others: Table) -> Array:
        rows = sparse.csr_array(rows) if sparse.issparse(others) else rows
        return measure.pairs(*(Operand(one, np.zeros(one.shape[0])) for one in (rows, others)))

    amounts = np.zeros_like(values)
    is_sum = isinstance(measure, ColumnSum)
    whole = None if is_sum else between(values, centres.values).copy()
    by_column = centres.values.tocsc() if sparse.issparse(centres.values) else centres.values
    for j in np.flatnonzero((values != values[-1]).any(axis=0)):
        if is_sum:
            terms = between(values[:, j : j + 1], dense(by_column[:, j : j + 1]))
            changes = terms - terms[-1]
        else:  # a user's function has no known structure, so its columns are reset one at a time
            reset = np.where(np.arange(values.shape[1]) == j, values[-1], values)
            changes = whole - between(reset, centres.values)
        amounts[:, j] = np.vecdot(changes, of_measures)
    return amounts


def linear_slopes(predictor: Any) -> list[tuple[Representation, Array]]:
    """For each kernel of a linear model, its slopes as (n_columns, n_tasks), before scaling."""
    if isinstance(predictor, ViewMean):
        count, by_score = predictor.table_views.max() + 1, linear_slopes(predictor.expansion)
        return [(c, slopes.reshape(len(slopes), count, -1).mean(axis=1)) for c, slopes in by_score]
    holders = [one for one in (predictor.basis, getattr(predictor, "planes", None)) if one]
    if not (isinstance(predictor, Expansion) and all(_is_linear(one.kernels) for one in holders)):
        raise ValueError(
            "Only a linear model has coefficients: fit with kernels='linear', and not with "
            "normalize='sphere'. explain works for any model."
        )
    found = []
    for holder in holders:
        kernels = holder.kernels
        for k, base in enumerate(kernels.base_kernels):
            representation = kernels.representations[base.representation]
            if isinstance(holder, Planes):
                normal = holder.normals[k]
            else:
                scales = holder.centres.present[representation.source] * kernels.factors[k]
                coef = predictor.coef * predictor.weights[:, k] * scales[:, None]
                normal = weighted_sum(representation, holder.centres, coef)
            factors = getattr(representation.scaling, "factors", np.ones(1)) * kernels.factors[k]
            found.append((representation, normal * factors[:, None]))
    return found


def _is_linear(kernels: KernelSet) -> bool:
    plain = kernels.normalize != "sphere" and not kernels.products
    return plain and all(type(base.formula) is Linear for base in kernels.base_kernels)
