"""From distances to clusters: a graph of shared neighbours, its diffusion map, and k-means."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, sparse
from sklearn.cluster import kmeans_plusplus

from kernelweave._arrays import Array, reciprocal
from kernelweave._kernels.neighbours import nearest, neighbour_count

_BACKGROUND = 1e-4  # the share of the links that joins all rows, by their Gaussian kernel
_LEAST_RADIUS = 1e-3
_MOST_LLOYD_STEPS = 100


@dataclass
class Spectrum:
    """The leading eigenpairs of a graph's normalised affinity, the largest first.

    `links` is the graph, and `scales` are what the distances to each row were divided by.
    """

    links: sparse.coo_array
    scales: Array
    values: Array
    vectors: Array

    @classmethod
    def of(cls, distances: Array, most_clusters: int) -> Self:
        """The spectrum of the graph of these squared distances."""
        n = len(distances)
        count = neighbour_count(len(distances))
        # Rows in dense regions would be everyone's neighbours; local scaling holds them back.
        radii = np.partition(distances, count, axis=1)[:, : count + 1].mean(axis=1)
        scales = (radii + _LEAST_RADIUS) ** 0.25
        links = _shared_neighbours(nearest(distances / scales, count))
        # Without this, parts that no link joins would be merged at random.
        affinity = np.exp(-(distances + distances.T) / 2)
        affinity *= _BACKGROUND / n
        affinity[links.coords] += links.data
        roots = np.sqrt(affinity.sum(axis=1))
        affinity /= roots
        affinity /= roots[:, None]
        first = max(n - 2 * max(most_clusters, 2), 0)
        try:
            values, vectors = linalg.eigh(affinity.T, subset_by_index=(first, n - 1))
        except linalg.LinAlgError:  # many equal eigenvalues can defeat the search for only some
            values, vectors = np.linalg.eigh(affinity)
            values = values[first:]
            vectors = vectors[:, first:]
        return cls(links, scales, values[::-1], vectors[:, ::-1])

    def coordinates(self, n_clusters: int) -> Array:
        """The diffusion map, in rows of unit length, at the time when the k-th mode relaxes.

        Fading out 2k eigenvectors, where the usual method cuts at k, keeps the result from hanging
        on which of two close eigenvalues comes first.
        """
        k = max(n_clusters, 2)
        gaps = np.maximum(1 - self.values[: 2 * k], 1e-12)
        points = self.vectors[:, : 2 * k] * np.exp(-gaps / gaps[:k][-1])
        return points / np.linalg.norm(points, axis=1, keepdims=True)

    def leakage(self, labels: Array) -> float:
        """The largest share of any cluster's links that leave it: its conductance."""
        links = self.links
        sources = labels[self.links.row]
        leaves = sources != labels[links.col]
        leaving = np.bincount(sources, np.where(leaves, links.data, 0))
        totals = np.bincount(sources, links.data)
        return float((leaving / np.maximum(totals, 1e-300)).max())


def _shared_neighbours(near: Array) -> sparse.coo_array:
    """Links to neighbours, in proportion to the neighbours that both ends have in common."""
    with_self = (near | np.eye(len(near), dtype=bool)).astype(np.float32)
    shared = sparse.csr_array(np.where(near, with_self @ with_self.T, 0), dtype=np.float64)
    shared = sparse.diags_array(reciprocal(shared.sum(axis=1))) @ shared
    return (shared + shared.T).tocoo()


def k_means(
    points: Array, k: int, weights: Array, restarts: int = 0, seed: int = 0
) -> tuple[Array, Array]:
    """Centres and labels: the best of a start from pivoted QR and of `restarts` from k-means++.

    scikit-learn's would start threads of its own for each of the hundreds of small problems here.
    """
    _, pivots = linalg.qr(points.T, mode="r", pivoting=True)
    starts = [points[pivots[:k]]]
    for own_seed in np.random.default_rng(seed).integers(2**31, size=restarts):
        centres, _ = kmeans_plusplus(points, k, random_state=own_seed)
        starts.append(centres)

    def inertia(fit: tuple[Array, Array]) -> float:
        centres, labels = fit
        return float(weights @ np.square(points - centres[labels]).sum(axis=1))

    return min((_lloyd(points, start, weights) for start in starts), key=inertia)


def _lloyd(points: Array, centres: Array, weights: Array) -> tuple[Array, Array]:
    """Centres and labels by Lloyd's algorithm, which moves these centres in place."""
    labels = np.full(len(points), -1)
    for _ in range(_MOST_LLOYD_STEPS):
        earlier = labels
        closeness = points @ centres.T - np.vecdot(centres, centres) / 2
        labels = closeness.argmax(axis=1)
        if np.array_equal(earlier, labels):
            break
        is_member = np.arange(len(centres))[:, None] == labels
        members = np.where(is_member, weights, 0.0)
        masses = members.sum(axis=1, keepdims=True)
        np.divide(members @ points, masses, out=centres, where=masses > 0)
    return centres, labels
