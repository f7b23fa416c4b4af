"""A symmetric matrix for a solver that only multiplies by it, many times over."""

from collections.abc import Callable
from math import ceil

import numpy as np

from kernelweave._arrays import Array, Index, spans
from kernelweave._gram.tiling import tile_size, upper_tiles
from kernelweave._runtime import compiled, sizes
from kernelweave._runtime.resources import Resources

Block = Callable[[Index, Index], Array]  # the entries at some rows and columns

_STORED_SHARE = 0.7  # of the free memory
_JOBS = 16  # a fixed number, so that the number of threads does not change the rounding


class Triangle:
    """The tiles on and above the diagonal.

    They are computed again for each product, but for those that `store` has found room for.
    """

    def __init__(self, block: Block, size: int, resources: Resources) -> None:
        self._block = block
        self._resources = resources
        self._places = upper_tiles(size, sizes.tile_edge(resources))
        self._stored: list[Array] = []
        self._dtype = np.dtype(np.float64)

    def store(self, dtype: np.dtype) -> None:
        """Keep as many tiles as fit, and from now on multiply in this precision."""
        memory = self._resources.memory
        self._dtype = dtype
        ends = np.cumsum([tile_size(place) for place in self._places])
        ends = np.append(0, ends[ends * dtype.itemsize <= memory.free * _STORED_SHARE])
        store = memory.empty((int(ends[-1]),), dtype, "A kernel matrix")

        def fill(k: int) -> Array:
            rows, columns = self._places[k]
            tile = self._block(rows, columns)
            kept = store[ends[k] : ends[k + 1]].reshape(tile.shape)
            kept[:] = tile
            return kept

        self._stored = self._resources.map(fill, range(len(ends) - 1))

    def _tile(self, k: int) -> Array:
        if k < len(self._stored):
            return self._stored[k]
        rows, columns = self._places[k]
        return self._block(rows, columns).astype(self._dtype, copy=False)

    def dot(self, coef: Array) -> Array:
        """The product with a matrix of coefficients, in float64."""
        resources = self._resources
        by_column = coef.T.astype(self._dtype, order="C")

        def product(job: slice) -> Array:
            out = np.zeros(by_column.shape)
            for k in range(job.start, job.stop):
                resources.check()
                rows, columns = self._places[k]
                tile = self._tile(k)
                compiled.tiles.add_symmetric_product(
                    out, tile, by_column, rows.start, columns.start
                )
            return out

        jobs = spans(len(self._places), ceil(len(self._places) / _JOBS))
        total = np.zeros(by_column.shape)
        for batch in spans(len(jobs), 2 * resources.n_threads):
            for part in resources.map(product, jobs[batch]):
                total += part
        return total.T
