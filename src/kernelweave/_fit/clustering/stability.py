"""The number of clusters, by their stability against that of reference data without clusters.

An elongated cloud is cut in the same place every time, so stability alone proves little. The
reference has the data's covariance, and a division must leak fewer links than the reference's:

    evidence = log(reference instability / instability) + log(reference leakage / leakage)
"""

import numpy as np

from kernelweave._arrays import Array
from kernelweave._fit.clustering.spectral import Spectrum, k_means
from kernelweave._kernels.neighbours import kernel_distances
from kernelweave._runtime.resources import Resources

_REPEATS, _SUBSAMPLE = 10, 0.7
# Added to both sides of each ratio, so that one stray row cannot decide it.
_LEAST_INSTABILITY, _LEAST_LEAKAGE = 0.02, 0.01
_LEAST_EVIDENCE, _NEARLY = np.log(2), 0.9


def measure(distances: Array, tried: list[int], seed: int, resources: Resources) -> Array:
    """A row for each number of clusters, with the `STABILITY_COLUMNS`. Weak evidence is 0."""
    spreads = _principal_spreads(distances)

    def repeat(number: int) -> list[Array]:
        rng = np.random.default_rng([seed, number])
        reference = _reference(spreads, len(distances), rng)
        return [_two_subsamples(one, tried, rng) for one in (distances, reference)]

    data, reference = np.array(resources.map(repeat, range(_REPEATS))).swapaxes(0, 1)
    found, usual = data.mean(axis=0), reference.mean(axis=0)
    evidence = _evidence(found, usual)
    # The best of many divisions of the reference has some evidence too, by luck.
    luck = np.median([_evidence(draw, usual).max() for draw in reference])
    counts = (evidence > max(luck, _LEAST_EVIDENCE)) & (found[1] <= reference[:, 1].min(axis=0))
    return np.column_stack([found[0], usual[0], found[1], usual[1], np.where(counts, evidence, 0)])


def _evidence(found: Array, usual: Array) -> Array:
    """Each argument holds stabilities, then leakages."""
    instability = (1 - usual[0] + _LEAST_INSTABILITY) / (1 - found[0] + _LEAST_INSTABILITY)
    return np.log(instability * (usual[1] + _LEAST_LEAKAGE) / (found[1] + _LEAST_LEAKAGE))


def choose(table: Array, tried: list[int]) -> int:
    """The largest number with nearly the most evidence, as unions of clusters are stable too."""
    evidence = table[:, -1]
    return tried[np.flatnonzero(evidence >= _NEARLY * evidence.max())[-1]] if evidence.any() else 1


def _principal_spreads(distances: Array) -> Array:
    """The singular values of the rows that have these squared distances: classical scaling."""
    distances = (distances + distances.T) / 2
    means = distances.mean(axis=1)
    values = np.linalg.eigvalsh((means + means[:, None] - means.mean() - distances) / 2)[::-1]
    return np.sqrt(values[values > 1e-6 * values[0]][: len(values) - 1])


def _reference(spreads: Array, n_rows: int, rng: np.random.Generator) -> Array:
    """Squared distances in a uniform box with the data's spread along each principal axis."""
    draws = rng.uniform(size=(n_rows, len(spreads)))
    points = np.linalg.qr(draws - draws.mean(axis=0))[0] * spreads
    return kernel_distances(points @ points.T)


def _two_subsamples(distances: Array, tried: list[int], rng: np.random.Generator) -> Array:
    """(2, n_tried): the agreement of two subsamples' clusters, and their mean leakage."""
    n = len(distances)
    labels, leakage = np.full((2, len(tried), n), -1), np.zeros((2, len(tried)))
    for side in range(2):
        rows = np.sort(rng.permutation(n)[: round(_SUBSAMPLE * n)])
        spectrum = Spectrum.of(distances[rows][:, rows], max(tried))
        for position, k in enumerate(tried):
            found = k_means(spectrum.coordinates(k), k, np.ones(len(rows)))[1]
            labels[side, position, rows], leakage[side, position] = found, spectrum.leakage(found)
    shared = labels[:, :, (labels[:, 0] >= 0).all(axis=0)]
    return np.array([list(map(adjusted_rand, *shared)), leakage.mean(axis=0)])


def adjusted_rand(first: Array, second: Array) -> float:
    """As scikit-learn's, whose checks of its input would take as long as the clustering."""
    counts = map(np.bincount, (first, second, first * (second.max() + 1) + second))
    in_first, in_second, in_both = (float(sizes @ (sizes - 1)) for sizes in counts)
    chance = in_first * in_second / (len(first) * (len(first) - 1))
    most = (in_first + in_second) / 2
    return (in_both - chance) / (most - chance) if most > chance else 1.0
