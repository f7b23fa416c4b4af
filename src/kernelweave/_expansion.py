"""The fitted model as plain data: it predicts, and `save` writes it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._gram.gram import Gram
from kernelweave._gram.tiling import Reference, combined_block, combined_dot, row_means, tile_edge
from kernelweave._kernels.formulas import Linear
from kernelweave._kernels.kernel_set import KernelSet, Rows
from kernelweave._resources import Resources
from kernelweave._views.sample import Sample


@dataclass
class Basis:
    """The kernels of nonzero weight, and the training rows that new rows are compared with.

    `means` holds each centre's mean kernel value against the training rows. A new row's own mean
    needs `reference`, which is None where that mean cancels out of every score.
    """

    kernels: KernelSet
    centres: Sample
    means: Array | None
    reference: Reference | None

    def __post_init__(self) -> None:
        self._prepared: dict[np.dtype, tuple[Rows, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_prepared": {}}

    @classmethod
    def of(cls, gram: Gram, rows: Array, used: Array, *, cancels: bool) -> tuple[Self, Array]:
        """The basis on some of a Gram's rows, and the positions of the kernels that it keeps.

        `cancels` says that the coefficients of each score will sum to zero.
        """
        kernels, kept = gram.kernels.select(used)
        centres = gram.sample.only(kernels.sources).take(rows)
        means = None if gram.means is None else gram.means[kept[: len(kernels.members)]][:, rows]
        own = gram.reference
        reference = Reference(own.sample.only(kernels.sources), own.weights)
        if means is None and len(gram.sample.tables) > 1:  # a new row may lack a view
            operands = kernels.operands(centres, gram.dtype)
            others, shares = (
                kernels.operands(reference.sample, gram.dtype),
                reference.shares(kernels),
            )
            means = row_means(
                kernels, operands, others, shares, len(rows), gram.dtype, gram.resources
            )

        complete = centres.present[kernels.sources].all()
        if kernels.centred:
            # A centred linear kernel works on centred rows, whose means are all zero.
            explicit = all(type(member.formula) is Linear for member in kernels.members)
            plain = kernels.normalize == "trace" and not kernels.products
            needless = explicit or (cancels and complete and plain)
        else:
            needless = complete
        reference.sample = reference.sample if needless else reference.sample.detached()
        return cls(kernels, centres.detached(), means, None if needless else reference), kept

    def prepared(self, dtype: np.dtype) -> Rows:
        """The centres, ready for tiles."""
        if dtype not in self._prepared:
            kernels, reference = self.kernels, self.reference
            rows = kernels.rows(
                self.centres, kernels.operands(self.centres, dtype), self.means, dtype
            )
            others = None if reference is None else kernels.operands(reference.sample, dtype)
            self._prepared[dtype] = rows, others
        return self._prepared[dtype][0]

    def embed(self, sample: Sample, dtype: np.dtype, resources: Resources) -> Rows:
        self.prepared(dtype)
        kernels, means = self.kernels, None
        operands = kernels.operands(sample, dtype)
        if self.reference is not None:
            others, shares = self._prepared[dtype][1], self.reference.shares(kernels)
            means = row_means(kernels, operands, others, shares, len(sample), dtype, resources)
        return kernels.rows(sample, operands, means, dtype)

    def combined(self, sample: Sample, weights: Array, resources: Resources) -> Array:
        """The weighted sum of the kernels between these rows and the centres."""
        dtype = np.dtype(np.float64)
        out = np.empty((len(sample), len(self.centres)))

        def fill(rows: slice) -> None:
            block = self.embed(sample.take(rows), dtype, resources)
            combined_block(self.kernels, block, self.prepared(dtype), weights, out[rows], resources)

        self.prepared(dtype)
        resources.map(fill, spans(len(sample), tile_edge(resources)))
        return out


@dataclass
class Expansion:
    """score_c(x) = Σ_k weights[c, k] Σ_t coef[t, c] K_k(x, centre_t) + intercept[c]

    `weights` has one row if every score mixes the kernels alike. `single` says that float32 was
    precise enough for training, so float32 input may be scored in it.
    """

    basis: Basis
    weights: Array
    coef: Array
    intercept: Array
    single: bool

    @classmethod
    def of(
        cls, gram: Gram, weights: Array, coef: Array, intercept: Array, *, cancels: bool = True
    ) -> tuple[Self, Array]:
        """The model with these (n_rows, n_scores) coefficients, and the rows that it keeps."""
        support = np.flatnonzero(coef.any(axis=1))
        rows = support if len(support) else np.arange(1)
        basis, kept = Basis.of(gram, rows, weights.sum(axis=0) > 0, cancels=cancels)
        return cls(
            basis, weights[:, kept], coef[rows], intercept, gram.dtype == np.float32
        ), support

    def scores(self, sample: Sample, resources: Resources) -> Array:
        """(n_rows, n_scores)."""
        everything = np.ones((len(self.basis.kernels), 1))
        return self._sums(sample, everything, resources)[:, 0] + self.intercept

    def contributions(self, sample: Sample, n_views: int, resources: Resources) -> Array:
        """(n_rows, n_views, n_scores), without the intercepts."""
        return self._sums(sample, self.basis.kernels.view_shares(n_views), resources)

    def _sums(self, sample: Sample, shares: Array, resources: Resources) -> Array:
        """The scores, with each kernel's part divided as in `shares`, (n_kernels, n_parts)."""
        kernels = self.basis.kernels
        given = [getattr(table, "dtype", None) for table in sample.tables if table is not None]
        single = self.single and all(dtype == np.float32 for dtype in given)
        dtype = np.dtype(np.float32 if single else np.float64)
        centres = self.basis.prepared(dtype)
        out = np.zeros((len(sample), shares.shape[1], self.coef.shape[1]))

        def add(rows: slice) -> None:
            block = self.basis.embed(sample.take(rows), dtype, resources)
            if len(self.weights) == 1 and shares.shape[1] == 1:
                weights = self.weights[0]
                out[rows, 0] = combined_dot(kernels, block, centres, weights, self.coef, resources)
                return
            used = self.weights.sum(axis=0) > 0
            for columns in spans(len(centres), edge):
                for k, tile in kernels.each(block, centres[columns], used):
                    part = (tile @ self.coef[columns]) * self.weights[:, k]
                    for position in np.flatnonzero(shares[k]):
                        out[rows, position] += shares[k, position] * part

        edge = tile_edge(resources, 4 + len(kernels.products))
        with np.errstate(all="ignore"):
            resources.map(add, spans(len(sample), edge))
        if not np.isfinite(out).all():
            row = np.flatnonzero(~np.isfinite(out).all(axis=(1, 2)))[0]
            raise ValueError(f"Row {row} is on a far larger scale than the training rows.")
        return out
