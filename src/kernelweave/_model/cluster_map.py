"""A fitted clustering: landmarks on a map, among which new rows are placed by their neighbours."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from kernelweave._arrays import Array, Table, spans
from kernelweave._data.sample import Sample
from kernelweave._kernels.neighbours import neighbour_count
from kernelweave._model.adjustment import Adjustment
from kernelweave._model.basis import refuse_overflow
from kernelweave._model.landmarks import Landmarks
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources
from kernelweave._transforms.scaling import Tamed
from kernelweave._transforms.training_view import as_float

STABILITY_COLUMNS = ["stability", "reference_stability", "leakage", "reference_leakage", "evidence"]
_TINY = 1e-12


def with_tamed_tails(sample: Sample, tamings: list[Tamed | None]) -> Sample:
    """The sample with the long tails drawn in, in each view that has a taming."""
    tables = list(sample.tables)
    for view, taming in enumerate(tamings):
        if taming is not None and tables[view] is not None:
            tables[view] = taming(as_float(cast(Table, tables[view])))
    return Sample(tables, sample.present)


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

    With an `adjustment`, it is the row's residuals that are placed, and any `tamings` then draw in
    each view's long tails. The rest describes the fit: the training rows' `embedding` on the map,
    each view's `agreement` with the clusters, and a row of `stability` for each number of clusters
    that was `tried`. The map draws a cluster to a point, so the rows have a `picture` too. The
    `outliers` among them were only placed.
    """

    placement: Placement
    centres: Array
    embedding: Array
    agreement: Array
    tried: Array
    stability: Array
    adjustment: Adjustment | None = None
    picture: Array | None = None
    outliers: Array = field(default_factory=lambda: np.arange(0))
    tamings: list[Tamed | None] | None = None

    def attributes(self) -> dict[str, object]:
        names = {one.source: one.view_name for one in self.placement.landmarks.representations}
        index = pd.Index(self.tried, name="n_clusters")
        return {
            "labels_": self._closeness(self.embedding).argmax(axis=1),
            "embedding_": (self.embedding if self.picture is None else self.picture).copy(),
            "outliers_": self.outliers.copy(),
            "view_agreement_": {names[v]: float(x) for v, x in enumerate(self.agreement)},
            "stability_": pd.DataFrame(self.stability, index, STABILITY_COLUMNS, copy=True),
        }

    def scores(self, sample: Sample, resources: Resources) -> Array:
        if self.adjustment is not None:
            sample = self.adjustment(sample)
        if self.tamings is not None:
            sample = with_tamed_tails(sample, self.tamings)
        return self._closeness(self.placement(sample, np.arange(len(sample)), resources))

    def _closeness(self, coordinates: Array) -> Array:
        return -cdist(coordinates, self.centres)

    def contributions(self, sample: Sample, n_views: int, resources: Resources) -> Array:
        raise TypeError("MKLClustering has no scores to explain; see its view_agreement_.")
