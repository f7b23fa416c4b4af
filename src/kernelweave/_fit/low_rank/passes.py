"""What one pass over the rows is asked, and what it answers. All of it is small."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._solvers.couplings import Coupling
from kernelweave._solvers.losses import Loss


@dataclass
class Probe:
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
class Query:
    """`left_out` holds units (see `Shard`) that do not count."""

    loss: Loss | Coupling
    probes: list[Probe]
    sample_size: int
    left_out: Array | None = None


@dataclass
class Bends:
    """The rows that bend the objective most, as a priority sample (Duffield, Lund and Thorup).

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
    """For each probe: `pulls`, minus the loss's gradient; `values`, the four sums of a
    `Response`; and its sample of curvature.
    """

    pulls: Array
    values: Array
    bends: list[Bends]

    def __add__(self, other: Self) -> Self:
        return self.merged([self, other])

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        by_probe = zip(*(part.bends for part in parts), strict=True)
        return cls(
            np.sum([part.pulls for part in parts], axis=0),
            np.sum([part.values for part in parts], axis=0),
            [Bends.merged(list(bends)) for bends in by_probe],
        )
