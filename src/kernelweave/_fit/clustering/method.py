"""The fit of `MKLClustering`: landmarks, view weights, the number of clusters, and the map."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelweave._arrays import Array, reciprocal
from kernelweave._checks import counted, warn
from kernelweave._data.identity import row_ranks
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import evenly_spaced
from kernelweave._fit.clustering import stability
from kernelweave._fit.clustering.diagnostics import view_agreement, warn_of_missing_views
from kernelweave._fit.clustering.spectral import Spectrum, k_means
from kernelweave._fit.fusion import fused_view_weights
from kernelweave._fit.plan import Job, Solution
from kernelweave._gram.build import training_views
from kernelweave._kernels.dictionary import Choice, Dictionary, natural_scaling
from kernelweave._kernels.formulas import RBF
from kernelweave._kernels.specification import by_view, choose_kernels, feature_members
from kernelweave._model.cluster_map import STABILITY_COLUMNS, ClusterMap, Landmarks, Placement
from kernelweave._model.model import FitRecord
from kernelweave._outcomes.clusters import Clusters
from kernelweave._transforms.scaling import Scaling, Standard
from kernelweave._transforms.training_view import TrainingView
from kernelweave.weights._consensus import consensus_weights

_AUTOMATIC_RANK, _LEAST_AUTOMATIC_RANK = 3000, 200
_MATRICES = 5  # square matrices of the landmarks' size that are alive at once
_WEIGHTING_ROWS, _STABILITY_ROWS = 500, 800
_MOST_CLUSTERS, _FEWEST_ROWS_PER_CLUSTER = 15, 5
_NARROWEST_RAW, _FEWEST_EFFECTIVE_COLUMNS = 50, 10
_RESTARTS = 10


@dataclass
class ClusteringMethod:
    """`n_clusters` is a number, an ascending list to choose from, or None for the usual list."""

    n_clusters: int | list[int] | None
    weights: Any
    family = "clustering"

    def solve(self, job: Job) -> Solution:
        resources, seed = job.resources, job.plan.seed
        job = replace(job, transforms=job.rows.fit_transforms(job.transforms))
        assert job.given is not None
        everyone = job.transforms(job.given.sample)  # rows of weight 0 get a cluster too
        rows, masses, n_distinct = _landmark_rows(job, everyone)
        few = _spread_over_views(everyone.present[:, rows], _WEIGHTING_ROWS)
        landmarks, names, widths = _landmarks(job, everyone, rows, few)

        resources.announce("Learning weights")
        per_view = [landmarks.view_distances(view, few) for view in range(len(job.layout.names))]
        present = landmarks.sample.present[:, few]
        if isinstance(self.weights, str) and self.weights in ("auto", "consensus"):
            landmarks.weights = consensus_weights(per_view, present, widths)
        else:
            shard = job.rows.take(job.rows.rows.searchsorted(np.sort(rows[few])))
            landmarks.weights = fused_view_weights(job, shard, self.weights)

        distances = landmarks.distances()
        k, tried, table = self._choose(distances, job)
        resources.announce("Clustering")
        with resources.threaded_blas(len(rows)):
            spectrum = Spectrum.of(distances, k)
        placement = Placement(landmarks, spectrum.scales, _principal(spectrum.coordinates(k)))
        places = placement.interpolate(distances)
        del distances
        centres, labels = _largest_first(*k_means(places, k, masses, _RESTARTS, seed), masses)
        warn_of_missing_views(job.layout.names, landmarks.sample.present, labels)

        embedding = np.empty((len(everyone), places.shape[1]))
        others = np.setdiff1d(np.arange(len(everyone)), rows)
        embedding[rows], embedding[others] = places, placement(everyone, others, resources)
        agreement = np.array(
            [view_agreement(*pair, labels[few]) for pair in zip(per_view, present, strict=True)]
        )
        predictor = ClusterMap(
            placement, centres, embedding, agreement, np.array(tried, int), table
        )

        views = np.array([channel.source for channel in landmarks.channels])
        shares = (landmarks.weights / np.bincount(views))[views]
        rank = len(rows) if len(rows) < n_distinct else None
        record = FitRecord(names, shares, landmarks.weights.tolist(), job.n_given, job.mass, rank)
        return Solution(Clusters(len(centres)), job.transforms, predictor, record)

    def _choose(self, distances: Array, job: Job) -> tuple[int, list[int], Array]:
        """The number of clusters, the numbers that were tried, and their figures."""
        n, table = len(distances), np.empty((0, len(STABILITY_COLUMNS)))
        if isinstance(self.n_clusters, int):
            if self.n_clusters > n:
                raise ValueError(
                    f"n_clusters={self.n_clusters} is more than the {counted(n, 'distinct row')} "
                    f"to cluster (n_samples={job.n_given}, rank={job.plan.rank!r})."
                )
            return self.n_clusters, [], table
        some = evenly_spaced(np.arange(n), _STABILITY_ROWS)
        wanted = self.n_clusters or range(2, _MOST_CLUSTERS + 1)
        tried = [k for k in wanted if 1 < k <= len(some) // _FEWEST_ROWS_PER_CLUSTER]
        if not tried:
            warn(
                f"With {counted(n, 'distinct row')}, too few to choose the number of clusters, all "
                "are put in one. Set n_clusters to a number to divide them."
            )
            return 1, tried, table
        job.resources.announce("Choosing the number of clusters")
        table = stability.measure(distances[some][:, some], tried, job.plan.seed, job.resources)
        if (k := stability.choose(table, tried)) == 1:
            warn(
                "The data shows no clusters: no division of it is more stable and better separated "
                "than those of reference data without any (see stability_), so all rows are put in "
                "one. Give a number, as n_clusters or -k, to divide them anyway."
            )
        elif k == _MOST_CLUSTERS and self.n_clusters is None:
            warn(
                f"n_clusters='auto' chose {k}, the most that it tries. There may be more: give a "
                "list to choose from, such as n_clusters=range(2, 40)."
            )
        return k, tried, table


def _landmark_rows(job: Job, everyone: Sample) -> tuple[Array, Array, int]:
    """Distinct rows in the order of their content, the total weight of each, and of how many."""
    kept, seed = job.rows.rows, job.plan.seed
    ranks = row_ranks(everyone, seed)[kept]
    _, firsts, copies = np.unique(ranks, return_index=True, return_inverse=True)
    masses, rows = np.bincount(copies, job.rows.targets.weights), kept[firsts]

    memory, rank = job.resources.memory, job.plan.rank
    size = min(len(rows), {None: len(rows), "auto": _AUTOMATIC_RANK}.get(rank, rank))
    while rank == "auto" and size > _LEAST_AUTOMATIC_RANK and not memory.allows(_bytes(size)):
        size = size * 9 // 10
    memory.require(_bytes(size), f"Clustering {size:,} rows", "set rank to fewer landmarks")
    chosen = _spread_over_views(everyone.present[:, rows], size)
    return rows[chosen], masses[chosen], len(rows)


def _bytes(n_landmarks: int) -> int:
    return 8 * _MATRICES * n_landmarks**2


def _spread_over_views(present: Array, size: int) -> Array:
    """About `size` evenly spaced rows, with some more of any view that few rows have."""
    chosen = evenly_spaced(np.arange(present.shape[1]), size)
    for has in present:
        if has[chosen].sum() <= size // 10:
            chosen = np.union1d(chosen, evenly_spaced(np.flatnonzero(has), size // 10 + 1))
    return chosen


def _landmarks(
    job: Job, everyone: Sample, rows: Array, few: Array
) -> tuple[Landmarks, list[str], Array]:
    """With equal weights for now; the names of their kernels; and the views' widths.

    A `few` of the rows stand in for all where a statistic would be costly.
    """
    layout, scale, weights = job.layout, job.plan.scale, np.zeros(len(everyone))
    weights[job.rows.rows] = job.rows.targets.weights
    views = training_views(layout, everyone, weights, np.sort(rows[few]), job.transforms)
    choices = choose_kernels(layout, views, "rbf", scale, Dictionary.BASIC)
    for view, chosen, scaling in zip(views, choices, by_view("scale", scale, layout), strict=True):
        if scaling == "auto" and not view.is_scaled:
            chosen[:] = [Choice(kind, RBF(), automatic=True) for kind in _scalings(view)]
    channels, members = feature_members(everyone, views, choices, False, job.plan.seed, {})
    gammas = np.array([m.formula.gamma / len(choices[channels[m.channel].view]) for m in members])
    landmarks = Landmarks(channels, gammas, np.ones(len(views)), everyone.take(rows))
    return landmarks, [member.name for member in members], np.array([v.width for v in views])


def _scalings(view: TrainingView) -> list[type[Scaling]]:
    """Many columns often share a unit, as genes do, and then their spreads count too. Where a few
    columns have most of the variance, the units are more likely to differ.
    """
    first = natural_scaling(view)
    if first is not Standard or view.width < _NARROWEST_RAW:
        return [first]
    shares = view.moments[1] * reciprocal(view.moments[1].sum(keepdims=True))
    return [first, Scaling] if shares @ shares < 1 / _FEWEST_EFFECTIVE_COLUMNS else [first]


def _principal(points: Array) -> Array:
    """Turned so that the first columns make the best picture. Distances stay as they are."""
    points = points - points.mean(axis=0)
    points = points @ np.linalg.svd(points, full_matrices=False)[2].T
    return points * np.where((points**3).sum(axis=0) < 0, -1, 1)


def _largest_first(centres: Array, labels: Array, masses: Array) -> tuple[Array, Array]:
    sizes = np.bincount(labels, masses)
    order = np.argsort(-sizes, kind="stable")
    return centres[order[: np.count_nonzero(sizes)]], order.argsort()[labels]
