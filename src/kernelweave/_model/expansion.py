"""Scores as sums over kernels and support rows, with linear kernels collapsed to planes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array, Table, row_chunks, spans
from kernelweave._data.sample import Sample
from kernelweave._gram.gram import Gram
from kernelweave._gram.tiling import kernel_edge, rows_at_once, tile_edge
from kernelweave._kernels.device_tiles import makes_all
from kernelweave._kernels.formulas import Linear
from kernelweave._kernels.kernel_set import KernelSet, Rows
from kernelweave._kernels.representation import Representation
from kernelweave._model.basis import Basis, refuse_overflow
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.machine import Fit, view_terms


@dataclass
class Planes:
    """For kernel k, `normals[k]` is (n_columns, n_scores), and `absent[k]` is what a row that
    lacks the view scores: the mean of the training rows' scores.
    """

    kernels: KernelSet
    normals: list[Array]
    absent: Array

    @staticmethod
    def collapsible(gram: Gram, used: Array, coef: Array) -> Array:
        """A mask of the kernels whose vectors would be smaller than their support rows."""
        kernels, n_support = gram.kernels, np.count_nonzero(coef.any(axis=1))
        mask = np.zeros(len(kernels), bool)
        for k, base in enumerate(kernels.base_kernels):
            representation = kernels.representations[base.representation]
            if used[k] and type(base.formula) is Linear:
                fill = 4 * representation.density if representation.is_sparse else 1
                smaller = coef.shape[1] <= n_support * fill
                mask[k] = smaller and (
                    kernels.centred or gram.sample.present[representation.source].all()
                )
        return mask

    @classmethod
    def of(cls, gram: Gram, chosen: Array, weights: Array, coef: Array) -> Self:
        kernels, kept = gram.kernels.select(chosen)
        support, reference = np.flatnonzero(coef.any(axis=1)), gram.reference
        scales, normals, absent = gram.rows(chosen).terms[0], [], []
        for base, k in zip(kernels.base_kernels, kept, strict=True):
            representation = kernels.representations[base.representation]
            factors = coef[support] * scales[k, support, None] * weights[:, k]
            normals.append(weighted_sum(representation, gram.sample.take(support), factors))
            if kernels.centred:
                absent.append(np.zeros(coef.shape[1]))
            else:
                share = reference.weights[:, None] / reference.weights.sum()
                mean = weighted_sum(representation, reference.sample, share)[:, 0]
                absent.append(gram.kernels.factors[k] * mean @ normals[-1])
        return cls(kernels, normals, np.array(absent))

    def parts(self, sample: Sample) -> Iterator[tuple[int, Array]]:
        """Each kernel's position and its part of the scores, (n_rows, n_scores)."""
        kernels = self.kernels
        operands = kernels.operands(sample, np.float64)
        scales = kernels.factors  # for the rows that have the view
        if kernels.normalize == "sphere":
            scales = kernels.rows(sample, operands, None, np.float64).terms[0, :, :, None]
        for group, operand in zip(kernels.groups, operands, strict=True):
            representation = kernels.representations[group.representation]
            for k in group.positions:
                products: Any = 0.0
                if operand is not None:
                    products = operand.values @ self.normals[k]
                    if representation.is_sparse and representation.shift is not None:
                        products -= representation.shift @ self.normals[k]
                    products *= scales[k]
                if not sample.is_plain_row:
                    present = sample.present[representation.source, :, None]
                    products = np.where(present, products, self.absent[k])
                yield k, products


def weighted_sum(representation: Representation, sample: Sample, factors: Array) -> Array:
    """Σ_t factors[t] times the scaled row t, as (n_columns, n_factors)."""
    table: Table = sample.tables[representation.source]
    chunks = row_chunks(table)
    total = sum(
        representation.transform(table[rows], np.float64).T @ factors[rows] for rows in chunks
    )
    if representation.is_sparse and representation.shift is not None:
        total -= np.outer(representation.shift, factors.sum(axis=0))
    return np.asarray(total)


