"""The ridge regressions of one set of rows, under any mix of the kernels."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._data.by_row import group_codes
from kernelweave._gram.gram import Gram
from kernelweave._outcomes.outcome import Targets
from kernelweave._runtime import sizes
from kernelweave._solvers.ridge_path import RidgeFits, RidgePath

_MOST_TARGETS_AT_ONCE = 1024
_KEPT_SHARE = 0.05  # of the free memory, which one kept factorisation may take


class Paths:
    """Some `rows` of a Gram and of its targets, with these `weights`, and the `ridges` to try."""

    def __init__(
        self, gram: Gram, targets: Targets, rows: Array, weights: Array, ridges: Array
    ) -> None:
        self.rows = rows
        self._all_kernels = gram
        self._gram = gram if len(rows) == len(gram) else gram.take(rows)
        self._targets = targets
        self._weights = weights
        self._ridges = ridges
        self._groups = group_codes(None if targets.groups is None else targets.groups[rows])
        self._means = targets.outcome.neutral_scores(targets)
        self._kept: dict[bytes, RidgePath] = {}
        gram.resources.memory.on_shortage(self.release)

    def take(self, positions: Array) -> Self:
        rows = self.rows[positions]
        weights = self._weights[positions]
        return type(self)(self._all_kernels, self._targets, rows, weights, self._ridges)

    def release(self) -> None:
        """Give back the memory of the factorisations."""
        self._kept = {}

    def costs(self, mix: Array) -> Array:
        """How badly this mix explains each target, in nats."""
        path = self._path(mix)
        blocks = self._blocks(np.arange(len(self._means)))
        return np.concatenate([path.costs(self._centred(part), self._ridges) for part in blocks])

    def fits(self, mix: Array, columns: Array) -> Iterator[tuple[Array, RidgeFits]]:
        """These targets' fits under this mix, for some columns at a time."""
        path = self._path(mix)
        for part in self._blocks(columns):
            fits = path.fit(self._centred(part), self._ridges)
            fits.intercepts += self._means[part]
            yield part, fits

    def _path(self, mix: Array) -> RidgePath:
        path = self._kept.get(mix.tobytes())
        if path is None:
            resources = self._gram.resources
            path = RidgePath(self._gram.matrix(mix), self._weights, self._groups, resources)
            if resources.memory.allows(path.vectors.nbytes / _KEPT_SHARE):
                self._kept[mix.tobytes()] = path
        return path

    def _blocks(self, columns: Array) -> list[Array]:
        width = sizes.block_rows(self._gram.resources, len(self.rows), _MOST_TARGETS_AT_ONCE)
        return [columns[part] for part in spans(len(columns), width)]

    def _centred(self, columns: Array) -> Array:
        return self._targets.values[np.ix_(self.rows, columns)] - self._means[columns]
