"""What the low-rank solvers ask of rows and of features, and the base of those solvers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from kernelweave._arrays import Array, Index
from kernelweave._data.sample import Sample
from kernelweave._runtime.devices import DeviceArray
from kernelweave._runtime.resources import Resources
from kernelweave._runtime.shards import Shards
from kernelweave._solvers.base import Solution, Task
from kernelweave._solvers.losses import BaseLoss


class TrainingRows(Protocol):
    """Some training rows, as a `Shard` holds them. `rows` are positions in the caller's data."""

    sample: Sample
    rows: Array

    def __len__(self) -> int: ...

    @property
    def weights(self) -> Array: ...

    @property
    def units(self) -> Array: ...

    def take(self, rows: Index) -> Self: ...

    def tasks(self, rows: Index = ...) -> list[Task]: ...


class FeatureMap(Protocol):
    """A map from rows to their features, as `_model/features.py` makes and describes it."""

    mixes: Array
    whiteners: list[Array]

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def n_landmarks(self) -> int: ...

    @property
    def centred(self) -> bool: ...

    def in_float64(self) -> Self: ...

    def prepare(self, resources: Resources) -> None: ...

    def fill(
        self, out: DeviceArray, sample: Sample, dtype: np.dtype, resources: Resources
    ) -> None: ...

    def present(self, sample: Sample) -> Array: ...

    def transform(self, sample: Sample, resources: Resources) -> list[Array]: ...


def point_ends(features: FeatureMap) -> Array:
    """Where each mix's part of a point ends. A part is its features' weights and its intercept."""
    return np.cumsum([whitener.shape[1] + 1 for whitener in features.whiteners])


@dataclass(eq=False)
class LowRankSolver(ABC):
    """A solver of some tasks of one model, on one set of features and at one strength.

    `shards` hold all the rows. `pool` is a sample of them in this process, and `tasks` are
    positions among the model's tasks.
    """

    shards: Shards[TrainingRows]
    pool: TrainingRows
    features: FeatureMap
    tasks: list[int]
    loss: BaseLoss
    tol: float
    max_iter: int | None
    resources: Resources

    @abstractmethod
    def fit(self, left_out: Array | None = None) -> Solution:
        """Solve for the coefficients of the landmarks, under the features' own `mixes`.

        With `left_out`, the rows of those units do not count. Such a fit only gives held-out
        scores, so it may be rougher.
        """
