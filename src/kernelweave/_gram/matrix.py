"""One combined kernel matrix, as a solver sees it. `tiled_matrix.py` computes one on demand."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import ceil

import numpy as np

from kernelweave._arrays import Array, Index, spans
from kernelweave._runtime import compiled
from kernelweave._runtime.resources import Resources

_ENTRIES_PER_JOB = 1 << 19


class Matrix(ABC):
    """A symmetric kernel matrix K, wherever its entries are."""

    resources: Resources
    dtype: np.dtype

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def square(self, rows: Array | None = None) -> Array:
        """K[rows, rows]; all of K by default. The caller must not change it."""

    @abstractmethod
    def block(self, rows: Index, columns: Index) -> Array:
        """K[rows, columns]."""

    @abstractmethod
    def dot(self, coef: Array, rows: Array | None = None) -> Array:
        """K[rows] @ coef in float64, for a vector or a matrix. Zeros in coef cost nothing."""

    @abstractmethod
    def take(self, rows: Array) -> "Matrix":
        """The matrix of these rows alone."""

    def shrunk(self, rows: Array, error: float) -> "Matrix":
        """As `take`, for a solver that is done with the other rows and can bear this error."""
        return self.take(rows)

    @property
    def recomputes(self) -> bool:
        """Whether a row that `dot` needs a second time is computed a second time."""
        return False

    def limit_cache(self, n_bytes: float) -> None:
        """Leave room for other matrices: a cache of rows made from now on takes this at most."""
        return

    def diagonal(self, rows: Array) -> Array:
        """K[row, row] for each of these rows."""
        parts = [self.square(rows[part]).diagonal().copy() for part in spans(len(rows), 64)]
        return np.concatenate(parts)

    def _empty(self, height: int, width: int) -> Array:
        return self.resources.memory.empty((height, width), self.dtype, "A kernel matrix")


class StoredMatrix(Matrix):
    """A matrix that is held whole."""

    def __init__(self, array: Array, resources: Resources) -> None:
        self.array = array
        self.resources = resources
        self.dtype = array.dtype

    def __len__(self) -> int:
        return len(self.array)

    def square(self, rows: Array | None = None) -> Array:
        return self.array if rows is None else self.block(rows, rows)

    def block(self, rows: Index, columns: Index) -> Array:
        if isinstance(rows, slice):
            rows = np.r_[rows]
        if isinstance(columns, slice):
            columns = np.r_[columns]
        out = self._empty(len(rows), len(columns))
        return gather(out, self.array, rows, columns, self.resources)

    def dot(self, coef: Array, rows: Array | None = None) -> Array:
        if rows is not None:
            return self.dot(coef)[rows]
        if coef.ndim == 2:
            return np.column_stack(self.resources.map(self.dot, list(coef.T)))
        out = np.zeros(len(self))
        used = np.flatnonzero(coef)
        add_rows(out, self.array, used, coef[used], self.resources)
        return out

    def take(self, rows: Array) -> Matrix:
        size = len(rows) ** 2 * self.dtype.itemsize
        if not self.resources.memory.allows(2 * size * self.resources.n_sharing):
            return PartOf(self, rows)
        return StoredMatrix(self.square(rows), self.resources)

    def shrunk(self, rows: Array, error: float) -> Matrix:
        too_coarse = 1e-7 * self.array.diagonal().max() > error  # if copied to float32
        size = 8 * len(rows) ** 2 * self.resources.n_sharing
        if too_coarse or not self.resources.memory.allows(size):
            return self.take(rows)
        out = self.resources.memory.empty((len(rows), len(rows)), np.float32, "A kernel matrix")
        return StoredMatrix(gather(out, self.array, rows, rows, self.resources), self.resources)


class PartOf(Matrix):
    """Some rows of another matrix, whose cache serves both."""

    def __init__(self, whole: Matrix, rows: Array) -> None:
        self._whole = whole
        self._rows = rows
        self.resources = whole.resources
        self.dtype = whole.dtype

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def recomputes(self) -> bool:
        return self._whole.recomputes

    def limit_cache(self, n_bytes: float) -> None:
        self._whole.limit_cache(n_bytes)

    def square(self, rows: Array | None = None) -> Array:
        return self._whole.square(self._rows if rows is None else self._rows[rows])

    def block(self, rows: Index, columns: Index) -> Array:
        return self._whole.block(self._rows[rows], self._rows[columns])

    def dot(self, coef: Array, rows: Array | None = None) -> Array:
        padded = np.zeros((len(self._whole), *coef.shape[1:]))
        padded[self._rows] = coef
        if rows is None:
            return self._whole.dot(padded)[self._rows]
        return self._whole.dot(padded, self._rows[rows])

    def take(self, rows: Array) -> Matrix:
        return self._whole.take(self._rows[rows])

    def shrunk(self, rows: Array, error: float) -> Matrix:
        return self._whole.shrunk(self._rows[rows], error)


class SumOf(Matrix):
    """The sum of two matrices, of which one at least is not stored."""

    def __init__(self, first: Matrix, second: Matrix) -> None:
        self._first = first
        self._second = second
        self.resources = first.resources
        self.dtype = first.dtype

    @classmethod
    def of(cls, first: Matrix, second: Matrix) -> Matrix:
        """The sum, which is stored if both parts are and there is room."""
        size = len(first)
        are_stored = isinstance(first, StoredMatrix) and isinstance(second, StoredMatrix)
        if not are_stored or not first.resources.memory.allows(2 * size**2 * first.dtype.itemsize):
            return cls(first, second)
        total = np.add(first.square(), second.square(), out=first._empty(size, size))
        return StoredMatrix(total, first.resources)

    def __len__(self) -> int:
        return len(self._first)

    @property
    def recomputes(self) -> bool:
        return self._first.recomputes or self._second.recomputes

    def limit_cache(self, n_bytes: float) -> None:
        for part in (self._first, self._second):
            part.limit_cache(n_bytes / 2)

    def square(self, rows: Array | None = None) -> Array:
        return np.add(self._first.square(rows), self._second.square(rows), dtype=self.dtype)

    def block(self, rows: Index, columns: Index) -> Array:
        first = self._first.block(rows, columns)
        second = self._second.block(rows, columns)
        return np.add(first, second, dtype=self.dtype)

    def dot(self, coef: Array, rows: Array | None = None) -> Array:
        return self._first.dot(coef, rows) + self._second.dot(coef, rows)

    def take(self, rows: Array) -> Matrix:
        return self.of(self._first.take(rows), self._second.take(rows))


def gather(out: Array, array: Array, rows: Array, columns: Array, resources: Resources) -> Array:
    """Fill out with array[rows][:, columns]."""

    def fill(part: slice) -> None:
        compiled.tiles.gather(out[part], array, rows[part], columns)

    resources.map(fill, spans(len(rows), _ENTRIES_PER_JOB // array.shape[1]))
    return out


def add_rows(out: Array, array: Array, rows: Array, factors: Array, resources: Resources) -> None:
    """out += factors @ array[rows]."""

    def add(part: slice) -> None:
        compiled.tiles.add_rows(out[part], array, rows, factors, part.start)

    threads = resources.n_threads if len(rows) * len(out) > _ENTRIES_PER_JOB else 1
    resources.map(add, spans(len(out), ceil(len(out) / threads)))


def fill_symmetric(
    out: Array,
    tile: Callable[[slice, slice], Array],
    places: list[tuple[slice, slice]],
    resources: Resources,
    threads: bool = True,
) -> Array:
    """Fill out with tile(rows, columns) at each of these places, and with its mirror image."""

    def fill(place: tuple[slice, slice]) -> None:
        rows, columns = place
        compiled.tiles.place_symmetric(out, tile(rows, columns), rows.start, columns.start)

    resources.map(fill, places, threads=threads)
    return out
