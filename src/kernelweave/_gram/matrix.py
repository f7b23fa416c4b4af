"""One combined kernel matrix, as a solver sees it: stored whole, or computed on demand."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._runtime import compiled
from kernelweave._runtime.resources import Resources

_ENTRIES_PER_JOB = 1 << 19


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

    def shrunk(self, rows: Array, error: float) -> "Matrix":
        """As `take`, for a solver that is done with the other rows and can bear this error."""
        return self.take(rows)

    @property
    def recomputes(self) -> bool:
        """Whether a row that `dot` needs a second time is computed a second time."""
        return False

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
        return gather(
            self._empty(len(rows), len(columns)), self.array, rows, columns, self.resources
        )

    def dot(self, coef: Array, rows: Array | None = None) -> Array:
        if rows is not None:
            return self.dot(coef)[rows]
        if coef.ndim == 2:
            return np.column_stack(self.resources.map(self.dot, list(coef.T)))
        out, used = np.zeros(len(self)), np.flatnonzero(coef)
        add_rows(out, self.array, used, coef[used], self.resources)
        return out

    def take(self, rows: Array) -> Matrix:
        size = len(rows) ** 2 * self.dtype.itemsize
        if not self.resources.memory.allows(2 * size * self.resources.n_sharing):
            return PartOf(self, rows)
        return StoredMatrix(self.square(rows), self.resources)

    def shrunk(self, rows: Array, error: float) -> Matrix:
        precise = 1e-7 * self.array.diagonal().max() > error
        if precise or not self.resources.memory.allows(
            8 * len(rows) ** 2 * self.resources.n_sharing
        ):
            return self.take(rows)
        out = self.resources.memory.empty((len(rows), len(rows)), np.float32, "A kernel matrix")
        return StoredMatrix(gather(out, self.array, rows, rows, self.resources), self.resources)


class PartOf(Matrix):
    """Some rows of another matrix, whose cache serves both."""

    def __init__(self, whole: Matrix, rows: Array) -> None:
        self._whole, self._rows = whole, rows
        self.resources, self.dtype = whole.resources, whole.dtype

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def recomputes(self) -> bool:
        return self._whole.recomputes

    def square(self, rows: Array | None = None) -> Array:
        return self._whole.square(self._rows if rows is None else self._rows[rows])

    def block(self, rows: Array, columns: Array) -> Array:
        return self._whole.block(self._rows[rows], self._rows[columns])

    def dot(self, coef: Array, rows: Array | None = None) -> Array:
        padded = np.zeros((len(self._whole), *coef.shape[1:]))
        padded[self._rows] = coef
        return (
            self._whole.dot(padded)[self._rows]
            if rows is None
            else self._whole.dot(padded, self._rows[rows])
        )

    def take(self, rows: Array) -> Matrix:
        return self._whole.take(self._rows[rows])

    def shrunk(self, rows: Array, error: float) -> Matrix:
        return self._whole.shrunk(self._rows[rows], error)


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
    resources.map(add, spans(len(out), -(-len(out) // threads)))


def fill_symmetric(
    out: Array,
    tile: Callable[[slice, slice], Array],
    places: list[tuple[slice, slice]],
    resources: Resources,
) -> Array:
    def fill(place: tuple[slice, slice]) -> None:
        compiled.tiles.place_symmetric(out, tile(*place), place[0].start, place[1].start)

    resources.map(fill, places)
    return out
