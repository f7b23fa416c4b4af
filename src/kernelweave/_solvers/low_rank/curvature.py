"""The sample of rows behind a Hessian: a priority sample (Duffield, Lund and Thorup)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kernelweave._arrays import Array


@dataclass
class CurvatureSample:
    """At most `size` rows of most curvature: those whose priorities are above `threshold`.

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
        rows = np.concatenate([part.rows for part in parts])
        curvature = np.concatenate([part.curvature for part in parts])
        priorities = np.concatenate([part.priorities for part in parts])
        threshold = max(part.threshold for part in parts)
        size = parts[0].size
        if len(rows) > size:
            threshold = max(threshold, np.partition(priorities, -size - 1)[-size - 1])
        kept = np.flatnonzero(priorities > threshold)
        return cls(rows[kept], curvature[kept], priorities[kept], threshold, size)

    @property
    def weighted(self) -> Array:
        """Each row's curvature over its chance of being in the sample."""
        importance = self.priorities * _uniform(self.rows)
        return self.curvature * np.maximum(self.threshold / importance, 1)[:, None, None]


def _uniform(rows: Array) -> Array:
    """A number from 0 to 1 for each row: multiples of the golden ratio, which need no state."""
    return ((rows + 1) * 0.6180339887498949) % 1 + 1e-12
