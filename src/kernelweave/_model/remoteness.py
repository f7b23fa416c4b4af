"""How far new rows lie from those that a model learned from, as its own kernel sees them."""

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import representative_rows
from kernelweave._kernels.tiles import Rows
from kernelweave._model.geometry import Geometry
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources

_PROBES = 256
_USUAL_SHARE = 0.9  # of the centres, whose nearest neighbours are no farther than is usual
_SAME_ROW = 1e-7  # of the mean squared distance


class Remoteness:
    """A row's squared distance to the nearest centre, beyond what is usual among the centres.

    It is 0 for most rows like the training rows, and about 1 for a row that is as far from them
    all as two of them are from each other. With `groups`, one for each centre, the usual distance
    is that to another group, as the held-out errors are those of new groups.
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
        self._usual = np.quantile(np.concatenate(nearest), _USUAL_SHARE, method="higher")

    def __call__(self, sample: Sample, resources: Resources) -> Array:
        if not self._unit > 0:
            return np.zeros(len(sample))
        blocks = self._geometry.blocks(sample, resources)
        nearest = [self._squared_distances(rows, resources).min(axis=1) for rows in blocks]
        return np.maximum(np.concatenate(nearest) - self._usual, 0) / self._unit

    def _squared_distances(self, rows: Rows, resources: Resources) -> Array:
        geometry = self._geometry
        squares = geometry.between(rows, geometry.centres, resources)
        squares *= -2
        squares += self._diagonal
        squares += geometry.diagonal(rows)[:, None]
        return squares
