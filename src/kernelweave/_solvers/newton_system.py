"""The linear system that holds at the optimum, which says how the optimum moves.

On the free rows S, with h the dual's curvature there, A = [[K_SS + diag(h), 1], [1', 0]].
"""

from functools import cached_property

import numpy as np
from scipy.linalg import LinAlgError

from kernelweave._arrays import Array
from kernelweave._gram.matrix import Matrix
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.dense import inverse_root, product

_FLOAT32_CONDITION = 1e6  # a bound on it, which real systems stay well under


def precision_for(kernel: Array, ridge: Array) -> np.dtype:
    """The type in which kernel + diag(ridge) can be factorised."""
    trace = np.abs(kernel.diagonal()).sum()
    if trace < _FLOAT32_CONDITION * ridge.min() and ridge.max() < 1e30:
        return kernel.dtype
    return np.dtype(np.float64)


class NewtonSystem:
    """A⁻¹, through W with W'W = (K_SS + diag(h) + shift 11')⁻¹.

    Adding a multiple of 11' changes nothing where Σ a is fixed, and makes a centred kernel
    invertible.
    """

    def __init__(self, matrix: Matrix, free: Array, curvature: Array) -> None:
        self.free = free
        size = len(free)
        matrix.resources.memory.require(self.bytes_for(size), "A factorisation")
        system = matrix.block(free, free)
        unit = np.abs(system.diagonal()).mean()
        if not unit > 1e-100:
            unit = 1.0
        system = system.astype(precision_for(system, curvature), copy=False)
        self._shift = float(unit) / size
        system += self._shift
        diagonal = system.diagonal().copy()
        # Repeated rows make a hinge's system singular, and an indefinite kernel any system.
        if curvature.min() > 1e-6 * unit:
            jitter = 0.0
        else:
            jitter = max(10 * np.finfo(matrix.dtype).eps * unit, 1e-10 * unit)
        while True:
            self.curvature = curvature + jitter
            np.fill_diagonal(system, diagonal + self.curvature)
            try:
                self._root = inverse_root(system, matrix.resources)
                break
            except LinAlgError:
                if not jitter < 10 * size * np.abs(system).max():
                    raise ValueError("The combined kernel is not finite.") from None
                jitter = max(30 * jitter, 1e-8 * unit)
        self._root = self._root.astype(np.float64, copy=False)
        self._ones = self._root.sum(axis=1)
        self._mass = self._ones @ self._ones
        self._row_sums = self._root.T @ self._ones

    @staticmethod
    def bytes_for(size: int) -> int:
        """The memory that a system of this many free rows takes at its peak."""
        return 24 * size**2

    def solve(self, right: Array) -> Array:
        """The a with Σ a = 0 for which (K_SS + diag(h)) a differs from `right` by a constant."""
        return self._root.T @ self.whiten(right)

    def whiten(self, right: Array) -> Array:
        """Z with Z'Z = [right; 0]' A⁻¹ [right; 0], for a matrix `right`."""
        white = self._root @ right
        return white - np.outer(self._ones, self._ones @ white / self._mass)

    @cached_property
    def spans(self) -> Array:
        """1 / (A⁻¹)_tt − h_t: how far a free row's score moves per unit of a_t taken away."""
        diagonal = np.einsum("ij,ij->j", self._root, self._root) - self._row_sums**2 / self._mass
        return 1 / np.maximum(diagonal, 1e-300) - self.curvature

    def held_out_variances(self, rows: Array) -> Array:
        """`spans` + h for some of the free rows, by position, that are taken away together."""
        root = self._root[:, rows]
        sums = self._row_sums[rows]
        block = root.T @ root - np.outer(sums, sums / self._mass)
        return np.linalg.pinv(block, hermitian=True).diagonal()

    def outside_spans(self, block: Array, diagonal: Array, resources: Resources) -> Array:
        """The same for rows at a bound, K_tt − [k_t; 1]'A⁻¹[k_t; 1], given K_St and K_tt."""
        white = product(self._root, block + self._shift, resources)
        border = (1 - self._ones @ white) ** 2 / self._mass
        return diagonal + self._shift - np.einsum("ij,ij->j", white, white) + border
