"""A combined kernel matrix that is computed on demand, with a cache of the rows that repay one."""

import threading
from functools import cached_property
from typing import Self

import numpy as np

from kernelweave._arrays import Array, Index, spans
from kernelweave._gram import tiling
from kernelweave._gram.matrix import Matrix, PartOf, StoredMatrix, add_rows, fill_symmetric, gather
from kernelweave._gram.row_cache import RowCache
from kernelweave._kernels.device_tiles import DeviceRows, runs_on
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.tiles import Rows
from kernelweave._runtime.resources import Resources

_CACHE_SHARE = 0.6  # of the free memory
_MOST_STORED_ROWS = 1500  # a subset this small costs less whole than row by row
_COPIED_ROWS = 2000  # by the solver's working sets

# Costs are counted in columns of a dense product. Below the least cost to keep, computing a value
# again takes no longer than finding fresh memory for it and reading it back. That cost is higher
# for long rows, whose cache would take gigabytes, and higher still for scattered values.
_FORMULA_COST = 40
_LEAST_COST_TO_KEEP = 84
_LEAST_COST_TO_KEEP_LONG_ROWS = 150
_LEAST_COST_TO_GATHER = 400
_LONG_ROWS = 20_000


class TiledMatrix(Matrix):
    """Σ weights[k] K_k between some rows, of which only their operands are held."""

    def __init__(
        self, kernels: KernelSet, rows: Rows, weights: Array, resources: Resources
    ) -> None:
        self.resources = resources
        self.dtype = rows.dtype
        self._kernels = kernels
        self._weights = weights
        self._rows = kernels.hold(rows, resources.device)
        self._edge = tiling.kernel_edge(kernels, resources)
        self._cache: RowCache | None = None
        self._cache_limit = np.inf
        self._start: tuple[Array, Array] | None = None  # coefficients, and their product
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
        """The host's time for one entry."""
        kernels = self._kernels
        bases = kernels.bases_of(self._weights != 0)
        cost = 0.0
        for group in kernels.groups:
            count = np.count_nonzero(bases[group.positions])
            # A device computes a row again sooner than the host could read it back.
            if count and not runs_on(kernels, group, self.resources.device):
                representation = kernels.representations[group.representation]
                cost += representation.cost(group.measure) + _FORMULA_COST * count
        return cost

    @property
    def _keeps_rows(self) -> bool:
        if len(self) > _LONG_ROWS:
            return self._cost > _LEAST_COST_TO_KEEP_LONG_ROWS
        return self._cost > _LEAST_COST_TO_KEEP

    @property
    def recomputes(self) -> bool:
        if not self._keeps_rows or self._start is not None:
            return True
        return self._cache is not None and self._cache.evictions > 0

    def limit_cache(self, n_bytes: float) -> None:
        self._cache_limit = n_bytes

    def release(self) -> None:
        """Give back the memory of the cached rows."""
        with self._lock:
            self._cache = None

    def square(self, rows: Array | None = None) -> Array:
        if rows is None:
            return self._computed_square(self._rows)
        resources = self.resources
        with self._lock:
            cache = self._cache
            if cache is None or not self._repays_gathering(cache, rows):
                return self._computed_square(self._rows[rows])
            # The square is pieced together with the cached rows first, and then put in order.
            is_cached = cache.slots[rows] >= 0
            count = np.count_nonzero(is_cached)
            order = np.argsort(~is_cached, kind="stable")
            rows = rows[order]
            pieced = self._empty(len(rows), len(rows))
            gather(pieced[:count], cache.store, cache.slots[rows[:count]], rows, resources)
        if count == len(rows):
            return pieced
        pieced[count:, :count] = pieced[:count, count:].T
        pieced[count:, count:] = self._computed_square(self._rows[rows[count:]])
        places = np.argsort(order)
        return gather(self._empty(len(rows), len(rows)), pieced, places, places, resources)

    def _repays_gathering(self, cache: RowCache, rows: Array) -> bool:
        """Whether to piece a square together from cached rows, which takes two more of its size."""
        size = 3 * len(rows) ** 2 * self.dtype.itemsize
        if self._cost <= _LEAST_COST_TO_GATHER or not self.resources.memory.allows(size):
            return False
        return bool((cache.slots[rows] >= 0).any())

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
        left = self._part(rows)
        right = self._part(columns)
        out = self._empty(len(left), len(right))
        if max(out.shape) <= self._edge:
            out[:] = self._tile(left, right)
            return out
        return tiling.combined_block(self._kernels, left, right, self._weights, out, self.resources)

    def _part(self, rows: Index) -> Rows:
        """Some of the rows. The sides of tiles are kept, as slicing sparse rows is slow."""
        if isinstance(rows, slice) and (rows.start, rows.stop) in self._sides:
            return self._sides[rows.start, rows.stop]
        return self._rows[rows]

    @cached_property
    def _sides(self) -> dict[tuple[int, int], Rows]:
        size = self._rows.nbytes
        if isinstance(self._rows, DeviceRows) or not self.resources.memory.allows(10 * size):
            return {}
        self._room_for_sides = self.resources.memory.reserve(size, "The scaled views")
        return {(part.start, part.stop): self._rows[part] for part in spans(len(self), self._edge)}

    def dot(self, coef: Array, rows: Array | None = None) -> Array:
        used = np.flatnonzero(coef.reshape(len(coef), -1).any(axis=1))
        if rows is not None:
            return self._uncached_dot(self._rows[rows], used, coef)
        moves_many_rows = len(used) > max(len(self) // 4, _COPIED_ROWS)
        if coef.ndim == 1 and moves_many_rows and self._cache is None:
            return self._dot_of_start(used, coef)
        if coef.ndim == 2 or not self._keeps_rows:
            return self._uncached_dot(self._rows, used, coef)
        with self._lock:
            if self._cache is None:
                self._cache = self._new_cache()
            return self._cached_dot(self._cache, used, coef)

    def _dot_of_start(self, used: Array, coef: Array) -> Array:
        """The product with a warm start. Few of its rows move again, so they are not cached, but
        a second solve may share it.
        """
        start = self._start
        if start is None or not np.array_equal(start[0], coef):
            start = (coef.copy(), self._uncached_dot(self._rows, used, coef))
            self._start = start
        return start[1].copy()

    def _cached_dot(self, cache: RowCache, used: Array, coef: Array) -> Array:
        out = np.zeros(len(self))
        is_cached = cache.slots[used] >= 0
        cached = used[is_cached]
        missing = used[~is_cached]
        cache.touch(cache.slots[cached])
        add_rows(out, cache.store, cache.slots[cached], coef[cached], self.resources)
        if len(missing) > len(cache.store) // 2:  # caching these would evict everything else
            cache.evictions += len(missing)
            return out + self._uncached_dot(self._rows, missing, coef)
        for part in spans(len(missing), 4 * self._edge):
            slots = cache.admit(missing[part])
            self._compute_rows(self._rows[missing[part]], cache.store, slots)
            add_rows(out, cache.store, slots, coef[missing[part]], self.resources)
        return out

    def _uncached_dot(self, left: Rows, used: Array, coef: Array) -> Array:
        out = np.zeros((len(left), *coef.shape[1:]))
        for part in spans(len(used), 8 * self._edge // self.resources.n_sharing):
            columns = used[part]
            right = self._rows[columns]
            out += tiling.combined_dot(
                self._kernels, left, right, self._weights, coef[columns], self.resources
            )
        return out

    def _new_cache(self) -> RowCache:
        room = min(self.resources.memory.free * _CACHE_SHARE, self._cache_limit)
        own_room = max(room / self.resources.n_sharing, 0)
        row_size = len(self) * self.dtype.itemsize
        capacity = int(min(own_room // row_size, len(self)))
        return RowCache(self._empty(capacity, len(self)), len(self))

    def _compute_rows(self, left: Rows, store: Array, slots: Array) -> None:
        blocks = [(slots[rows], left[rows]) for rows in spans(len(left), self._edge // 4)]

        def fill(part: tuple[slice, Rows]) -> None:
            columns, right = part
            for block_slots, block in blocks:
                store[block_slots, columns] = self._tile(block, right)

        self.resources.map(fill, self._columns)

    @cached_property
    def _columns(self) -> list[tuple[slice, Rows]]:
        """The rows in blocks, which keep what is laid out for their products."""
        return [(part, self._rows[part]) for part in spans(len(self), 4 * self._edge)]

    def take(self, rows: Array) -> Matrix:
        if len(rows) > 0.8 * len(self):
            return PartOf(self, rows)
        memory = self.resources.memory
        square_size = len(rows) ** 2 * self.dtype.itemsize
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
