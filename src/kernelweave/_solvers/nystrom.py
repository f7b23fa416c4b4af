"""The Nyström preconditioner P = FF' + D for K plus a ridge, where D is diagonal.

F is a partial Cholesky factor of K, whose pivots are drawn in proportion to how much of each row
is still unexplained. By Woodbury's identity,

    P⁻¹ = D⁻¹ − D⁻¹F (I + F'D⁻¹F)⁻¹ F'D⁻¹

Nearly all of K's size is in F's first few columns, the head H. Those are float64. The remainder
K − HH' is so much smaller that float32 will usually do for it, and for the rest of F.
"""

import numpy as np
from scipy.linalg import lapack

from kernelweave._arrays import Array, Index, spans
from kernelweave._gram.matrix import Matrix, StoredMatrix
from kernelweave._gram.triangle import Block
from kernelweave._runtime import sizes
from kernelweave._solvers.dense import inverse_root

_HIGHEST_RANK = 3000
_PIVOTS_AT_ONCE = 128
_MEMORY_SHARE = 0.4  # of what is free
# The share of the diagonal of K − FF' that D adds to the ridge. It evens out the rows that F
# explains badly. All of it would overstate K in most directions, as the rest is not diagonal.
_DIAGONAL_SHARE = 0.03
# A rank r costs n r² to reach, and an iteration n². These weigh the two, for a kernel that is read
# from memory and for one that each iteration computes again.
_STORED_ITERATION_COST = 15
_ITERATION_COST = 100


def negligible(dtype: np.dtype) -> float:
    """The share of a row's squared length that rounding hides."""
    return 2e-6 if dtype == np.float32 else 1e-11


def pivoted_factor(matrix: Array, least: float) -> tuple[Array, Array]:
    """The rows that are independent by more than `least`, and their Cholesky factor."""
    if not matrix.diagonal().max(initial=0) > least:
        return np.arange(0), np.zeros((0, 0))
    factor, pivots, rank, _ = lapack.dpstrf(matrix, tol=least, lower=True)
    return pivots[:rank] - 1, np.tril(factor[:rank, :rank])