@dataclass
class Expansion:
    """score_c(x) = Σ_k weights[c, k] Σ_t coef[t, c] K_k(x, centre_t) + planes + intercept[c]

    `weights` has one row if every score mixes the kernels alike. `single` says that float32 was
    precise enough for training, so float32 input may be scored in it.
    """

    basis: Basis | None
    weights: Array
    coef: Array
    planes: Planes | None
    intercept: Array
    single: bool

    @classmethod
    def of(cls, gram: Gram, fit: Fit, cancels: bool, collapse: bool) -> tuple[Self, Array]:
        """The model of a fit, and its support rows. `cancels` is as in `Basis.of`.

        With `collapse`, linear kernels become planes, and no longer need those rows.
        """
        weights, coef, intercept = fit.weights, fit.coef, fit.intercept
        support, used = np.flatnonzero(coef.any(axis=1)), weights.sum(axis=0) > 0
        linear, single = Planes.collapsible(gram, used & collapse, coef), gram.dtype == np.float32
        planes = Planes.of(gram, linear, weights, coef) if linear.any() else None
        if not (len(support) and (used & ~linear).any()):
            return cls(None, weights[:, :0], coef[:0], planes, intercept, single), support
        basis, kept = Basis.of(gram, support, used & ~linear, cancels=cancels)
        weights = (weights * ~linear)[:, kept]
        return cls(basis, weights, coef[support], planes, intercept, single), support

    def attributes(self) -> dict[str, Any]:
        return {"intercept_": self.intercept.copy()}

    def scores(self, sample: Sample, resources: Resources) -> Array:
        """(n_rows, n_scores)."""
        scores = self._sums(sample, None, resources)[:, 0]
        scores += self.intercept
        return scores

    def contributions(self, sample: Sample, n_views: int, resources: Resources) -> Array:
        """(n_rows, n_views, n_scores), without the intercepts."""
        return self._sums(sample, n_views, resources)

    def _sums(self, sample: Sample, n_views: int | None, resources: Resources) -> Array:
        """The scores divided among the views, or whole if n_views is None."""
        basis, planes = self.basis, self.planes
        given = [getattr(table, "dtype", None) for table in sample.tables if table is not None]
        single = self.single and all(dtype == np.float32 for dtype in given)
        dtype = np.dtype(np.float32 if single else np.float64)
        out = np.zeros((len(sample), n_views or 1, len(self.intercept)))
        edge = tile_edge(resources) if basis is None else kernel_edge(basis.kernels, resources)
        height = min(edge, rows_at_once(sample, resources))
        prepared = None if basis is None else basis.prepare(dtype, resources)

        def spread(rows: slice, kernels: KernelSet, parts: Iterator[tuple[int, Array]]) -> None:
            if not n_views:
                total = out[rows, 0]
                for _, part in parts:
                    total += part
                return
            shares = kernels.view_shares(n_views)
            for k, part in parts:
                for view in np.flatnonzero(shares[k]).tolist():
                    out[rows, view] += shares[k, view] * part

        def add(rows: slice) -> None:
            block = sample if len(sample) <= height else sample.take(rows)
            with np.errstate(all="ignore"):
                if planes is not None:
                    spread(rows, planes.kernels, planes.parts(block))
                if basis is not None:
                    centres = basis.blocks(prepared, dtype, 2 * edge**2 // len(block), resources)
                    embedded, apart = basis.embed(block, dtype, resources), bool(n_views)
                    spread(rows, basis.kernels, self._parts(embedded, centres, apart, resources))

        alone = basis is not None and makes_all(basis.kernels, resources.device)
        resources.map(add, spans(len(sample), height), threads=not alone)
        return refuse_overflow(out)

    def _parts(
        self, rows: Rows, blocks: Iterator[tuple[slice, Rows]], apart: bool, resources: Resources
    ) -> Iterator[tuple[int, Array]]:
        """Terms that add up to the scores. With `apart`, each term comes from a single kernel."""
        assert self.basis is not None
        kernels, device = self.basis.kernels, resources.device
        for columns, centres in blocks:
            resources.check()
            coef = device.put(self.coef[columns], rows.dtype)
            if len(self.weights) == 1 and not apart:
                yield 0, device.get(kernels.combined(rows, centres, self.weights[0]) @ coef)
            else:
                for k, tile in kernels.each(rows, centres, self.weights.sum(axis=0) > 0):
                    yield k, device.get(tile @ coef) * self.weights[:, k]


@dataclass
class ViewMean:
    """A task's score is the mean of the scores of the views that the row has.

    The expansion has a score for each view and task: all tasks of the first view, then the next's.
    """

    expansion: Expansion
    table_views: Array

    def attributes(self) -> dict[str, Any]:
        by_view = self.expansion.intercept.reshape(self.table_views.max() + 1, -1).copy()
        return {"view_intercepts_": by_view, "intercept_": by_view.mean(axis=0)}

    def scores(self, sample: Sample, resources: Resources) -> Array:
        parts = self.contributions(sample, self.table_views.max() + 1, resources)
        return parts.sum(axis=1) + self.attributes()["intercept_"]

    def contributions(self, sample: Sample, n_views: int, resources: Resources) -> Array:
        """A view's own score less the mean intercept, over the number of views that the row has."""
        present = sample.present.T @ (self.table_views[:, None] == np.arange(n_views))
        intercepts = np.tile(self.attributes()["intercept_"], n_views)
        return view_terms(self.expansion.scores(sample, resources) - intercepts, present)
