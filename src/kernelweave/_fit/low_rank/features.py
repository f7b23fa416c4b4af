"""Nyström features: coordinates in the span of the landmarks.

Landmarks are chosen by randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber).
Each row is drawn in proportion to how much of it the landmarks so far leave unexplained. That
covers small clusters, which uniform draws miss, and never takes a repeat. It also favours lone
outliers, so twice as many are drawn as needed, and those that explain the most rows are kept.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from kernelweave._arrays import Array, spans
from kernelweave._data.sample import Sample
from kernelweave._fit.low_rank.pool import pool_size
from kernelweave._gram.gram import Gram
from kernelweave._gram.matrix import Matrix, StoredMatrix
from kernelweave._gram.tiling import rows_at_once
from kernelweave._model.basis import Basis
from kernelweave._runtime.devices import DeviceArray
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.nystrom import negligible, pivoted_factor

_ROUNDS = 12  # rows are drawn many at a time, so that matrix products do the work


def choose_landmarks(
    gram: Gram, mix: Array, ranks: Array, weights: Array, rank: int, seed: int
) -> Array:
    """At most `rank` of the rows; fewer if those already explain the rest."""
    if rank >= len(gram):
        return np.arange(len(gram))
    _, rows, sets = np.unique(ranks, return_index=True, return_inverse=True)
    if rank >= len(rows):
        return np.sort(rows)
    matrix = gram.combine(mix)
    diagonal = matrix.diagonal(rows).astype(np.float64)
    weights = np.bincount(sets, weights / weights.sum())
    # Ordered by the kernel, the draws do not depend on the rows' units. A full pool depends on
    # them anyway, and among so many rows rounding would decide that order.
    if len(rows) < pool_size(0):
        means = [matrix.block(rows[part], rows) @ weights for part in spans(len(rows), 64)]
        order = np.argsort(diagonal + np.concatenate(means), kind="stable")
        rows, weights, diagonal = rows[order], weights[order], diagonal[order]

    # The constant stands for the intercept, which costs a centred kernel one landmark.
    constant = float(np.abs(diagonal).mean()) or 1.0
    unexplained, least = diagonal + constant, negligible(gram.dtype) * constant
    factor = gram.resources.memory.empty((rank, len(rows)), gram.dtype, "Choosing landmarks")
    chosen, random = np.arange(0), np.random.default_rng(seed)
    for _ in range(4 * _ROUNDS):
        odds = weights * unexplained * (unexplained > least)
        count = min(rank - len(chosen), -(-rank // _ROUNDS))
        if not (count and odds.any()):
            break
        drawn = np.argsort(-odds / random.exponential(size=len(rows)), kind="stable")
        drawn, known = drawn[: min(2 * count, np.count_nonzero(odds))], factor[: len(chosen)]
        with gram.resources.threaded_blas(rank):
            block = matrix.block(rows[drawn], rows) + constant - known[:, drawn].T @ known
        gains = np.einsum("ij,ij,j->i", block, block, weights) / unexplained[drawn]
        best = np.argsort(-gains, kind="stable")[:count]
        drawn, block = drawn[best], block[best]
        kept, root = pivoted_factor(block[:, drawn].astype(np.float64), least)
        added = solve_triangular(root, np.eye(len(kept)), lower=True) @ block[kept]
        factor[len(chosen) :][: len(kept)] = added
        unexplained -= np.einsum("ij,ij->j", added, added)
        unexplained[drawn] = 0
        chosen = np.concatenate([chosen, drawn[kept]])
    gram.release()
    return np.sort(rows[chosen])


@dataclass
class Features:
    """φ_v(x) = K_v(x, landmarks) @ whiteners[v], for each combined kernel K_v in `mixes`.

    A whitener W has W'K_v(landmarks, landmarks) W = I, so the weights w of the features are the
    coefficients W w of the landmarks. `single` says that float32 is precise enough.
    """

    basis: Basis
    mixes: Array
    whiteners: list[Array]
    single: bool

    @classmethod
    def of(cls, landmarks: Gram, mixes: Array, intercept: bool, every_kernel: bool = False) -> Self:
        """The features on all rows of a Gram, by default with only the kernels in use."""
        used = (mixes.sum(axis=0) > 0) | every_kernel
        landmarks.rows(used)
        cancels = intercept and len(landmarks) > 1
        basis, kept = Basis.of(landmarks, np.arange(len(landmarks)), used, cancels=cancels)
        features = cls(basis, mixes[:, kept], [], landmarks.dtype == np.float32)
        features.whiten(landmarks.sample, cancels, landmarks.resources)
        return features

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.single else np.float64)

    @property
    def n_landmarks(self) -> int:
        return len(self.basis.centres)

    def whiten(self, landmarks: Sample, intercept: bool, resources: Resources) -> None:
        """Set the whiteners. Landmarks that the others explain get no weight.

        Centring a new row costs a kernel value against each of a thousand rows, but cancels if
        the coefficients sum to zero. They do at the exact optimum of a model with an intercept,
        so there the span is that of the landmarks' differences from the first.
        """
        differences = intercept and self.basis.kernels.centred and self.basis.reference is None
        self.whiteners = []
        for values in self.kernel_values(landmarks, np.dtype(np.float64), resources):
            least = negligible(self.dtype) * np.abs(values.diagonal()).mean()
            if differences:
                values -= values[0].copy()
                values -= values[:, :1].copy()
            kept, factor = pivoted_factor(values, least)
            whitener = np.zeros((len(values), len(kept)))
            if len(kept):
                whitener[kept] = lapack.dtrtri(factor, lower=True)[0].T
            if differences:
                whitener[0] = -whitener.sum(axis=0)
            self.whiteners.append(whitener)

    def fill(self, out: DeviceArray, sample: Sample, dtype: np.dtype, resources: Resources) -> None:
        """Write K_v(sample, landmarks) into out[v], on the device."""
        basis, device = self.basis, resources.device
        prepared = basis.prepare(dtype, resources)
        with np.errstate(all="ignore"):
            for part in spans(len(sample), rows_at_once(sample, resources)):
                rows = basis.embed(sample.take(part), dtype, resources)
                for columns, centres in basis.blocks(prepared, dtype, self.n_landmarks, resources):
                    for tile in spans(len(rows), device.block_rows(len(centres))):
                        for v, mix in enumerate(self.mixes):
                            values = basis.kernels.combined(rows[tile], centres, mix)
                            out[v][part][tile, columns] = values
                    resources.check()

    def present(self, sample: Sample) -> Array:
        """(n_rows, n_mixes): whether a row has any of the views in a mix."""
        kernels = self.basis.kernels
        tables = np.array([kernels.sources[part[0]] for part in kernels.parts])
        return np.array([sample.present[tables[mix != 0]].any(axis=0) for mix in self.mixes]).T

    def kernel_values(self, sample: Sample, dtype: np.dtype, resources: Resources) -> Array:
        """(n_mixes, n_rows, n_landmarks) on the host, for a few thousand rows."""
        shape = (len(self.mixes), len(sample), self.n_landmarks)
        out = resources.device.empty(shape, dtype, "The landmarks' kernel")
        self.basis.prepare(dtype, resources)
        resources.map(
            lambda rows: self.fill(out[:, rows], sample.take(rows), dtype, resources),
            spans(len(sample), 512),
        )
        return resources.device.get(out)

    def transform(self, sample: Sample, resources: Resources) -> list[Array]:
        """The features of a few thousand rows, for each mix."""
        values = self.kernel_values(sample, self.dtype, resources)
        with resources.threaded_blas(self.n_landmarks):
            pairs = zip(values, self.whiteners, strict=True)
            return [part @ whitener.astype(part.dtype) for part, whitener in pairs]

    def onto(self, sample: Sample, resources: Resources) -> Array:
        """The matrix that takes a row's kernel values against the landmarks to its approximate
        ones against these rows, for the first mix.
        """
        out = resources.memory.empty((self.n_landmarks, len(sample)), float, "The low-rank kernel")
        for row in out:  # else the first columns would touch every page, with Ctrl-C unheard
            row[:] = 0
        for rows in spans(len(sample), 1000):
            out[:, rows] = self.whiteners[0] @ self.transform(sample.take(rows), resources)[0].T
        return out


class NystromGram(Gram):
    """Rows whose combined kernels are those that the features give, for the exact solver to
    choose c on. `approximations` maps the bytes of a mix to its features and its place in them.
    """

    approximations: dict[bytes, tuple[Features, int]]

    @classmethod
    def of(cls, gram: Gram, approximations: dict[bytes, tuple[Features, int]]) -> Self:
        approximate = cls(gram.kernels, gram.sample, gram.reference, gram.dtype, gram.resources)
        approximate.approximations = approximations
        return approximate

    def take(self, rows: Array, sample: Sample | None = None) -> Self:
        taken = super().take(rows, sample)
        taken.approximations = self.approximations
        return taken

    def _combine(self, weights: Array) -> Matrix:
        if (found := self.approximations.get(weights.tobytes())) is None:
            return super()._combine(weights)
        features = found[0].transform(self.sample, self.resources)[found[1]]
        features -= features.mean(axis=0) * self.kernels.centred  # keeps float32's digits
        out = self.resources.memory.empty((len(self),) * 2, features.dtype, "A kernel matrix")
        with self.resources.threaded_blas(len(self)):
            return StoredMatrix(np.matmul(features, features.T, out=out), self.resources)
