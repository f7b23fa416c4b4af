"""A fitted clustering: landmarks on a map, among which new rows are placed by their neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from kernelweave._arrays import Array, spans
from kernelweave._data.sample import Sample
from kernelweave._kernels.neighbours import neighbour_count
from kernelweave._kernels.operand import Operand
from kernelweave._kernels.representation import Representation
from kernelweave._model.basis import refuse_overflow
from kernelweave._model.row_expansion import operand_of, squared_distances
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources

STABILITY_COLUMNS = ["stability", "reference_stability", "leakage", "reference_leakage", "evidence"]
_TINY = 1e-12


@dataclass
class Landmarks:
    """Rows to measure from: d(x, z) = Σ over views v of weights[v] d_v(x, z).

    d_v is the sum over the view's `representations` of `gammas` times the squared distance, and is
    about 1 on average. So exp(−d) is a product of Gaussian kernels. The sum is over the views that
    x has, and one that z lacks counts as its average.
    """

    representations: list[Representation]
    gammas: Array
    weights: Array
    sample: Sample

    def __len__(self) -> int:
        return len(self.sample)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "operands"}

    @cached_property
    def operands(self) -> list[Operand]:
        return [operand_of(one, self.sample.tables[one.source]) for one in self.representations]

    def view_distances(self, view: int, rows: Sample | Array | slice) -> Array:
        """d_v from a sample's rows to the landmarks, or else among some of the landmarks."""
        terms = self._terms(view, rows)
        total = next(terms)
        for term in terms:
            total += term
        return total

    def _terms(self, view: int, rows: Sample | Array | slice) -> Iterator[Array]:
        """The part of d_v from each of the view's representations."""
        for k, representation in enumerate(self.representations):
            if representation.source != view:
                continue
            right = self.operands[k]
            if isinstance(rows, Sample):
                left = operand_of(representation, rows.tables[view])
            else:
                right = right[rows]
                left = right
            yield self.gammas[k] * squared_distances(left, right)

    def distances(self, sample: Sample | None = None) -> Array:
        """d from the sample's rows, or from the landmarks themselves, to the landmarks."""
        ours = self.sample.present
        theirs = ours if sample is None else sample.present
        # Views of weight 0 count only for the rows that have no other.
        weights = self.weights[:, None] * theirs
        weights = np.where(weights.any(axis=0), weights, theirs)
        weights /= weights.sum(axis=0)
        total = np.zeros((theirs.shape[1], len(self)))
        for view in np.flatnonzero(weights.any(axis=1)).tolist():
            term = self.view_distances(view, slice(None) if sample is None else sample)
            term -= 1
            term *= weights[view, :, None]
            term[:, ~ours[view]] = 0
            total += term
        # A pair that shares fewer views varies less, and would otherwise never be neighbours.
        total /= np.sqrt(np.maximum(weights.T @ ours, _TINY))
        total += 1
        return np.maximum(total, 0, out=total)


@dataclass
class Placement:
    """Each landmark's `coordinates`, and the `scales` that distances to it are divided by."""

    landmarks: Landmarks
    scales: Array
    coordinates: Array

    def interpolate(self, distances: Array) -> Array:
        """The mean coordinates of the nearest landmarks, under Shepard's local weights.

        A landmark keeps its own coordinates. The weights fade to 0 at the first landmark that is
        left out, so it does not matter which of several tied ones that is.
        """
        distances = distances / self.scales
        count = neighbour_count(len(self.scales))
        near = np.argpartition(distances, count, axis=1)[:, : count + 1]
        found = np.take_along_axis(distances, near, axis=1)
        weights = (found[:, -1:] - found + _TINY) / (found + _TINY)
        weights /= weights.sum(axis=1, keepdims=True)
        return np.einsum("ij,ijk->ik", weights, self.coordinates[near])

    def __call__(self, sample: Sample, rows: Array, resources: Resources) -> Array:
        """The coordinates of these rows of the sample."""
        landmarks = self.landmarks
        widest = max(representation.width for representation in landmarks.representations)
        out = np.empty((len(rows), self.coordinates.shape[1]))

        def place(block: slice) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                distances = landmarks.distances(sample.take(rows[block]))
                out[block] = self.interpolate(distances)

        height = sizes.block_rows(resources, len(landmarks) + widest)
        resources.map(place, spans(len(rows), height))
        return refuse_overflow(out, rows)


@dataclass
class ClusterMap:
    """A map with the clusters' centres. A row belongs to the one that is nearest to its place.

    The rest describes the fit: the training rows' `embedding`, each view's `agreement` with the
    clusters, and a row of `stability` for each number of clusters that was `tried`.
    """

    placement: Placement
    centres: Array
    embedding: Array
    agreement: Array
    tried: Array
    stability: Array

    def attributes(self) -> dict[str, object]:
        names = {one.source: one.view_name for one in self.placement.landmarks.representations}
        index = pd.Index(self.tried, name="n_clusters")
        return {
            "labels_": self._closeness(self.embedding).argmax(axis=1),
            "embedding_": self.embedding.copy(),
            "view_agreement_": {names[v]: float(x) for v, x in enumerate(self.agreement)},
            "stability_": pd.DataFrame(self.stability, index, STABILITY_COLUMNS, copy=True),
        }

    def scores(self, sample: Sample, resources: Resources) -> Array:
        return self._closeness(self.placement(sample, np.arange(len(sample)), resources))

    def _closeness(self, coordinates: Array) -> Array:
        return -cdist(coordinates, self.centres)

    def contributions(self, sample: Sample, n_views: int, resources: Resources) -> Array:
        raise TypeError("MKLClustering has no scores to explain; see its view_agreement_.")
