"""Choosing landmarks by randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber).

Each row is drawn in proportion to how much of it the landmarks so far leave unexplained. That
covers small clusters, which uniform draws miss, and never takes a repeat. It also favours lone
outliers, so twice as many are drawn as needed, and those that explain the most rows are kept.
"""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from kernelweave._arrays import Array, spans
from kernelweave._gram.gram import Gram

_ROUNDS = 12  # rows are drawn many at a time, so that matrix products do the work


def negligible(dtype: np.dtype) -> float:
    """The share of a row's squared length that rounding hides."""
    return 2e-6 if dtype == np.float32 else 1e-11


def pivoted_factor(matrix: Array, least: float) -> tuple[Array, Array]:
    """The rows that are independent by more than `least`, and their Cholesky factor."""
    if not matrix.diagonal().max(initial=0) > least:
        return np.arange(0), np.zeros((0, 0))
    factor, pivots, rank, _ = lapack.dpstrf(matrix, tol=least, lower=True)
    return pivots[:rank] - 1, np.tril(factor[:rank, :rank])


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
    # Ordered by the kernel, the draws do not depend on the rows' order, units or format.
    weights = np.bincount(sets, weights / weights.sum())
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
