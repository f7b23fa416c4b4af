"""How much of a score each feature is responsible for, from the structure of the kernels.

A row x is compared with a baseline row b. Each kernel is a formula of sums over the features, so
the change k(x, z) − k(b, z) divides among them as the changes of those sums do, with the formula's
secants in place of its slopes. This is DeepLIFT's rescale rule, and it leaves nothing over.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import sparse

from kernelweave._arrays import Array, Index, Table, dense, with_entries
from kernelweave._data.sample import Sample
from kernelweave._kernels.base_kernels import Group
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.measures import Secants, ends_empty
from kernelweave._kernels.operand import Operand
from kernelweave._kernels.representation import Representation
from kernelweave._kernels.secants import Change
from kernelweave._kernels.tiles import CARRIER, SCALE
from kernelweave._model.basis import Basis
from kernelweave._model.expansion import Expansion, ViewMean
from kernelweave._model.planes import Planes
from kernelweave._model.row_expansion import RowExpansion, gammas_of, kernel_values
from kernelweave._runtime.resources import Resources

# The predictors whose scores are sums of kernels.
Explainable: TypeAlias = Expansion | ViewMean | RowExpansion

_REAL = np.dtype(np.float64)
_PAIRS_AT_ONCE = 500_000  # of a row and a centre


@dataclass
class Part:
    """The part of a score that passes through one representation and measure.

    `amounts` and the scaled `values` are both (n_rows, n_columns). A column's say in the kernel
    grows as its spread to this `power`.
    """

    representation: Representation
    amounts: Table
    values: Table
    power: int = 2

    @property
    def columns(self) -> Index:
        """The view's columns that the amounts are for."""
        return self.representation.kept_columns


@dataclass
class Query:
    """A request for these `views`' parts in Σ_c mix[:, c] score_c, less the baseline's.

    The baseline is the last of the `rows`, which have a table for every view.
    """

    rows: Sample
    mix: Array
    views: Collection[int]
    resources: Resources

    def groups(self, kernels: KernelSet) -> list[tuple[int, Group]]:
        """The groups of kernels on its views, with their positions."""
        return [
            (position, group)
            for position, group in enumerate(kernels.groups)
            if kernels.representations[group.representation].view in self.views
        ]


def attribute(predictor: Explainable, query: Query) -> Iterator[Part]:
    """Parts that add up to the query's score.

    They leave something over in rows that lack a view, and under `normalize="sphere"`.
    """
    if isinstance(predictor, ViewMean):
        shares = (query.rows.present / query.rows.present.sum(axis=0)).T
        by_view = (shares[:, :, None] * query.mix[:, None]).reshape(len(shares), -1)
        yield from attribute(predictor.expansion, replace(query, mix=by_view))
    elif isinstance(predictor, RowExpansion):
        yield from _through_centres(predictor, query)
    else:
        if predictor.planes is not None:
            yield from _through_planes(predictor.planes, query)
        if predictor.basis is not None:
            yield from _through_basis(predictor, predictor.basis, query)


def _through_centres(expansion: RowExpansion, query: Query) -> Iterator[Part]:
    basis = expansion.basis
    coef = query.mix @ expansion.coef.T
    for view in query.views:
        representation = basis.representations[view]
        centres = basis.operands[view]
        kernel = basis.view_kernels[view]
        own = basis.operand(view, query.rows.tables[view])
        gammas = Change(gammas_of(kernel, basis.widths[view])[None])
        measure = Change(kernel._measure.pairs(own, centres).copy(), in_measure=1.0)
        own_diag = Change(own.diag[:, None], in_diag=1.0)
        change = kernel_values(kernel, measure, own_diag, Change(centres.diag[None]), gammas)
        shares = basis.centres.present[view] * basis.view_shares[view]
        factor = coef * np.outer(query.rows.present[view], shares)
        secants = Secants(factor * change.in_measure, (factor * change.in_diag).sum(axis=1))
        amounts = kernel._measure.column_parts(own, centres, secants, representation.shift)
        yield Part(representation, amounts, own.table, kernel._measure.power)


