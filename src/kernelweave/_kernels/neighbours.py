"""Nearest neighbours, from a square matrix of distances."""

from math import isqrt

import numpy as np

from kernelweave._arrays import Array

_MOST_NEIGHBOURS = 15
_ROUNDING = 1e-9


def neighbour_count(n_rows: int) -> int:
    """How many neighbours each of this many rows is joined to."""
    return min(isqrt(n_rows), _MOST_NEIGHBOURS, n_rows - 1)


def nearest(distances: Array, count: int) -> Array:
    """A mask of each row's `count` nearest other rows, and of all that tie with the last one."""
    reach = np.partition(distances, count, axis=1)[:, count, None]  # the row itself comes first
    mask = distances <= reach + _ROUNDING * np.abs(distances[0]).max()
    np.fill_diagonal(mask, False)
    return mask


def kernel_distances(kernel: Array) -> Array:
    """The squared distances in a kernel's feature space."""
    return np.maximum(kernel.diagonal() + kernel.diagonal()[:, None] - 2 * kernel, 0)
