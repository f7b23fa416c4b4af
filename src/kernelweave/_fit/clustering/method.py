"""The stages of `MKLClustering`: landmarks, view weights, the number of clusters, and the map."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import counted, warn
from kernelweave._data.sampling import evenly_spaced
from kernelweave._fit.clustering import stability
from kernelweave._fit.clustering.diagnostics import view_agreement, warn_of_missing_views
from kernelweave._fit.clustering.geometry import Geometry
from kernelweave._fit.clustering.reference import with_names_as_categories
from kernelweave._fit.clustering.spectral import Spectrum, k_means
from kernelweave._fit.fusion import fused_view_weights
from kernelweave._fit.request import Request, refuse_lazy
from kernelweave._fit.routes.base import Pool, Route
from kernelweave._fit.training_data import TrainingData
from kernelweave._model.cluster_map import STABILITY_COLUMNS, ClusterMap, Placement
from kernelweave._model.model import FitRecord, Model
from kernelweave._outcomes.clusters import Clusters
from kernelweave._transforms.reference import reference_views
from kernelweave.weights._base import LearnedWeights
from kernelweave.weights._consensus import consensus_weights

_STABILITY_ROWS = 800
_LEAST_COVERAGE = 0.6  # of that of the fullest tenth of the rows
_MOST_CLUSTERS = 15
_FEWEST_ROWS_PER_CLUSTER = 5
_RESTARTS = 10


@dataclass(frozen=True)
class ClusteringMethod:
    """Spectral clustering of landmarks, among which the other rows are placed.

    `n_clusters` is a number, an ascending list to choose from, or None for the usual list.
    `weights` and `reference` are as the user gave them.
    """

    n_clusters: int | list[int] | None
    weights: Any
    reference: str | list[str] | None

    def check(self, request: Request) -> None:
        if request.on_cluster:
            refuse_lazy(request.name)

    def route(self, request: Request, data: TrainingData) -> "ClusteringRoute":
        return ClusteringRoute(request, data, reference_views(self.reference, data.layout.names))

    def build_kernels(self, route: "ClusteringRoute", pool: Pool) -> "ClusteringLearner":
        return ClusteringLearner(self, route, pool)


@dataclass
class ClusteringRoute(Route):
    """The route of a clustering, with the positions of its `reference` views."""

    reference: list[int]

    def transform(self) -> Pool:
        rows = self.data.rows
        sample = with_names_as_categories(self.data.layout, rows.sample, self.reference)
        return Pool(rows, self.data.transforms.fitted(sample, rows.targets.y, rows.weights))


@dataclass(frozen=True)
class ClusterCount:
    """The number of clusters, with those that were `tried` and a row of `figures` for each."""

    n_clusters: int
    tried: list[int]
    figures: Array


class ClusteringLearner:
    """The stages of one clustering, on the distances between its landmarks."""

    _distances: Array  # from `tune` on

    def __init__(self, method: ClusteringMethod, route: ClusteringRoute, pool: Pool) -> None:
        self._method = method
        self._route = route
        self._pool = pool
        self._resources = route.request.resources
        self._is_reference = np.isin(range(len(route.data.layout.names)), route.reference)
        self._geometry = Geometry(route, pool, self._is_reference)
        self._rows = self._geometry.rows

    def weigh(self) -> LearnedWeights:
        """The weight of each view, which is 0 for the reference."""
        self._resources.announce("Learning weights")
        geometry = self._geometry
        if not are_learned(self._method.weights):
            return LearnedWeights(self._given_weights())
        geometry.leave_out_lone_categories()
        views = np.flatnonzero(geometry.counts)
        shares = np.zeros(len(geometry.counts))
        distances = [geometry.view_distances[view] for view in views]
        shares[views] = consensus_weights(
            distances, geometry.present[views], geometry.widths[views]
        )
        return LearnedWeights(shares)

    def _given_weights(self) -> Array:
        rows = self._pool.rows
        few = rows.take(rows.rows.searchsorted(np.sort(self._rows[self._geometry.few])))
        data = self._route.data.with_rows(few, self._resources)
        data = replace(data, transforms=self._pool.transforms)
        weights = self._method.weights
        if isinstance(weights, Mapping):
            reference = compress(data.layout.names, self._is_reference)
            weights = dict.fromkeys(reference, 0) | dict(weights)
        shares = fused_view_weights(self._route.request, data, weights)
        shares[self._is_reference] = 0
        if not shares.any():
            raise ValueError("weights gives weight only to the reference, which is not clustered.")
        return shares / shares.sum()

    def tune(self, weights: LearnedWeights) -> ClusterCount:
        """The number of clusters under these weights of the views."""
        landmarks = self._geometry.landmarks
        landmarks.weights = weights.weights
        self._distances = landmarks.distances()
        wanted = self._method.n_clusters
        distinct_rows = counted(len(self._rows), "distinct row")
        no_figures = np.empty((0, len(STABILITY_COLUMNS)))
        if isinstance(wanted, int):
            if wanted > len(self._rows):
                raise ValueError(
                    f"n_clusters={wanted} is more than the {distinct_rows} to cluster "
                    f"(n_samples={self._route.data.n_given}, rank={self._route.request.rank!r})."
                )
            return ClusterCount(wanted, [], no_figures)

        some = evenly_spaced(np.arange(len(self._rows)), _STABILITY_ROWS)
        most = len(some) // _FEWEST_ROWS_PER_CLUSTER
        tried = [k for k in wanted or range(2, _MOST_CLUSTERS + 1) if 1 < k <= most]
        if not tried:
            warn(
                f"With {distinct_rows}, too few to choose the number of clusters, all "
                "are put in one. Set n_clusters to a number to divide them."
            )
            return ClusterCount(1, [], no_figures)
        return self._most_stable(self._samples(some, max(tried)), tried)

    def _samples(self, some: Array, most_clusters: int) -> list[Array]:
        """The sets of landmarks to count clusters among: these, and any set without many gaps.

        Rows with many gaps blur real clusters, but may also be all that there is of one.
        """
        coverage = self._geometry.landmarks.coverage()
        is_full = coverage >= _LEAST_COVERAGE * np.quantile(coverage, 0.9)
        if is_full.all() or is_full.sum() < 2 * most_clusters:
            return [some]
        return [evenly_spaced(np.flatnonzero(is_full), _STABILITY_ROWS), some]

    def _most_stable(self, samples: list[Array], tried: list[int]) -> ClusterCount:
        self._resources.announce("Choosing the number of clusters")
        seed = self._route.request.seed
        tables = [
            stability.measure(self._distances[np.ix_(rows, rows)], tried, seed, self._resources)
            for rows in samples
        ]
        figures = max(tables, key=lambda table: stability.choose(table, tried))
        if self._geometry.is_all_chance:
            figures[:, STABILITY_COLUMNS.index("evidence")] = 0
        n_clusters = stability.choose(figures, tried)
        if n_clusters == 1:
            warn(
                "The data shows no clusters: no division of it is more stable and better separated "
                "than those of reference data without any (see stability_), so all rows are put in "
                "one. Give a number, as n_clusters or -k, to divide them anyway."
            )
        elif n_clusters == _MOST_CLUSTERS and self._method.n_clusters is None:
            warn(
                f"n_clusters='auto' chose {n_clusters}, the most that it tries. There may be more: "
                "give a list to choose from, such as n_clusters=range(2, 40)."
            )
        return ClusterCount(n_clusters, tried, figures)

    def solve(self, tuned: ClusterCount) -> tuple[Model, None]:
        """Map the landmarks, divide them by k-means, and place every other row on the map."""
        k = tuned.n_clusters
        geometry = self._geometry
        landmarks = geometry.landmarks
        self._resources.announce("Clustering")
        with self._resources.threaded_blas(len(self._rows)):
            spectrum = Spectrum.of(self._distances, k)
        placement = Placement(landmarks, spectrum.scales, _principal(spectrum.coordinates(k)))
        places = placement.interpolate(self._distances)
        pictured = geometry.picture(self._distances, places.shape[1])
        del self._distances  # placing the other rows needs their memory
        centres, labels = k_means(places, k, geometry.masses, _RESTARTS, self._route.request.seed)
        centres, labels = _largest_first(centres, labels, geometry.masses)
        warn_of_missing_views(self._route.data.layout.names, landmarks.sample.present, labels)

        embedding, picture = self._place_everyone(placement, places, _principal(pictured))
        agreement = [
            view_agreement(distances, present, labels[geometry.few])
            for distances, present in zip(geometry.view_distances, geometry.present, strict=True)
        ]
        predictor = ClusterMap(
            placement=placement,
            centres=centres,
            embedding=embedding,
            agreement=np.array(agreement),
            tried=np.array(tuned.tried, int),
            stability=tuned.figures,
            adjustment=geometry.adjustment,
            picture=picture,
            outliers=geometry.outliers,
            tamings=geometry.tamings,
        )
        outcome = Clusters(len(centres))
        return self._route.model(self._pool.transforms, outcome, predictor, self._record()), None

    def _place_everyone(self, placement: Placement, places: Array, pictured: Array) -> list[Array]:
        """Every row on the map and in the picture, from the landmarks' coordinates in each."""
        everyone = self._geometry.everyone
        others = np.setdiff1d(np.arange(len(everyone)), self._rows)
        both = replace(placement, coordinates=np.hstack([placement.coordinates, pictured]))
        found = np.empty((len(everyone), both.coordinates.shape[1]))
        found[self._rows] = np.hstack([places, pictured])
        found[others] = both(everyone, others, self._resources)
        return [half.copy() for half in np.hsplit(found, 2)]

    def _record(self) -> FitRecord:
        geometry = self._geometry
        view_weights = geometry.landmarks.weights
        views = np.array([one.source for one in geometry.landmarks.representations])
        return FitRecord(
            kernel_names=geometry.kernel_names,
            kernel_weights=(view_weights / np.bincount(views))[views],
            view_weights=view_weights.tolist(),
            n_rows=self._route.data.n_given,
            mass=self._route.data.summary.mass,
            rank=geometry.rank,
        )


def _principal(points: Array) -> Array:
    """The points, turned so that the first columns make the best picture."""
    points = points - points.mean(axis=0)
    _, _, axes = np.linalg.svd(points, full_matrices=False)
    points = points @ axes.T
    return points * np.where((points**3).sum(axis=0) < 0, -1, 1)


def _largest_first(centres: Array, labels: Array, masses: Array) -> tuple[Array, Array]:
    """The centres and labels with the clusters numbered by their weight, less any empty ones.

    The first landmark breaks a tie, as rounding decides how k-means numbers its clusters.
    """
    found, firsts, labels = np.unique(labels, return_index=True, return_inverse=True)
    order = np.lexsort([firsts, -np.bincount(labels, masses)])
    return centres[found[order]], order.argsort()[labels]


def are_learned(weights: Any) -> bool:
    """Whether this `weights` argument leaves the weights to the views' agreement."""
    return isinstance(weights, str) and weights in ("auto", "consensus")
