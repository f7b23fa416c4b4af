"""How far new rows lie from those that a model learned from, as its own kernel sees them."""

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import representative_rows
from kernelweave._kernels.tiles import Rows
from kernelweave._model.geometry import Geometry
from kernelweave._outcomes.error_scale import Departure
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources

_PROBES = 256
_LEVELS = (0.75, 0.99)  # the quantiles of the centres' distances that are usual, and at the edge
_NOISE = 0.1  # squared distances well below this leave a row's error as it is
_SAME_ROW = 1e-7


class Remoteness:
    """A row's squared distance to the nearest centre, beside those of the centres to each other.

    Distances are in units of the mean between two centres. With `groups`, one for each centre,
    the centres' own are to other groups, as the held-out errors are those of new groups.
    """

    def __init__(self, geometry: Geometry, groups: Array | None, resources: Resources) -> None:
        self._geometry = geometry
        self._diagonal = geometry.diagonal(geometry.centres)
        sample = geometry.basis.centres
        probes = representative_rows(sample, _PROBES, 0)
        means = []
        nearest = []
        for part in spans(len(probes), sizes.block_rows(resources, len(sample))):
            squares = self._squared_distances(geometry.centres[probes[part]], resources)
            means.append(squares.mean(axis=1))
            squares[squares <= _SAME_ROW * means[-1][:, None]] = np.inf
            if groups is not None:
                squares[groups[probes[part], None] == groups] = np.inf
            nearest.append(squares.min(axis=1))
        self._unit = np.concatenate(means).mean()
        self._own = np.concatenate(nearest)
        self._usual, self._edge = np.quantile(self._own, _LEVELS, method="higher")

    def __call__(self, sample: Sample, resources: Resources) -> Departure:
        if not (self._unit > 0 and self._edge < np.inf):  # the centres are all alike
            return Departure()
        blocks = self._geometry.blocks(sample, resources)
        by_block = [self._squared_distances(rows, resources).min(axis=1) for rows in blocks]
        nearest = np.concatenate(by_block)[:, None]
        return Departure(
            stretch=self._error(nearest) / self._error(np.minimum(self._own, self._edge)).mean(),
            remoteness=np.maximum(nearest - self._edge, 0) / self._unit,
        )

    def _error(self, nearest: Array) -> Array:
        """As in a Gaussian process, its square is the noise plus a multiple of the distance.

        No row counts as nearer than is usual, since landmarks lie farther apart than rows do.
        """
        return np.sqrt(_NOISE * self._unit + np.maximum(nearest, self._usual))

    def _squared_distances(self, rows: Rows, resources: Resources) -> Array:
        geometry = self._geometry
        squares = geometry.between(rows, geometry.centres, resources)
        squares *= -2
        squares += self._diagonal
        squares += geometry.diagonal(rows)[:, None]
        return squares
