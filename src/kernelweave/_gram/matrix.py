"""One combined kernel matrix, as a solver sees it: stored whole, or computed on demand."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from kernelweave._arrays import Array, Index, spans
from kernelweave._gram import tiling
from kernelweave._kernels.device_tiles import DeviceRows, runs_on
from kernelweave._kernels.kernel_set import KernelSet, Rows
from kernelweave._runtime import compiled
from kernelweave._runtime.resources import Resources

_ENTRIES_PER_JOB = 1 << 19
_CACHE_SHARE = 0.6  # of the free memory
_MOST_STORED_ROWS = 1500  # a subset this small costs less whole than row by row
# Costs are counted in columns of a dense product. Below the least cost to keep, computing a value
# again takes no longer than finding fresh memory for it and reading it back.
# The cost is higher where the cache would take gigabytes, and higher still for scattered values.
_EXP_COST, _LEAST_COST_TO_KEEP, _LEAST_COST_TO_GATHER = 40, (84, 150), 400
_LONG_ROWS = 20_000
_COPIED_ROWS = 2000


class Matrix(ABC):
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

    def block(self, rows: Index, columns: Index) -> Array:
        rows, columns = (
            np.r_[part] if isinstance(part, slice) else part for part in (rows, columns)
        )
        out = self._empty(len(rows), len(columns))
        return gather(out, self.array, rows, columns, self.resources)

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
        too_coarse = 1e-7 * self.array.diagonal().max() > error  # if copied to float32
        size = 8 * len(rows) ** 2 * self.resources.n_sharing
        if too_coarse or not self.resources.memory.allows(size):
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
        self._first, self._second = first, second
        self.resources, self.dtype = first.resources, first.dtype

    @classmethod
    def of(cls, first: Matrix, second: Matrix) -> Matrix:
        size, stored = len(first), all(isinstance(part, StoredMatrix) for part in (first, second))
        if not (stored and first.resources.memory.allows(2 * size**2 * first.dtype.itemsize)):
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
        blocks = self._first.block(rows, columns), self._second.block(rows, columns)
        return np.add(*blocks, dtype=self.dtype)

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


class RowCache:
    """Whole rows of a matrix in a fixed store; the least recently used are evicted."""

    def __init__(self, store: Array, n_rows: int) -> None:
        self.store, self.slots = store, np.full(n_rows, -1)
        self.evictions = 0
        self._rows = np.full(len(store), -1)
        self._used_at = np.zeros(len(store), int)
        self._clock = self._filled = 0

    def touch(self, slots: Array) -> None:
        self._clock += 1
        self._used_at[slots] = self._clock

    def admit(self, rows: Array) -> Array:
        """Slots for these rows, which the caller must fill."""
        if self._filled + len(rows) <= len(self.store):
            slots = np.arange(self._filled, self._filled + len(rows))
        else:
            slots = np.sort(np.argpartition(self._used_at, len(rows) - 1)[: len(rows)])
            leaving = self._rows[slots]
            self.slots[leaving[leaving >= 0]] = -1
            self.evictions += len(rows)
        self._filled += len(rows)
        self._rows[slots], self.slots[rows] = rows, slots
        self.touch(slots)
        return slots


class TiledMatrix(Matrix):
    def __init__(
        self, kernels: KernelSet, rows: Rows, weights: Array, resources: Resources
    ) -> None:
        self._kernels, self._weights = kernels, weights
        self._rows = kernels.hold(rows, resources.device)
        self.resources, self.dtype = resources, rows.dtype
        self._edge = tiling.kernel_edge(kernels, resources)
        self._cache: RowCache | None = None
        self._cache_limit = np.inf
        self._lock = threading.Lock()  # tasks on the same rows share the cache

    def __len__(self) -> int:
        return len(self._rows)

    def with_room_for_copies(self) -> Self:
        """Set aside what the solver's working sets copy of the scaled rows, if there is room."""
        size = int(self._rows.nbytes * min(_COPIED_ROWS / len(self), 1))
        if self.resources.memory.allows(2 * size):
            self._room = self.resources.memory.reserve(size, "The scaled views")
        return self

    @cached_property
    def _cost(self) -> float:
        kernels, cost = self._kernels, 0.0
        bases = kernels.bases_of(self._weights != 0)
        for group in kernels.groups:
            # A device computes a row again sooner than the host could read it back.
            count = np.count_nonzero(bases[group.positions])
            if count and not runs_on(kernels, group, self.resources.device):
                cost += tiling.measure_cost(kernels, group) + _EXP_COST * count
        return cost

    @property
    def _keeps_rows(self) -> bool:
        return self._cost > _LEAST_COST_TO_KEEP[len(self) > _LONG_ROWS]

    @property
    def recomputes(self) -> bool:
        return not self._keeps_rows or (self._cache is not None and self._cache.evictions > 0)

    def limit_cache(self, n_bytes: float) -> None:
        self._cache_limit = n_bytes

    def release(self) -> None:
        with self._lock:
            self._cache = None

    def square(self, rows: Array | None = None) -> Array:
        if rows is None:
            return self._computed_square(self._rows)
        with self._lock:
            # Piecing the square together from cached rows takes two more of its size.
            cache, size = self._cache, 3 * len(rows) ** 2 * self.dtype.itemsize
            pays = self._cost > _LEAST_COST_TO_GATHER and self.resources.memory.allows(size)
            if cache is None or not (pays and (known := cache.slots[rows] >= 0).any()):
                return self._computed_square(self._rows[rows])
            order, count = np.argsort(~known, kind="stable"), np.count_nonzero(known)
            rows, blocks = rows[order], self._empty(len(rows), len(rows))  # cached rows first
            gather(blocks[:count], cache.store, cache.slots[rows[:count]], rows, self.resources)
        if count == len(rows):
            return blocks
        blocks[count:, :count] = blocks[:count, count:].T
        blocks[count:, count:] = self._computed_square(self._rows[rows[count:]])
        places = np.argsort(order)
        return gather(self._empty(len(rows), len(rows)), blocks, places, places, self.resources)

    def _tile(self, left: Rows, right: Rows) -> Array:
        return tiling.combined_tile(self._kernels, left, right, self._weights, self.resources)

    def _computed_square(self, rows: Rows) -> Array:
        edge = min(self._edge, max(len(rows) // 4 + 1, 128))  # small enough to skip the lower half
        blocks = {part.start: rows[part] for part in spans(len(rows), edge)}

        def tile(above: slice, beside: slice) -> Array:
            return self._tile(blocks[above.start], blocks[beside.start])

        out = self._empty(len(rows), len(rows))
        return fill_symmetric(out, tile, tiling.upper_tiles(len(rows), edge), self.resources)

    def block(self, rows: Index, columns: Index) -> Array:
        if rows is columns and not isinstance(rows, slice):
            return self.square(rows)
        left, right = self._rows[rows], self._rows[columns]
        out = self._empty(len(left), len(right))
        return tiling.combined_block(self._kernels, left, right, self._weights, out, self.resources)

    def dot(self, coef: Array, rows: Array | None = None) -> Array:
        used = np.flatnonzero(coef.reshape(len(coef), -1).any(axis=1))
        if coef.ndim == 2 or rows is not None or not self._keeps_rows:
            return self._uncached_dot(self._rows if rows is None else self._rows[rows], used, coef)
        out = np.zeros(len(self))
        with self._lock:
            cache = self._cache = self._cache or self._new_cache()
            slots = cache.slots[used]
            known, missing = slots >= 0, used[slots < 0]
            cache.touch(slots[known])
            add_rows(out, cache.store, slots[known], coef[used[known]], self.resources)
            if len(missing) > len(cache.store) // 2:  # caching these would evict everything else
                cache.evictions += len(missing)
                return out + self._uncached_dot(self._rows, missing, coef)
            for part in spans(len(missing), 4 * self._edge):
                slots = cache.admit(missing[part])
                self._compute_rows(self._rows[missing[part]], cache.store, slots)
                add_rows(out, cache.store, slots, coef[missing[part]], self.resources)
        return out

    def _uncached_dot(self, left: Rows, used: Array, coef: Array) -> Array:
        kernels, weights = self._kernels, self._weights
        out = np.zeros((len(left), *coef.shape[1:]))
        for part in spans(len(used), 8 * self._edge // self.resources.n_sharing):
            right, factors = self._rows[used[part]], coef[used[part]]
            out += tiling.combined_dot(kernels, left, right, weights, factors, self.resources)
        return out

    def _new_cache(self) -> RowCache:
        memory, row_size = self.resources.memory, len(self) * self.dtype.itemsize
        room = min(memory.free * _CACHE_SHARE, self._cache_limit)
        capacity = int(min(max(room / self.resources.n_sharing, 0) // row_size, len(self)))
        return RowCache(self._empty(capacity, len(self)), len(self))

    def _compute_rows(self, left: Rows, store: Array, slots: Array) -> None:
        blocks = [(slots[rows], left[rows]) for rows in spans(len(left), self._edge // 4)]

        def fill(part: tuple[slice, Rows]) -> None:
            for block_slots, block in blocks:
                store[block_slots, part[0]] = self._tile(block, part[1])

        self.resources.map(fill, self._columns)

    @cached_property
    def _columns(self) -> list[tuple[slice, Rows]]:
        """The rows in blocks, which keep what is laid out for their products."""
        return [(part, self._rows[part]) for part in spans(len(self), 4 * self._edge)]

    def take(self, rows: Array) -> Matrix:
        if len(rows) > 0.8 * len(self):
            return PartOf(self, rows)
        memory, square_size = self.resources.memory, len(rows) ** 2 * self.dtype.itemsize
        if len(rows) <= _MOST_STORED_ROWS and memory.allows(4 * square_size):
            return StoredMatrix(self.square(rows), self.resources)
        if isinstance(self._rows, DeviceRows):
            memory = self._rows.device.memory
        size = self._rows.nbytes * len(rows) // len(self)
        if not memory.allows(2 * size):
            self.release()
        if not memory.allows(2 * size):
            return PartOf(self, rows)
        taken = memory.held(size, "A task's rows", lambda: self._rows[rows])
        return TiledMatrix(self._kernels, taken, self._weights, self.resources)

    def shrunk(self, rows: Array, error: float) -> Matrix:
        if len(rows) > _MOST_STORED_ROWS:
            self.release()  # shorter rows will make better use of the room
        # The solver will need most of these rows, many times over.
        size = len(rows) ** 2 * self.dtype.itemsize
        fits = self.resources.memory.allows(size * self.resources.n_sharing / _CACHE_SHARE)
        if fits and len(rows) <= 4 * _MOST_STORED_ROWS:
            return StoredMatrix(self.square(rows), self.resources)
        return self.take(rows)
