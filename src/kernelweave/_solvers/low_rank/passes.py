"""Passes over the rows. Each sums the loss, its gradient or its Hessian over a shard's features.

Only the small queries and sums travel between a cluster's client and its workers.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from kernelweave._arrays import Array, Index, spans
from kernelweave._runtime import sizes
from kernelweave._runtime.devices import DeviceArray
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.couplings import Coupling
from kernelweave._solvers.losses import Loss
from kernelweave._solvers.low_rank.base import FeatureMap, TrainingRows, point_ends
from kernelweave._solvers.low_rank.curvature import CurvatureSample

_BLOCKS_AT_ONCE = 32
_FEATURES = "The low-rank features"


@dataclass
class Iterate:
    """A point at which to evaluate one task: for each mix, the features' weights and the intercept.

    Rows whose priority is not above `threshold` stay out of the sample of curvature. With a
    `sketch`, (k, len(point)), the sample favours rows whose features it finds long.
    """

    task: int
    point: Array
    smoothing: float
    threshold: float = 0.0
    sketch: Array | None = None


@dataclass
class Query:
    """What one pass evaluates. The rows of the units in `left_out` do not count."""

    loss: Loss | Coupling
    iterates: list[Iterate]
    sample_size: int
    left_out: Array | None = None


@dataclass
class Sums:
    """What a pass finds, with an entry for each iterate.

    `gradients` are the loss's, and `values` are the four sums of a `Response`.
    """

    gradients: Array
    values: Array
    samples: list[CurvatureSample]

    def __add__(self, other: Self) -> Self:
        return self.merged([self, other])

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        gradients = np.sum([part.gradients for part in parts], axis=0)
        values = np.sum([part.values for part in parts], axis=0)
        samples = [
            CurvatureSample.merged([part.samples[position] for part in parts])
            for position in range(len(values))
        ]
        return cls(gradients, values, samples)


class Embedded:
    """A shard's features, block by block: kept while the budget allows, and otherwise recomputed.

    Blocks hold kernel values against the landmarks, and the whiteners are applied to the
    short vectors on either side of them. That saves n r² operations, which are worth spending
    only if there will be so many Hessians that their rows outnumber the shard's: `whiten`.
    """

    def __init__(
        self, shard: TrainingRows, resources: Resources, features: FeatureMap, whiten: bool
    ) -> None:
        self._shard = shard
        self._features = features
        self._ends = point_ends(features)

        dtype = features.dtype
        width = len(features.mixes) * features.n_landmarks
        self._height = sizes.feature_block_rows(width, dtype, resources)
        self._blocks = spans(len(shard), self._height)
        n_kept = sizes.stored_feature_blocks(len(shard), self._height, width, dtype, resources)
        self._is_whitened = whiten and n_kept == len(self._blocks)

        n_stored = min(n_kept * self._height, len(shard))
        shape = (len(features.mixes), n_stored, features.n_landmarks)
        self._stored = resources.device.empty(shape, dtype, _FEATURES)
        features.prepare(resources)
        whiteners = self._whiteners(resources) if self._is_whitened else []
        resources.map(lambda rows: self._store(rows, whiteners, resources), self._blocks[:n_kept])

    def __sizeof__(self) -> int:
        # Dask would count what is on a GPU against the worker's own memory, and spill it.
        return 0 if getattr(self._stored, "is_cuda", False) else int(self._stored.nbytes)

    def _whiteners(self, resources: Resources) -> list[DeviceArray]:
        """The whiteners on the device. They are not kept, as a worker may hold many shards."""
        features = self._features
        return [resources.device.put(whitener, features.dtype) for whitener in features.whiteners]

    def _store(self, rows: slice, whiteners: list[DeviceArray], resources: Resources) -> None:
        out = self._stored[:, rows]
        self._features.fill(out, self._shard.sample.take(rows), self._features.dtype, resources)
        for mix, whitener in enumerate(whiteners):
            out[mix][:, : whitener.shape[1]] = out[mix] @ whitener

    def _values(self, rows: Index, resources: Resources) -> list[DeviceArray]:
        """For each mix, the values of a block, or of some rows in ascending order."""
        features = self._features
        end = rows.stop if isinstance(rows, slice) else rows[-1] + 1
        if end <= self._stored.shape[1]:
            values = [part[rows] for part in self._stored]
        else:
            sample = self._shard.sample.take(rows)
            shape = (len(features.mixes), len(sample), features.n_landmarks)
            computed = resources.device.empty(shape, features.dtype, _FEATURES)
            features.fill(computed, sample, features.dtype, resources)
            values = list(computed)
        if not self._is_whitened:
            return values
        pairs = zip(values, features.whiteners, strict=True)
        return [part[:, : whitener.shape[1]] for part, whitener in pairs]

    def sums(self, resources: Resources, query: Query) -> Sums:
        """The loss and its gradient at each of the query's iterates, over these rows."""
        device = resources.device
        dtype = self._features.dtype
        vectors = [iterate.point for iterate in query.iterates]
        vectors += [iterate.sketch for iterate in query.iterates if iterate.sketch is not None]
        by_mix = np.split(np.vstack(vectors).T, self._ends[:-1])
        intercepts = np.array([points[-1] for points in by_mix])
        factors = []
        for points, whitener in zip(by_mix, self._features.whiteners, strict=True):
            weights = points[:-1] if self._is_whitened else whitener @ points[:-1]
            factors.append(device.put(weights, dtype))

        def block_sums(rows: slice) -> Sums:
            values = self._values(rows, resources)
            products = [device.get(a @ b) for a, b in zip(values, factors, strict=True)]
            scores = np.array(products, np.float64) + intercepts[:, None]
            coef, totals, samples = self._respond(self._shard.take(rows), scores, query)
            gradients = []
            for part, slopes in zip(values, -coef, strict=True):
                gradients.append(device.get(device.put(slopes, dtype) @ part))
                gradients.append(slopes.sum(axis=1))
            return Sums(np.column_stack(gradients), totals, samples)

        # Merged in a fixed order, so that the number of threads does not change the rounding.
        so_far: list[Sums] = []
        with np.errstate(all="ignore"):
            for batch in spans(len(self._blocks), _BLOCKS_AT_ONCE):
                so_far = [Sums.merged(so_far + resources.map(block_sums, self._blocks[batch]))]
        (total,) = so_far
        if not self._is_whitened:
            total.gradients = self._whitened(total.gradients)
        return total

    def _whitened(self, gradients: Array) -> Array:
        """Gradients in the landmarks' coefficients, as those in the features' weights."""
        whiteners = self._features.whiteners
        by_mix = np.split(gradients, len(whiteners), axis=1)
        columns = []
        for part, whitener in zip(by_mix, whiteners, strict=True):
            columns.append(part[:, :-1] @ whitener)
            columns.append(part[:, -1])  # the intercept's
        return np.column_stack(columns)

    def _respond(
        self, block: TrainingRows, scores: Array, query: Query
    ) -> tuple[Array, Array, list[CurvatureSample]]:
        """The coefficients, the sums and the samples of curvature that some scores imply.

        `scores` is (n_mixes, n_rows, the iterates and then their sketches), and the coefficients
        are (n_mixes, n_iterates, n_rows).
        """
        if not np.isfinite(scores.sum()):
            row = block.rows[np.isfinite(scores).all(axis=(0, 2)).argmin()]
            raise ValueError(f"Row {row} is on a far larger scale than the other training rows.")
        coef = np.zeros((len(scores), len(query.iterates), len(block)))
        scores = scores.transpose(2, 1, 0)
        sketched = scores[len(query.iterates) :]
        present = self._features.present(block.sample)
        kept: Index = slice(None)
        if query.left_out is not None:
            kept = np.flatnonzero(~np.isin(block.units, query.left_out))
        tasks = block.tasks(kept)

        totals = []
        samples = []
        for k, iterate in enumerate(query.iterates):
            task = tasks[iterate.task]
            rows = kept if task.rows is None else np.arange(len(block))[kept][task.rows]
            response = query.loss.respond(
                task.target, task.weights, scores[k, rows], present[rows], iterate.smoothing
            )
            coef[:, k, rows] = response.coef.T
            totals.append([response.rounded, response.true, response.bound, response.total])
            importance = np.einsum("tvv->tv", response.curvature)
            if iterate.sketch is not None:
                projected, sketched = np.split(sketched, [len(iterate.sketch)])
                importance = importance * np.square(projected[:, rows]).sum(axis=0)
            sample = CurvatureSample.of(
                rows=block.rows[rows],
                curvature=response.curvature,
                importance=importance.sum(axis=1),
                threshold=iterate.threshold,
                size=query.sample_size,
            )
            samples.append(sample)
        return coef, np.array(totals), samples

    def hessian(self, resources: Resources, rows: Array, curvature: Array) -> Array:
        """Σ curvature_t ⊗ [φ_t; 1][φ_t; 1]' over those of these rows that are here."""
        held = self._shard.rows
        positions = held.searchsorted(rows).clip(max=len(held) - 1)
        here = np.flatnonzero(held[positions] == rows)
        here = here[np.argsort(positions[here])]
        whiteners = [] if self._is_whitened else self._whiteners(resources)

        def terms(some: Array) -> dict[tuple[int, int], Array]:
            return self._hessian_terms(positions[some], curvature[some], whiteners, resources)

        places = [slice(start, end) for start, end in pairwise([0, *self._ends])]
        total = np.zeros((self._ends[-1], self._ends[-1]))
        chunks = [here[part] for part in spans(len(here), self._height // 2)]
        for batch in spans(len(chunks), resources.n_threads):
            for by_mixes in resources.map(terms, chunks[batch]):
                for (first, second), term in by_mixes.items():
                    total[places[first], places[second]] += term
                    if first != second:
                        total[places[second], places[first]] += term.T
        return total

    def _hessian_terms(
        self, rows: Array, curvature: Array, whiteners: list[DeviceArray], resources: Resources
    ) -> dict[tuple[int, int], Array]:
        """Some rows' blocks of the Hessian, by pair of mixes, on and below the diagonal."""
        device = resources.device
        dtype = self._features.dtype
        roots = np.sqrt(np.maximum(np.einsum("tvv->vt", curvature), 1e-30))
        scaled_by_mix: list[DeviceArray] = []
        terms = {}
        for v, values in enumerate(self._values(rows, resources)):
            whitened = values if self._is_whitened else values @ whiteners[v]
            scaled = device.empty((len(rows), whitened.shape[1] + 1), dtype, _FEATURES)
            scaled[:, :-1] = whitened
            scaled[:, -1] = 1.0
            scaled *= device.put(roots[v, :, None], dtype)
            terms[v, v] = device.get(scaled.T @ scaled)
            for u, other in enumerate(scaled_by_mix):
                ties = device.put((curvature[:, u, v] / roots[u] / roots[v])[:, None], dtype)
                terms[v, u] = device.get(scaled.T @ (ties * other))
            scaled_by_mix.append(scaled)
        return terms
