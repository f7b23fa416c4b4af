"""Classical scaling: the principal axes of rows that are known by their squared distances."""

import numpy as np

from kernelweave._arrays import Array, reciprocal

_NEGLIGIBLE = 1e-6  # of the largest eigenvalue


def principal_spreads(distances: Array) -> Array:
    """The singular values of the centred rows, the largest first.

    Where rows have gaps, no points have exactly these distances. The errors add axes of both
    signs, so the most negative eigenvalue is taken off the others.
    """
    values = np.linalg.eigvalsh(_products(distances))[::-1]
    values = values - np.clip(-values[-1], 0, values[0] / 2)
    return np.sqrt(values[values > _NEGLIGIBLE * values[0]][: len(values) - 1])


def principal_coordinates(distances: Array, few: Array, count: int) -> Array:
    """Every row on the first `count` principal axes of a `few` of them."""
    to_few = (distances[:, few] + distances[few].T) / 2
    among_few = to_few[few]
    values, vectors = np.linalg.eigh(_products(among_few))
    values = values[::-1][:count]
    values[values <= _NEGLIGIBLE * values[0]] = 0
    axes = vectors[:, ::-1][:, :count] * reciprocal(np.sqrt(values))
    points = (among_few.mean(axis=0) - to_few) @ axes / 2
    return np.pad(points, ((0, 0), (0, count - len(values))))


def _products(distances: Array) -> Array:
    """The dot products of the centred rows."""
    distances = (distances + distances.T) / 2
    means = distances.mean(axis=1)
    return (means + means[:, None] - means.mean() - distances) / 2
