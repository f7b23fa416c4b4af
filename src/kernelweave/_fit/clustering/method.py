"""The stages of `MKLClustering`: landmarks, view weights, the number of clusters, and the map."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelweave._arrays import Array, reciprocal
from kernelweave._checks import counted, warn
from kernelweave._data.identity import row_ranks
from kernelweave._data.sampling import evenly_spaced
from kernelweave._fit.clustering import stability
from kernelweave._fit.clustering.diagnostics import view_agreement, warn_of_missing_views
from kernelweave._fit.clustering.spectral import Spectrum, k_means
from kernelweave._fit.fusion import fused_view_weights
from kernelweave._fit.request import Request, refuse_lazy
from kernelweave._fit.routes.base import Pool, Route
from kernelweave._fit.training_data import TrainingData
from kernelweave._gram.build import training_views
from kernelweave._kernels.dictionary import Choice, Dictionary, natural_scaling
from kernelweave._kernels.fitting import feature_base_kernels
from kernelweave._kernels.formulas import RBF
from kernelweave._kernels.specification import by_view, choose_kernels
from kernelweave._model.cluster_map import STABILITY_COLUMNS, ClusterMap, Landmarks, Placement
from kernelweave._model.model import FitRecord, Model
from kernelweave._outcomes.clusters import Clusters
from kernelweave._runtime import sizes
from kernelweave._transforms.scaling import Scaling, Standard
from kernelweave._transforms.training_view import TrainingView
from kernelweave.weights._base import LearnedWeights
from kernelweave.weights._consensus import consensus_weights

_WEIGHTING_ROWS = 500
_STABILITY_ROWS = 800
_MOST_CLUSTERS = 15
_FEWEST_ROWS_PER_CLUSTER = 5
_NARROWEST_RAW = 50
_FEWEST_EFFECTIVE_COLUMNS = 10
_RESTARTS = 10


@dataclass(frozen=True)
class ClusteringMethod:
    """Spectral clustering of landmarks, among which the other rows are placed.

    `n_clusters` is a number, an ascending list to choose from, or None for the usual list.
    `weights` is as the user gave it.
    """

    n_clusters: int | list[int] | None
    weights: Any

    def check(self, request: Request) -> None:
        if request.on_cluster:
            refuse_lazy(request.name)

    def route(self, request: Request, data: TrainingData) -> Route:
        return Route(request, data)

    def build_kernels(self, route: Route, pool: Pool) -> "ClusteringLearner":
        return ClusteringLearner(self, route, pool)


@dataclass(frozen=True)
class ClusterCount:
    """The number of clusters, with those that were `tried` and a row of `figures` for each."""

    n_clusters: int
    tried: list[int]
    figures: Array


class ClusteringLearner:
    """The landmarks of one clustering, and the Gaussian kernels between them."""

    _distances: Array  # between the landmarks, from `tune` on

    def __init__(self, method: ClusteringMethod, route: Route, pool: Pool) -> None:
        assert route.data.given is not None
        self._method = method
        self._route = route
        self._pool = pool
        self._resources = route.request.resources
        self._everyone = pool.transforms(route.data.given.sample)  # even rows of weight 0

        distinct, masses = self._distinct_rows()
        size = sizes.clustering_rank(route.request.rank, len(distinct), self._resources.memory)
        self._resources.memory.require(
            sizes.clustering_bytes(size), f"Clustering {size:,} rows", "set rank to fewer landmarks"
        )
        chosen = _spread_over_views(self._everyone.present[:, distinct], size)
        self._rows = distinct[chosen]
        self._masses = masses[chosen]
        self._rank = len(chosen) if len(chosen) < len(distinct) else None
        # A few of the landmarks stand in for all where a statistic would be costly.
        self._few = _spread_over_views(self._everyone.present[:, self._rows], _WEIGHTING_ROWS)

        views = self._training_views()
        self._widths = np.array([view.width for view in views])
        self._landmarks, self._names = self._kernels(views)
        self._present = self._landmarks.sample.present[:, self._few]
        self._view_distances = [
            self._landmarks.view_distances(view, self._few) for view in range(len(views))
        ]

    def _distinct_rows(self) -> tuple[Array, Array]:
        """The distinct rows in the order of their content, and the total weight of each."""
        kept = self._pool.rows.rows
        ranks = row_ranks(self._everyone, self._route.request.seed)[kept]
        _, firsts, copies = np.unique(ranks, return_index=True, return_inverse=True)
        return kept[firsts], np.bincount(copies, self._pool.rows.weights)

    def _training_views(self) -> list[TrainingView]:
        weights = np.zeros(len(self._everyone))
        weights[self._pool.rows.rows] = self._pool.rows.weights
        reference = np.sort(self._rows[self._few])
        layout = self._route.data.layout
        return training_views(layout, self._everyone, weights, reference, self._pool.transforms)

    def _kernels(self, views: list[TrainingView]) -> tuple[Landmarks, list[str]]:
        """The landmarks, with equal weights for now, and the names of their kernels."""
        layout = self._route.data.layout
        request = self._route.request
        choices = choose_kernels(layout, views, "rbf", request.scale, Dictionary.BASIC)
        for position, scale in enumerate(by_view("scale", request.scale, layout)):
            if scale == "auto" and not views[position].is_scaled:
                scalings = _scalings(views[position])
                choices[position] = [Choice(one, RBF(), automatic=True) for one in scalings]
        representations, kernels = feature_base_kernels(
            self._everyone, views, choices, centred=False, seed=request.seed, screened={}
        )
        gammas = []
        for kernel in kernels:
            assert isinstance(kernel.formula, RBF)
            assert kernel.formula.gamma is not None
            n_in_view = len(choices[representations[kernel.representation].view])
            gammas.append(kernel.formula.gamma / n_in_view)
        sample = self._everyone.take(self._rows)
        landmarks = Landmarks(representations, np.array(gammas), np.ones(len(views)), sample)
        return landmarks, [kernel.name for kernel in kernels]

    def weigh(self) -> LearnedWeights:
        """The weight of each view."""
        self._resources.announce("Learning weights")
        weights = self._method.weights
        if isinstance(weights, str) and weights in ("auto", "consensus"):
            shares = consensus_weights(self._view_distances, self._present, self._widths)
            return LearnedWeights(shares)
        rows = self._pool.rows
        few = rows.take(rows.rows.searchsorted(np.sort(self._rows[self._few])))
        data = self._route.data.with_rows(few, self._resources)
        data = replace(data, transforms=self._pool.transforms)
        return LearnedWeights(fused_view_weights(self._route.request, data, weights))

    def tune(self, weights: LearnedWeights) -> ClusterCount:
        """The number of clusters under these weights of the views."""
        self._landmarks.weights = weights.weights
        self._distances = self._landmarks.distances()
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
        return self._most_stable(self._distances[some][:, some], tried)

    def _most_stable(self, distances: Array, tried: list[int]) -> ClusterCount:
        self._resources.announce("Choosing the number of clusters")
        figures = stability.measure(distances, tried, self._route.request.seed, self._resources)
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
        landmarks = self._landmarks
        self._resources.announce("Clustering")
        with self._resources.threaded_blas(len(self._rows)):
            spectrum = Spectrum.of(self._distances, k)
        placement = Placement(landmarks, spectrum.scales, _principal(spectrum.coordinates(k)))
        places = placement.interpolate(self._distances)
        del self._distances  # placing the other rows needs their memory
        centres, labels = k_means(places, k, self._masses, _RESTARTS, self._route.request.seed)
        centres, labels = _largest_first(centres, labels, self._masses)
        warn_of_missing_views(self._route.data.layout.names, landmarks.sample.present, labels)

        others = np.setdiff1d(np.arange(len(self._everyone)), self._rows)
        embedding = np.empty((len(self._everyone), places.shape[1]))
        embedding[self._rows] = places
        embedding[others] = placement(self._everyone, others, self._resources)
        agreement = [
            view_agreement(distances, present, labels[self._few])
            for distances, present in zip(self._view_distances, self._present, strict=True)
        ]
        tried = np.array(tuned.tried, int)
        predictor = ClusterMap(
            placement, centres, embedding, np.array(agreement), tried, tuned.figures
        )
        outcome = Clusters(len(centres))
        return self._route.model(self._pool.transforms, outcome, predictor, self._record()), None

    def _record(self) -> FitRecord:
        view_weights = self._landmarks.weights
        views = np.array([one.source for one in self._landmarks.representations])
        return FitRecord(
            kernel_names=self._names,
            kernel_weights=(view_weights / np.bincount(views))[views],
            view_weights=view_weights.tolist(),
            n_rows=self._route.data.n_given,
            mass=self._route.data.summary.mass,
            rank=self._rank,
        )


def _spread_over_views(present: Array, size: int) -> Array:
    """About `size` evenly spaced rows, with some more of any view that few rows have."""
    chosen = evenly_spaced(np.arange(present.shape[1]), size)
    for has in present:
        if has[chosen].sum() <= size // 10:
            chosen = np.union1d(chosen, evenly_spaced(np.flatnonzero(has), size // 10 + 1))
    return chosen


def _scalings(view: TrainingView) -> list[type[Scaling]]:
    """A view's natural scaling, and its raw values too if its columns seem to share a unit.

    Many columns often do, as genes do, and then their spreads count. Where a few columns have most
    of the variance, the units are more likely to differ.
    """
    first = natural_scaling(view)
    if first is not Standard or view.width < _NARROWEST_RAW:
        return [first]
    _, variances = view.moments
    shares = variances * reciprocal(variances.sum(keepdims=True))
    return [first, Scaling] if shares @ shares < 1 / _FEWEST_EFFECTIVE_COLUMNS else [first]


def _principal(points: Array) -> Array:
    """The points, turned so that the first columns make the best picture."""
    points = points - points.mean(axis=0)
    _, _, axes = np.linalg.svd(points, full_matrices=False)
    points = points @ axes.T
    return points * np.where((points**3).sum(axis=0) < 0, -1, 1)


def _largest_first(centres: Array, labels: Array, masses: Array) -> tuple[Array, Array]:
    """The centres and labels with the clusters numbered by their weight, less any empty ones."""
    totals = np.bincount(labels, masses)
    order = np.argsort(-totals, kind="stable")
    return centres[order[: np.count_nonzero(totals)]], order.argsort()[labels]
