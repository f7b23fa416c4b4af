"""Scores as sums over kernels and support rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._data.records import Records
from kernelweave._data.sample import Lookup, Sample
from kernelweave._gram.gram import Gram
from kernelweave._gram.tiling import kernel_edge, rows_at_once
from kernelweave._kernels.device_tiles import makes_all
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.representation import Representation
from kernelweave._kernels.tiles import Folded, Rows
from kernelweave._model.basis import Basis, refuse_overflow
from kernelweave._model.planes import Planes
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.base import Solution
from kernelweave._solvers.couplings import view_terms

_ROUNDING = 1e-13


@dataclass
class Expansion:
    """A kernel machine's scores:

    score_c(x) = Σ_k weights[c, k] Σ_t coef[t, c] K_k(x, centre_t) + planes + intercept[c]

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
    def of(cls, gram: Gram, fit: Solution, cancels: bool, collapse: bool) -> tuple[Self, Array]:
        """The model of a fit, and its support rows. `cancels` is as in `Basis.of`.

        With `collapse`, linear kernels become planes, and no longer need those rows.
        """
        support = np.flatnonzero(fit.coef.any(axis=1))
        used = fit.weights.sum(axis=0) > 0
        collapsed = np.zeros_like(used)
        if collapse:
            collapsed = Planes.collapsible(gram, used, fit.coef)
        planes = Planes.of(gram, collapsed, fit.weights, fit.coef) if collapsed.any() else None

        expanded = used & ~collapsed
        if len(support) and expanded.any():
            basis, kept = Basis.of(gram, support, expanded, cancels=cancels)
            # A collapsed kernel may stay in the basis, as a factor of a product.
            weights = np.where(collapsed, 0, fit.weights)[:, kept]
            coef = fit.coef[support]
        else:
            basis = None
            weights = fit.weights[:, :0]
            coef = fit.coef[:0]
        single = gram.dtype == np.float32
        return cls(basis, weights, coef, planes, fit.intercept, single), support

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _folded(self) -> dict[np.dtype, Folded]:
        """By precision, a lone score's coefficients with the terms of all the centres."""
        return {}

    @cached_property
    def _cancels(self) -> bool:
        """Whether each score's coefficients sum to zero, but for rounding."""
        return bool((abs(self.coef.sum(axis=0)) <= _ROUNDING * abs(self.coef).sum(axis=0)).all())

    def rescaled(self, factors: Array, shifts: Array) -> Self:
        """The model whose scores are these ones times the factors, plus the shifts."""
        planes = self.planes
        if planes is not None:
            normals = [normal * factors for normal in planes.normals]
            planes = replace(planes, normals=normals, absent=planes.absent * factors)
        intercept = self.intercept * factors + shifts
        return replace(self, coef=self.coef * factors, planes=planes, intercept=intercept)

    @property
    def kernel_sets(self) -> list[KernelSet]:
        return [holder.kernels for holder in (self.basis, self.planes) if holder is not None]

    @property
    def representations(self) -> list[Representation]:
        return [one for kernels in self.kernel_sets for one in kernels.representations]

    def attributes(self) -> dict[str, Array]:
        return {"intercept_": self.intercept.copy()}

    def scores(self, sample: Sample, resources: Resources) -> Array:
        """The scores, as (n_rows, n_scores)."""
        scores = self._sums(sample, None, resources)[:, 0]
        scores += self.intercept
        return scores

    def contributions(self, sample: Sample, n_views: int, resources: Resources) -> Array:
        """Each view's part, as (n_rows, n_views, n_scores), without the intercepts."""
        return self._sums(sample, n_views, resources)

    def _sums(self, sample: Sample, n_views: int | None, resources: Resources) -> Array:
        """The scores divided among the views, or whole if n_views is None."""
        basis = self.basis
        planes = self.planes
        dtype = np.dtype(np.float32 if self.single and _is_float32(sample) else np.float64)
        out = np.zeros((len(sample), n_views or 1, len(self.intercept)))
        if basis is None:
            edge = sizes.tile_edge(resources)
            prepared = None
            threads = True
        else:
            edge = kernel_edge(basis.kernels, resources)
            prepared = basis.prepare(dtype, resources)
            threads = not makes_all(basis.kernels, resources.device)
        height = min(edge, rows_at_once(sample, resources))

        def spread(rows: slice, kernels: KernelSet, parts: Iterator[tuple[int, Array]]) -> None:
            if n_views is None:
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
                    embedded = basis.embed(block, dtype, resources, self._cancels)
                    parts = self._parts(embedded, centres, resources, apart=n_views is not None)
                    spread(rows, basis.kernels, parts)

        resources.map(add, spans(len(sample), height), threads=threads)
        return refuse_overflow(out)

    def _parts(
        self, rows: Rows, blocks: Iterator[tuple[slice, Rows]], resources: Resources, *, apart: bool
    ) -> Iterator[tuple[int, Array]]:
        """Terms that add up to the scores. With `apart`, each term comes from a single kernel."""
        assert self.basis is not None
        kernels = self.basis.kernels
        device = resources.device
        for columns, centres in blocks:
            resources.check()
            coef = device.put(self.coef[columns], rows.dtype)
            if coef.shape[1] == 1 and device.is_host and not apart:
                folded = self._fold(centres, coef[:, 0])
                yield 0, kernels.times(rows, centres, self.weights[0], coef[:, 0], folded)[:, None]
            elif len(self.weights) == 1 and not apart:
                yield 0, device.get(kernels.combined(rows, centres, self.weights[0]) @ coef)
            else:
                for k, tile in kernels.each(rows, centres, self.weights.sum(axis=0) > 0):
                    yield k, device.get(tile @ coef) * self.weights[:, k]

    def _fold(self, centres: Rows, coef: Array) -> Folded:
        if len(centres) < len(self.coef):
            return Folded.of(centres, coef)
        if centres.dtype not in self._folded:
            self._folded[centres.dtype] = Folded.of(centres, coef)
        return self._folded[centres.dtype]


def _is_float32(sample: Sample) -> bool:
    """Whether all that the sample holds are tables of float32."""
    for table in sample.tables:
        if isinstance(table, Lookup | Records):
            return False
        if table is not None and table.dtype != np.float32:
            return False
    return True


@dataclass
class ViewMean:
    """Scores that are the mean of the scores of the views that a row has.

    The expansion has a score for each view and task: all tasks of the first view, then the next's.
    """

    expansion: Expansion
    table_views: Array

    @property
    def n_views(self) -> int:
        return int(self.table_views.max()) + 1

    @property
    def kernel_sets(self) -> list[KernelSet]:
        return self.expansion.kernel_sets

    @property
    def representations(self) -> list[Representation]:
        return self.expansion.representations

    @property
    def _view_intercepts(self) -> Array:
        return self.expansion.intercept.reshape(self.n_views, -1)

    def attributes(self) -> dict[str, Array]:
        by_view = self._view_intercepts.copy()
        return {"view_intercepts_": by_view, "intercept_": by_view.mean(axis=0)}

    def scores(self, sample: Sample, resources: Resources) -> Array:
        parts = self.contributions(sample, self.n_views, resources)
        return parts.sum(axis=1) + self._view_intercepts.mean(axis=0)

    def contributions(self, sample: Sample, n_views: int, resources: Resources) -> Array:
        """A view's own score less the mean intercept, over the number of views that the row has."""
        present = sample.present.T @ (self.table_views[:, None] == np.arange(n_views))
        intercepts = np.tile(self._view_intercepts.mean(axis=0), n_views)
        return view_terms(self.expansion.scores(sample, resources) - intercepts, present)