class Nystrom:
    """The preconditioner of one kernel matrix.

    `ridge` is a typical row's, and `dtype` the precision that the remainder needs. `size`
    and `remainder_size` are the means of the diagonals of K and of the remainder.
    """

    def __init__(self, matrix: Matrix, ridge: float) -> None:
        self._matrix = matrix
        self._ridge = ridge
        self._resources = matrix.resources
        n_rows = len(matrix)
        memory = matrix.resources.memory
        is_stored = isinstance(matrix, StoredMatrix) or memory.allows(3 * n_rows**2)
        self._iteration_cost = _STORED_ITERATION_COST if is_stored else _ITERATION_COST
        self._unexplained = matrix.diagonal(np.arange(n_rows)).astype(np.float64)
        self.size = float(np.abs(self._unexplained).mean())
        self._least = negligible(matrix.dtype) * self.size
        self.dtype: np.dtype = np.dtype(np.float64)
        self.head = self._factor(matrix.block, _PIVOTS_AT_ONCE, memory.free * _MEMORY_SHARE / 2)

        # Rounding moves the remainder's eigenvalues by about this, which must stay below the ridge.
        self.remainder_size = float(np.abs(self._unexplained).mean())
        if 30 * np.finfo(np.float32).eps * np.sqrt(n_rows) * self.remainder_size < ridge:
            self.dtype = np.dtype(np.float32)
        self._least = max(self._least, 10 * negligible(self.dtype) * self.remainder_size)
        self._tail = self._factor(self.remainder, _HIGHEST_RANK, memory.free * _MEMORY_SHARE)
        rank = self.head.shape[1] + self._tail.shape[1]
        self._room = memory.reserve(sizes.preconditioner_inner_bytes(rank), "The preconditioner")
        self._precisions = np.zeros(n_rows)
        self._inner = np.eye(rank)
        self._root = np.eye(rank)

    def remainder(self, rows: Index, columns: Index) -> Array:
        """A block of K − HH'."""
        explained = self.head[rows] @ self.head[columns].T
        return np.subtract(self._matrix.block(rows, columns), explained, out=explained)

    def weigh(self, precisions: Array) -> None:
        """Set D from the reciprocals of the rows' ridges, which are 0 at rows that take no part.
        The cost follows the number of rows that change.
        """
        left_over = _DIAGONAL_SHARE * np.maximum(self._unexplained, 0)
        precisions = precisions / (1 + left_over * precisions)
        change = precisions - self._precisions
        self._precisions = precisions
        if not (change.any() and len(self._inner)):
            return
        split = self.head.shape[1]
        inner = self._inner  # the lower triangle of I + F'D⁻¹F
        with self._resources.threaded_blas(len(inner)):
            for mask, update in ((change > 0, np.add), (change < 0, np.subtract)):
                changed = np.flatnonzero(mask)
                for part in spans(len(changed), max(len(inner), 256)):
                    self._resources.check()
                    rows = changed[part]
                    head = self.head.T.take(rows, axis=1).T  # the factors lie by column
                    tail = self._tail.T.take(rows, axis=1).T
                    scales = np.sqrt(np.abs(change[rows, None]))
                    head *= scales
                    tail *= scales.astype(tail.dtype)
                    update(inner[:split, :split], head.T @ head, out=inner[:split, :split])
                    update(inner[split:, :split], tail.T @ head, out=inner[split:, :split])
                    update(inner[split:, split:], tail.T @ tail, out=inner[split:, split:])
            del self._root
            self._root = inverse_root(inner, self._resources)

    def solve(self, right: Array) -> Array:
        """P⁻¹ @ right, for a matrix."""
        head = self.head
        tail = self._tail
        precisions = self._precisions[:, None]
        scaled = right * precisions
        blocks = spans(len(right), 2048)

        def project(rows: slice) -> Array:
            on_head = head[rows].T @ scaled[rows].astype(head.dtype)
            on_tail = tail[rows].T @ scaled[rows].astype(tail.dtype)
            return np.vstack([on_head, on_tail])

        def expand(rows: slice) -> Array:
            return head[rows] @ first + tail[rows] @ rest.astype(tail.dtype)

        projected = np.sum(self._resources.map(project, blocks), axis=0)
        first, rest = np.split(self._root.T @ (self._root @ projected), [head.shape[1]])
        return scaled - np.vstack(self._resources.map(expand, blocks)) * precisions

    def _factor(self, block: Block, most: int, room: float) -> Array:
        """More columns of F, from what is left of K: as many as repay their cost in iterations."""
        resources = self._resources
        unexplained = self._unexplained
        dtype = self.dtype
        n_rows = len(unexplained)
        most = sizes.preconditioner_rank(most, n_rows, dtype, room)
        # By column, so that the columns which are never filled take no memory.
        factor = resources.memory.empty((most, n_rows), dtype, "The preconditioner")
        random = np.random.default_rng(most)
        rank = 0

        def extend(rows: slice) -> None:
            left = block(pivots, rows).astype(dtype, copy=False)
            left -= known @ factor[:rank, rows]
            added = whitener @ left
            factor[rank : rank + len(pivots), rows] = added
            unexplained[rows] -= np.einsum("ij,ij->j", added, added)

        while rank < most:
            odds = np.where(unexplained > self._least, unexplained, 0) / self._ridge
            condition = 1 + odds.sum() / (rank + _PIVOTS_AT_ONCE)  # about what P leaves
            if not odds.any() or rank**2 > self._iteration_cost * n_rows * np.log(condition):
                break
            count = min(_PIVOTS_AT_ONCE, most - rank, np.count_nonzero(odds))
            drawn = np.argsort(-odds / random.exponential(size=n_rows))[:count]
            known = factor[:rank, drawn].T.astype(np.float64)
            kept, root = pivoted_factor(block(drawn, drawn) - known @ known.T, self._least)
            if not len(kept):
                break
            pivots = drawn[kept]
            whitener = np.linalg.inv(root).astype(dtype)
            known = known[kept].astype(dtype)
            resources.map(extend, spans(n_rows, 3 * sizes.tile_edge(resources)))
            unexplained[drawn] = 0
            rank += len(kept)
        return factor[:rank].T