def _through_planes(planes: Planes, query: Query) -> Iterator[Part]:
    kernels = planes.kernels
    operands = kernels.operands(query.rows, _REAL)
    scales = kernels.rows(query.rows, operands, None, _REAL).terms[SCALE]
    for position, group in query.groups(kernels):
        own = operands[position]
        assert own is not None
        representation = kernels.representations[group.representation]
        mix = np.hstack([scales[k, :, None] * query.mix for k in group.positions])
        normals = np.hstack([planes.normals[k] for k in group.positions])
        if ends_empty(own.table):  # only its entries have parts
            stored = sparse.coo_array(own.table)
            slopes = np.vecdot(mix[stored.row], normals[stored.col])
            yield Part(representation, with_entries(own.table, stored.data * slopes), own.table)
        else:
            values = dense(own.table)
            yield Part(representation, (values - values[-1]) * (mix @ normals.T), values)


def _through_basis(expansion: Expansion, basis: Basis, query: Query) -> Iterator[Part]:
    kernels = basis.kernels
    resources = query.resources
    prepared = basis.prepare(_REAL, resources)
    own = basis.embed(query.rows, _REAL, resources)
    width = _PAIRS_AT_ONCE // len(own)
    parts = kernels.parts
    is_factor = np.isin(np.arange(len(kernels)), [k for part in kernels.products for k in part])

    def in_base_kernel(k: int, coef: Array, tiles: dict[int, Array]) -> Array:
        """The score's secants in one normalised base kernel, alone and within products."""
        total = np.zeros((len(own), len(coef)))
        for whole, part in enumerate(parts):
            if k in part:
                in_whole = (query.mix * expansion.weights[:, whole]) @ coef.T
                total += in_whole * _in_product(k, part, tiles)
        return total

    # How much each row's mean kernel value against the training rows adds to its score.
    in_means = np.zeros((len(kernels.base_kernels), len(own)))
    for columns, centres in basis.blocks(prepared, _REAL, width, resources):
        tiles = dict(kernels.each(own, centres, is_factor))
        for position, group in query.groups(kernels):
            factors = {}
            for k in group.positions:
                slopes = in_base_kernel(k, expansion.coef[columns], tiles)
                slopes *= own.terms[SCALE, k, :, None]
                factors[k] = slopes * centres.terms[SCALE, k]
                offset_per_mean = -1 if kernels.centred else kernels.factors[k]
                in_means[k] += slopes @ (centres.terms[CARRIER, k] * offset_per_mean)
            yield _through_group(
                kernels, group, own.operands[position], centres.operands[position], factors
            )

    if basis.reference is None:  # then the means cancel
        return
    shares = basis.reference.shares(kernels)
    for columns, others in basis.reference_blocks(_REAL, width):
        for position, group in query.groups(kernels):
            factors = {k: np.outer(in_means[k], shares[k, columns]) for k in group.positions}
            yield _through_group(kernels, group, own.operands[position], others[position], factors)


def _in_product(k: int, factors: list[int], tiles: dict[int, Array]) -> Array | float:
    """The mean slope of a product in one factor, along the line from the baseline's values."""
    others = list(factors)
    others.remove(k)
    if not others:
        return 1.0
    nodes, weights = np.polynomial.legendre.leggauss(len(factors))

    def product(t: float) -> Array:
        on_the_way = [(1 + t) / 2 * tiles[j] + (1 - t) / 2 * tiles[j][-1] for j in others]
        return np.prod(on_the_way, axis=0)

    mean = sum(weight / 2 * product(t) for t, weight in zip(nodes, weights, strict=True))
    return factors.count(k) * mean


def _through_group(
    kernels: KernelSet,
    group: Group,
    own: Operand | None,
    centres: Operand | None,
    factors: dict[int, Array],
) -> Part:
    """The columns' parts in Σ_k Σ_t factors[k][i, t] k_k(x_i, z_t), over one group's kernels."""
    assert own is not None
    assert centres is not None
    measure = group.measure.pairs(own, centres).copy()
    secants = Secants(in_measure=np.zeros_like(measure), in_diag=np.zeros(len(own)))
    for k, factor in factors.items():
        through = kernels.base_kernels[k].formula._secants(measure, own, centres, factor)
        secants.in_measure += through.in_measure
        secants.in_diag += through.in_diag
    representation = kernels.representations[group.representation]
    amounts = group.measure.column_parts(own, centres, secants, representation.shift)
    return Part(representation, amounts, own.table, group.measure.power)
