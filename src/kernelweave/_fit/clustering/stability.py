"""The number of clusters, by their stability against that of reference data without clusters.

An elongated cloud is cut in the same place every time, so stability alone proves little. The
reference has the data's covariance, and a division must leak fewer links than the reference's:

    evidence = log(reference instability / instability) + log(reference leakage / leakage)
"""

import numpy as np

from kernelweave._arrays import Array
from kernelweave._fit.clustering.principal import principal_spreads
from kernelweave._fit.clustering.spectral import Spectrum, k_means
from kernelweave._kernels.neighbours import kernel_distances
from kernelweave._runtime.resources import Resources

_REPEATS = 10
_SUBSAMPLE = 0.7
# Added to both sides of each ratio, so that one stray row cannot decide it.
_LEAST_INSTABILITY = 0.02
_LEAST_LEAKAGE = 0.01
_LEAST_EVIDENCE = np.log(2)
_NEARLY = 0.9  # of the most evidence


def measure(distances: Array, tried: list[int], seed: int, resources: Resources) -> Array:
    """A row for each number of clusters, with the `STABILITY_COLUMNS`. Weak evidence is 0."""
    spreads = principal_spreads(distances)

    def repeat(number: int) -> list[Array]:
        rng = np.random.default_rng([seed, number])
        reference = _reference(spreads, len(distances), rng)
        return [_two_subsamples(distances, tried, rng), _two_subsamples(reference, tried, rng)]

    repeats = np.array(resources.map(repeat, range(_REPEATS)))
    found = repeats[:, 0].mean(axis=0)
    references = repeats[:, 1]
    usual = references.mean(axis=0)
    evidence = _evidence(found, usual)
    # The best of many divisions of the reference has some evidence too, by luck.
    luck = np.median([_evidence(reference, usual).max() for reference in references])
    stability, leakage = found
    usual_stability, usual_leakage = usual
    leaks_least = leakage <= references[:, 1].min(axis=0)
    is_strong = (evidence > max(luck, _LEAST_EVIDENCE)) & leaks_least
    evidence[~is_strong] = 0
    return np.column_stack([stability, usual_stability, leakage, usual_leakage, evidence])


def _evidence(found: Array, usual: Array) -> Array:
    """The evidence for each number of clusters. Each argument holds stabilities, then leakages."""
    stability, leakage = found
    usual_stability, usual_leakage = usual
    steadier = (1 - usual_stability + _LEAST_INSTABILITY) / (1 - stability + _LEAST_INSTABILITY)
    return np.log(steadier * (usual_leakage + _LEAST_LEAKAGE) / (leakage + _LEAST_LEAKAGE))


def choose(table: Array, tried: list[int]) -> int:
    """The largest number with nearly the most evidence, as unions of clusters are stable too."""
    evidence = table[:, -1]
    if not evidence.any():
        return 1
    nearly_best = np.flatnonzero(evidence >= _NEARLY * evidence.max())
    return tried[nearly_best[-1]]


def _reference(spreads: Array, n_rows: int, rng: np.random.Generator) -> Array:
    """Squared distances in a uniform box with the data's spread along each principal axis."""
    draws = rng.uniform(size=(n_rows, len(spreads)))
    points = np.linalg.qr(draws - draws.mean(axis=0))[0] * spreads
    return kernel_distances(points @ points.T)


def _two_subsamples(distances: Array, tried: list[int], rng: np.random.Generator) -> Array:
    """(2, n_tried): the agreement of two subsamples' clusters, and their mean leakage."""
    n = len(distances)
    labels = np.full((2, len(tried), n), -1)
    leakage = np.zeros((2, len(tried)))
    for side in range(2):
        rows = np.sort(rng.permutation(n)[: round(_SUBSAMPLE * n)])
        spectrum = Spectrum.of(distances[rows][:, rows], max(tried))
        for position, k in enumerate(tried):
            _, found = k_means(spectrum.coordinates(k), k, np.ones(len(rows)))
            labels[side, position, rows] = found
            leakage[side, position] = spectrum.leakage(found)
    in_both = (labels[:, 0] >= 0).all(axis=0)
    first, second = labels[:, :, in_both]
    agreement = [adjusted_rand(one, other) for one, other in zip(first, second, strict=True)]
    return np.array([agreement, leakage.mean(axis=0)])


def _pairs_together(labels: Array) -> float:
    """How many ordered pairs of rows have the same label."""
    sizes = np.bincount(labels)
    return float(sizes @ (sizes - 1))


def adjusted_rand(first: Array, second: Array) -> float:
    """The adjusted Rand index. scikit-learn's checks would take as long as the clustering."""
    in_first = _pairs_together(first)
    in_second = _pairs_together(second)
    in_both = _pairs_together(first * (second.max() + 1) + second)
    chance = in_first * in_second / (len(first) * (len(first) - 1))
    most = (in_first + in_second) / 2
    return (in_both - chance) / (most - chance) if most > chance else 1.0
