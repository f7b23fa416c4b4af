"""The Nyström approximation of a pool's kernels: its landmarks, and the kernels that they give.

Landmarks are chosen by randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber).
Each row is drawn in proportion to how much of it the landmarks so far leave unexplained. That
covers small clusters, which uniform draws miss, and never takes a repeat. It also favours lone
outliers, so twice as many are drawn as needed, and those that explain the most rows are kept.
"""

from dataclasses import replace
from math import ceil
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from kernelweave._arrays import Array, spans
from kernelweave._data.sample import Sample
from kernelweave._fit.trial import Trial
from kernelweave._gram.gram import Gram
from kernelweave._gram.matrix import Matrix, StoredMatrix
from kernelweave._model.features import Features
from kernelweave._runtime import sizes
from kernelweave._solvers.nystrom import negligible, pivoted_factor

_ROUNDS = 12  # rows are drawn many at a time, so that matrix products do the work


class Nystrom:
    """At most `rank` landmarks among the rows of a trial, `pool`, and the features on them.

    `gram` is that of the landmarks, and `rows` are their positions in the caller's data. `mixes`
    and `features` have an entry for each row of the kernel weights. `intercept` and `every_kernel`
    are as in `Features.of`.
    """

    def __init__(
        self, pool: Trial, weights: Array, rank: int, *, intercept: bool, every_kernel: bool = False
    ) -> None:
        self.pool = pool
        self.mixes = [pool.solver.mixes(row[None]) for row in weights]
        resources = pool.gram.resources
        pool.gram.release()
        n_features = min(rank, len(pool.gram)) * len(self.mixes[0])
        needed = sizes.low_rank_bytes(n_features, pool.gram.dtype)
        resources.memory.require(needed, f"rank={rank}", "lower the rank")

        resources.announce("Choosing landmarks")
        chosen = _choose_landmarks(pool, np.concatenate(self.mixes).mean(axis=0), rank)
        chosen = chosen[np.argsort(pool.rows.rows[chosen])]
        self.gram = pool.gram.take(chosen)
        self.rows = pool.rows.rows[chosen]
        self.features = [
            Features.of(self.gram, mixes, intercept, every_kernel) for mixes in self.mixes
        ]

    def approximation(self) -> Trial:
        """The pool with the kernels that the features give, for the exact solver to tune on."""
        by_mix = {}
        for mixes, features in zip(self.mixes, self.features, strict=True):
            for position, mix in enumerate(mixes):
                by_mix[mix.tobytes()] = (features, position)
        return replace(self.pool, gram=NystromGram.of(self.pool.gram, by_mix))


def _choose_landmarks(pool: Trial, mix: Array, rank: int) -> Array:
    """At most `rank` of the rows, or fewer if those already explain the rest."""
    gram = pool.gram
    if rank >= len(gram):
        return np.arange(len(gram))
    _, rows, copies = np.unique(pool.ranks, return_index=True, return_inverse=True)
    if rank >= len(rows):
        return np.sort(rows)
    matrix = gram.combine(mix)
    weights = np.bincount(copies, pool.rows.weights / pool.rows.weights.sum())
    # Ordered by the kernel, the draws do not depend on the rows' units. A full pool depends on
    # them anyway, and among so many rows rounding would decide that order.
    if len(rows) < sizes.pool_rows(0):
        means = [matrix.block(rows[part], rows) @ weights for part in spans(len(rows), 64)]
        order = np.argsort(matrix.diagonal(rows) + np.concatenate(means), kind="stable")
        rows = rows[order]
        weights = weights[order]
    pivots = _random_pivots(gram, matrix, rows, weights, rank, pool.seed)
    gram.release()
    return np.sort(rows[pivots])


def _random_pivots(
    gram: Gram, matrix: Matrix, rows: Array, weights: Array, rank: int, seed: int
) -> Array:
    """The positions, among these rows of a Gram's matrix, of a partial Cholesky factor's pivots."""
    diagonal = matrix.diagonal(rows).astype(np.float64)
    # The constant stands for the intercept, which costs a centred kernel one landmark.
    constant = float(np.abs(diagonal).mean()) or 1.0
    unexplained = diagonal + constant
    least = negligible(gram.dtype) * constant
    factor = gram.resources.memory.empty((rank, len(rows)), gram.dtype, "Choosing landmarks")
    random = np.random.default_rng(seed)
    chosen = np.arange(0)
    for _ in range(4 * _ROUNDS):
        odds = np.where(unexplained > least, weights * unexplained, 0.0)
        count = min(rank - len(chosen), ceil(rank / _ROUNDS))
        if count == 0 or not odds.any():
            break
        by_luck = np.argsort(-odds / random.exponential(size=len(rows)), kind="stable")
        drawn = by_luck[: min(2 * count, np.count_nonzero(odds))]
        known = factor[: len(chosen)]
        with gram.resources.threaded_blas(rank):
            block = matrix.block(rows[drawn], rows) + constant - known[:, drawn].T @ known

        gains = np.einsum("ij,ij,j->i", block, block, weights) / unexplained[drawn]
        best = np.argsort(-gains, kind="stable")[:count]
        drawn = drawn[best]
        block = block[best]

        kept, root = pivoted_factor(block[:, drawn].astype(np.float64), least)
        added = solve_triangular(root, np.eye(len(kept)), lower=True) @ block[kept]
        factor[len(chosen) : len(chosen) + len(kept)] = added
        unexplained -= np.einsum("ij,ij->j", added, added)
        unexplained[drawn] = 0
        chosen = np.concatenate([chosen, drawn[kept]])
    return chosen


class NystromGram(Gram):
    """Rows whose combined kernels are those that low-rank features give.

    `approximations` maps the bytes of a mix to its features, and to its place among their mixes.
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
        if weights.tobytes() not in self.approximations:
            return super()._combine(weights)
        features, position = self.approximations[weights.tobytes()]
        values = features.transform(self.sample, self.resources)[position]
        if self.kernels.centred:
            values -= values.mean(axis=0)  # keeps float32's digits
        out = self.resources.memory.empty((len(self), len(self)), values.dtype, "A kernel matrix")
        with self.resources.threaded_blas(len(self)):
            return StoredMatrix(np.matmul(values, values.T, out=out), self.resources)
