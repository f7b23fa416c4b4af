"""Passes over the rows. Each sums the loss, its gradient or its Hessian over a shard's features.

Only the small requests and sums travel between a cluster's client and its workers.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._fit.low_rank.features import Features
from kernelweave._fit.shard import Shard
from kernelweave._runtime.devices import DeviceArray
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.couplings import Coupling
from kernelweave._solvers.losses import Loss

# Blocks are as large as this to spread the cost of evaluating the loss, which holds the GIL.
_BLOCK_ENTRIES, _BLOCK_SHARE = 1 << 21, 0.15
_SPARE_SHARE = 0.2  # of the budget: tiles, scaled rows and the vectors over all rows


@dataclass
class Iterate:
    """A point at which to evaluate one task: for each mix, the features' weights and then the
    intercept. Rows whose priority is not above `threshold` stay out of the sample of curvature.
    With a `sketch`, (k, len(point)), the sample favours rows whose features it finds long.
    """

    task: int
    point: Array
    smoothing: float
    threshold: float = 0.0
    sketch: Array | None = None


@dataclass
class Request:
    """`left_out` holds units (see `Shard`) that do not count."""

    loss: Loss | Coupling
    iterates: list[Iterate]
    sample_size: int
    left_out: Array | None = None


@dataclass
class CurvatureSample:
    """The rows of most curvature, as a priority sample (Duffield, Lund and Thorup).

    A row's priority is its importance over a uniform number. Samples of parts merge into the
    sample of the whole, and `weighted` sums to the Hessian on average.
    """

    rows: Array
    curvature: Array
    priorities: Array
    threshold: float
    size: int

    @classmethod
    def of(
        cls, rows: Array, curvature: Array, importance: Array, threshold: float, size: int
    ) -> Self:
        priorities = importance / _uniform(rows)
        kept = np.flatnonzero(priorities > threshold)
        return cls(rows[kept], curvature[kept], priorities[kept], threshold, size)

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        rows, curvature, priorities = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("rows", "curvature", "priorities")
        )
        threshold, size = max(part.threshold for part in parts), parts[0].size
        if len(rows) > size:
            threshold = max(threshold, np.partition(priorities, -size - 1)[-size - 1])
        kept = np.flatnonzero(priorities > threshold)
        return cls(rows[kept], curvature[kept], priorities[kept], threshold, size)

    @property
    def weighted(self) -> Array:
        importance = self.priorities * _uniform(self.rows)
        return self.curvature * np.maximum(self.threshold / importance, 1)[:, None, None]


def _uniform(rows: Array) -> Array:
    """Multiples of the golden ratio are as even as numbers can be, and need no state."""
    return ((rows + 1) * 0.6180339887498949) % 1 + 1e-12


@dataclass
class Sums:
    """For each iterate: `gradients`, the loss's gradient; `values`, the four sums of a
    `Response`; and its sample of curvature.
    """

    gradients: Array
    values: Array
    samples: list[CurvatureSample]

    def __add__(self, other: Self) -> Self:
        return self.merged([self, other])

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        by_iterate = zip(*(part.samples for part in parts), strict=True)
        gradients = np.sum([part.gradients for part in parts], axis=0)
        values = np.sum([part.values for part in parts], axis=0)
        return cls(gradients, values, [CurvatureSample.merged(list(one)) for one in by_iterate])


class Embedded:
    """A shard's features, block by block: kept while the budget allows, and otherwise recomputed.

    Blocks hold kernel values against the landmarks, and the whiteners are applied to the
    short vectors on either side of them. That saves n r² operations, which are worth spending
    only if there will be so many Hessians that their rows outnumber the shard's: `whiten`.
    """

    def __init__(
        self, shard: Shard, resources: Resources, features: Features, whiten: bool
    ) -> None:
        self._shard, self._features, device = shard, features, resources.device
        dtype = features.dtype
        self._ends = np.cumsum([whitener.shape[1] + 1 for whitener in features.whiteners])

        width = len(features.mixes) * features.n_landmarks
        row_bytes, memory = width * device.real(dtype).itemsize, device.memory
        height = max(min(_BLOCK_ENTRIES // width, 1 << 14), device.block_rows(width))
        if not memory.could_hold(height * row_bytes * resources.n_threads / _BLOCK_SHARE):
            height = max(int(memory.total * _BLOCK_SHARE / row_bytes / resources.n_threads), 16)
        self._height, self._blocks = height, spans(len(shard), height)

        spare = 2 * min(height, len(shard)) * row_bytes * resources.n_threads
        n_kept = len(self._blocks)
        if not memory.allows((len(shard) * row_bytes + spare) / (1 - _SPARE_SHARE)):
            room = memory.free - spare - memory.total * _SPARE_SHARE
            n_kept = min(max(int(room / row_bytes / height), 0), n_kept)
        self._is_whitened = whiten and n_kept == len(self._blocks)
        n_stored = self._blocks[n_kept - 1].stop if n_kept else 0
        shape = (len(features.mixes), n_stored, features.n_landmarks)
        self._stored = device.empty(shape, dtype, "The low-rank features")
        features.basis.prepare(dtype, resources)
        whiteners = self._whiteners(resources) if self._is_whitened else []
        resources.map(lambda rows: self._store(rows, whiteners, resources), self._blocks[:n_kept])

    def __sizeof__(self) -> int:
        # Dask would count what is on a GPU against the worker's own memory, and spill it.
        return 0 if getattr(self._stored, "is_cuda", False) else int(self._stored.nbytes)

    def _whiteners(self, resources: Resources) -> list[DeviceArray]:
        """Not kept, as a worker may hold thousands of shards."""
        features = self._features
        return [resources.device.put(whitener, features.dtype) for whitener in features.whiteners]

    def _store(self, rows: slice, whiteners: list[DeviceArray], resources: Resources) -> None:
        features, out = self._features, self._stored[:, rows]
        features.fill(out, self._shard.sample.take(rows), features.dtype, resources)
        if self._is_whitened:
            for part, whitener in zip(out, whiteners, strict=True):
                part[:, : whitener.shape[1]] = part @ whitener

    def _values(self, rows: Any, resources: Resources) -> list[DeviceArray]:
        """For each mix, the values of a block, or of some rows in ascending order."""
        features = self._features
        if (rows.stop if isinstance(rows, slice) else rows[-1] + 1) <= self._stored.shape[1]:
            values = [part[rows] for part in self._stored]
        else:
            sample = self._shard.sample.take(rows)
            shape = (len(features.mixes), len(sample), features.n_landmarks)
            values = resources.device.empty(shape, features.dtype, "The low-rank features")
            features.fill(values, sample, features.dtype, resources)
        widths = [whitener.shape[1 if self._is_whitened else 0] for whitener in features.whiteners]
        return [part[:, :width] for part, width in zip(values, widths, strict=True)]

    def sums(self, resources: Resources, request: Request) -> Sums:
        device, features, dtype = resources.device, self._features, self._features.dtype
        vectors = [iterate.point for iterate in request.iterates]
        vectors += [iterate.sketch for iterate in request.iterates if iterate.sketch is not None]
        points = np.split(np.vstack(vectors).T, self._ends[:-1])
        intercepts = np.array([point[-1] for point in points])
        factors = [
            device.put(point[:-1] if self._is_whitened else whitener @ point[:-1], dtype)
            for point, whitener in zip(points, features.whiteners, strict=True)
        ]

        def block_sums(rows: slice) -> Sums:
            values = self._values(rows, resources)
            products = [device.get(a @ b) for a, b in zip(values, factors, strict=True)]
            scores = np.array(products, np.float64) + intercepts[:, None]
            coef, totals, samples = self._respond(self._shard.take(rows), scores, request)
            gradients = []
            for part, slopes in zip(values, -coef, strict=True):
                gradients += [device.get(device.put(slopes, dtype) @ part), slopes.sum(axis=1)]
            return Sums(np.column_stack(gradients), totals, samples)

        # Merged in a fixed order, so that the number of threads does not change the rounding.
        blocks, parts = self._blocks, list[Sums]()
        with np.errstate(all="ignore"):
            for batch in spans(len(blocks), 32):
                parts = [Sums.merged(parts + resources.map(block_sums, blocks[batch]))]
        if not self._is_whitened:
            by_mix = np.split(parts[0].gradients, len(points), axis=1)
            pairs = zip(by_mix, features.whiteners, strict=True)
            whitened = [np.column_stack([g[:, :-1] @ whitener, g[:, -1]]) for g, whitener in pairs]
            parts[0].gradients = np.hstack(whitened)
        return parts[0]

    def _respond(self, block: Shard, scores: Array, request: Request) -> tuple[Array, Array, list]:
        """From scores, (n_mixes, n_rows, the iterates and then their sketches), to coefficients,
        (n_mixes, n_iterates, n_rows).
        """
        if not np.isfinite(scores.sum()):
            row = block.rows[np.isfinite(scores).all(axis=(0, 2)).argmin()]
            raise ValueError(f"Row {row} is on a far larger scale than the other training rows.")
        coef = np.zeros((len(scores), len(request.iterates), len(block)))
        scores = scores.transpose(2, 1, 0)
        sketched = scores[len(request.iterates) :]
        present = self._features.present(block.sample)
        kept: Any = slice(None)
        if request.left_out is not None:
            kept = np.flatnonzero(~np.isin(block.units, request.left_out))
        tasks, totals, samples = block.targets.take(kept).tasks(), [], []
        for k, iterate in enumerate(request.iterates):
            task = tasks[iterate.task]
            rows = kept if task.rows is None else np.arange(len(block))[kept][task.rows]
            response = request.loss.respond(
                task.target, task.weights, scores[k, rows], present[rows], iterate.smoothing
            )
            coef[:, k, rows] = response.coef.T
            totals.append([response.rounded, response.true, response.bound, response.total])
            importance = np.einsum("tvv->tv", response.curvature)
            if iterate.sketch is not None:
                projected, sketched = np.split(sketched, [len(iterate.sketch)])
                importance = importance * np.square(projected[:, rows]).sum(axis=0)
            candidates = block.rows[rows], response.curvature, importance.sum(axis=1)
            samples.append(CurvatureSample.of(*candidates, iterate.threshold, request.sample_size))
        return coef, np.array(totals), samples

    def hessian(self, resources: Resources, rows: Array, curvature: Array) -> Array:
        """Σ curvature_t ⊗ [φ_t; 1][φ_t; 1]' over those of these rows that are here."""
        device, dtype, held = resources.device, self._features.dtype, self._shard.rows
        positions = held.searchsorted(rows).clip(max=len(held) - 1)
        here = np.flatnonzero(held[positions] == rows)
        here = here[np.argsort(positions[here])]
        places = [slice(a, b) for a, b in zip([0, *self._ends[:-1]], self._ends, strict=True)]
        total = np.zeros((self._ends[-1],) * 2)
        whiteners = [] if self._is_whitened else self._whiteners(resources)

        def products(some: Array) -> list[tuple[slice, slice, Array]]:
            blocks, scaled, found = curvature[some], [], []
            roots = np.sqrt(np.maximum(np.einsum("tvv->vt", blocks), 1e-30))
            for v, part in enumerate(self._values(positions[some], resources)):
                part = part if self._is_whitened else part @ whiteners[v]
                shape = (len(some), part.shape[1] + 1)
                scaled.append(device.empty(shape, dtype, "The low-rank features"))
                scaled[v][:, :-1], scaled[v][:, -1] = part, 1.0
                scaled[v] *= device.put(roots[v, :, None], dtype)
                found.append((places[v], places[v], device.get(scaled[v].T @ scaled[v])))
                for u in range(v):
                    ties = device.put((blocks[:, u, v] / roots[u] / roots[v])[:, None], dtype)
                    cross = device.get(scaled[v].T @ (ties * scaled[u]))
                    found.append((places[v], places[u], cross))
            return found

        chunks = [here[part] for part in spans(len(here), self._height // 2)]
        for start in range(0, len(chunks), resources.n_threads):
            for found in resources.map(products, chunks[start : start + resources.n_threads]):
                for first, second, product in found:
                    total[first, second] += product
                    if first != second:
                        total[second, first] += product.T
        return total
