"""One combined kernel matrix, as a solver sees it: stored whole, or computed on demand."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from kernelweave import _compiled
from kernelweave._arrays import Array, spans
from kernelweave._gram.tiling import combined_block, combined_dot, tile_edge, upper_tiles
from kernelweave._kernels.kernel_set import KernelSet, Rows
from kernelweave._resources import Resources


class Matrix(ABC):
    resources: Resources
    dtype: np.dtype

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def square(self, rows: Array | None = None) -> Array:
        """K[rows, rows]; all of K by default. The caller must not change it."""

    @abstractmethod
    def block(self, rows: Array, columns: Array) -> Array:
        """K[rows, columns]."""

    @abstractmethod
    def dot(self, coef: Array, rows: Array | None = None) -> Array:
        """K[rows] @ coef in float64, for a vector or a matrix. Zeros in coef cost nothing."""

    @abstractmethod
    def take(self, rows: Array) -> "Matrix":
        """The matrix of these rows alone."""

    def diagonal(self, rows: Array) -> Array:
        parts = [self.square(rows[part]).diagonal().copy() for part in spans(len(rows), 64)]
        return np.concatenate(parts)

    def _empty(self, height: int, width: int) -> Array:
        return self.resources.memory.empty((height, width), self.dtype, "A kernel matrix")


class StoredMatrix(Matrix):
    def __init__(self, array: Array, resources: Resources) -> None:
        self.array, self.resources, self.dtype = array, resources, array.dtype

    def __len__(self) -> int:
        return len(self.array)

    def square(self, rows: Array | None = None) -> Array:
        return self.array if rows is None else self.block(rows, rows)

    def block(self, rows: Array, columns: Array) -> Array:
        out = self._empty(len(rows), len(columns))

        def fill(part: slice) -> None:
            _compiled.tiles.gather(out[part], self.array, rows[part], columns)

        self.resources.map(fill, spans(len(rows), (1 << 20) // len(self)))
        return out

    def dot(self, coef: Array, rows: Array | None = None) -> Array:
        if rows is not None:
            return self.dot(coef)[rows]
        if coef.ndim == 2:
            return np.column_stack(self.resources.map(self.dot, list(coef.T)))
        used = np.flatnonzero(coef)

        def add(part: slice) -> Array:
            out = np.zeros(len(self))
            _compiled.tiles.add_rows(out, self.array, used[part], coef[used[part]])
            return out

        parts = spans(len(used), max((1 << 21) // len(self), len(used) // 8))
        return sum(self.resources.map(add, parts), np.zeros(len(self)))

    def take(self, rows: Array) -> Matrix:
        return StoredMatrix(self.square(rows), self.resources)


class TiledMatrix(Matrix):
    def __init__(
        self, kernels: KernelSet, rows: Rows, weights: Array, resources: Resources
    ) -> None:
        self._kernels, self._rows, self._weights = kernels, rows, weights
        self.resources, self.dtype = resources, rows.terms.dtype

    def __len__(self) -> int:
        return len(self._rows)

    def square(self, rows: Array | None = None) -> Array:
        chosen = self._rows if rows is None else self._rows[rows]
        edge = tile_edge(self.resources, 4 + len(self._kernels.products))

        def tile(above: slice, beside: slice) -> Array:
            return self._kernels.combined(chosen[above], chosen[beside], self._weights)

        out = self._empty(len(chosen), len(chosen))
        return fill_symmetric(out, tile, upper_tiles(len(chosen), edge), self.resources)

    def block(self, rows: Array, columns: Array) -> Array:
        out, left, right = (
            self._empty(len(rows), len(columns)),
            self._rows[rows],
            self._rows[columns],
        )
        return combined_block(self._kernels, left, right, self._weights, out, self.resources)

    def dot(self, coef: Array, rows: Array | None = None) -> Array:
        used = np.flatnonzero(coef.reshape(len(coef), -1).any(axis=1))
        left, right = self._rows if rows is None else self._rows[rows], self._rows[used]
        return combined_dot(self._kernels, left, right, self._weights, coef[used], self.resources)

    def take(self, rows: Array) -> Matrix:
        return TiledMatrix(self._kernels, self._rows[rows], self._weights, self.resources)


def fill_symmetric(
    out: Array,
    tile: Callable[[slice, slice], Array],
    places: list[tuple[slice, slice]],
    resources: Resources,
) -> Array:
    def fill(place: tuple[slice, slice]) -> None:
        _compiled.tiles.place_symmetric(out, tile(*place), place[0].start, place[1].start)

    resources.map(fill, places)
    return out
