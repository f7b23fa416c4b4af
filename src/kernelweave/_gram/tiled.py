"""A combined kernel that is computed on demand, keeping the rows that were asked for."""

import threading
from functools import cached_property
from typing import Self

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._gram.matrix import Matrix, PartOf, StoredMatrix, add_rows, fill_symmetric, gather
from kernelweave._gram.tiling import (
    combined_block,
    combined_dot,
    combined_tile,
    kernel_edge,
    upper_tiles,
)
from kernelweave._kernels.device_formulas import runs_on
from kernelweave._kernels.device_tiles import DeviceRows
from kernelweave._kernels.kernel_set import KernelSet, Rows
from kernelweave._runtime.resources import Resources

_CACHE_SHARE = 0.6  # of the free memory
_MOST_STORED_ROWS = 1500  # a subset this small costs less whole than row by row
# In columns of a dense product. A cheaper value is computed again in about the time that it
# takes to find fresh memory for it and to read it back.
_EXP_COST, _LEAST_COST_TO_KEEP = 20, 64
_COPIED_ROWS = 2000


class RowCache:
    """Whole rows of a matrix in a fixed store; the least recently used give way."""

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
        self._edge = kernel_edge(kernels, resources)
        self._cache: RowCache | None = None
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
    def _keeps_rows(self) -> bool:
        kernels, cost = self._kernels, 0.0
        bases = kernels.bases_of(self._weights != 0)
        for group in kernels.groups:
            # A device computes a row again sooner than the host could read it back.
            count = np.count_nonzero(bases[group.members])
            if count and not runs_on(kernels, group, self.resources.device):
                cost += kernels.channels[group.channel].cost + _EXP_COST * count
        return bool(cost > _LEAST_COST_TO_KEEP)

    @property
    def recomputes(self) -> bool:
        return not self._keeps_rows or (self._cache is not None and self._cache.evictions > 0)

    def release(self) -> None:
        with self._lock:
            self._cache = None

    def square(self, rows: Array | None = None) -> Array:
        if rows is None:
            return self._computed_square(self._rows)
        with self._lock:
            # Piecing the square together from cached rows takes two more of its size.
            cache, size = self._cache, 3 * len(rows) ** 2 * self.dtype.itemsize
            has_room = self.resources.memory.allows(size)
            if cache is None or not (has_room and (known := cache.slots[rows] >= 0).any()):
                return self._computed_square(self._rows[rows])
            out, new = self._empty(len(rows), len(rows)), np.flatnonzero(~known)
            slots = cache.slots[rows[known]]
            stored = gather(
                self._empty(len(slots), len(rows)), cache.store, slots, rows, self.resources
            )
        out[known] = stored
        if len(new):
            others = np.empty((len(new), len(rows)), self.dtype)
            others[:, known], others[:, new] = (
                stored[:, new].T,
                self._computed_square(self._rows[rows[new]]),
            )
            out[new] = others
        return out

    def _tile(self, left: Rows, right: Rows) -> Array:
        return combined_tile(self._kernels, left, right, self._weights, self.resources)

    def _computed_square(self, rows: Rows) -> Array:
        edge = min(self._edge, max(len(rows) // 4 + 1, 128))  # small enough to skip the lower half
        blocks = {part.start: rows[part] for part in spans(len(rows), edge)}

        def tile(above: slice, beside: slice) -> Array:
            return self._tile(blocks[above.start], blocks[beside.start])

        out = self._empty(len(rows), len(rows))
        return fill_symmetric(out, tile, upper_tiles(len(rows), edge), self.resources)

    def block(self, rows: Array, columns: Array) -> Array:
        if rows is columns:
            return self.square(rows)
        out, left, right = (
            self._empty(len(rows), len(columns)),
            self._rows[rows],
            self._rows[columns],
        )
        return combined_block(self._kernels, left, right, self._weights, out, self.resources)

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
            if len(missing) > len(cache.store) // 2:  # keeping these would only push all else out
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
            right, factors = self._rows[used[part]], coef[used[part]]
            out += combined_dot(self._kernels, left, right, self._weights, factors, self.resources)
        return out

    def _new_cache(self) -> RowCache:
        memory, row_size = self.resources.memory, len(self) * self.dtype.itemsize
        room = memory.free * _CACHE_SHARE
        capacity = int(min(max(room / self.resources.n_sharing, 0) // row_size, len(self)))
        return RowCache(self._empty(capacity, len(self)), len(self))

    def _compute_rows(self, left: Rows, store: Array, slots: Array) -> None:
        blocks = [(slots[rows], left[rows]) for rows in spans(len(left), self._edge)]
        width = self._edge * min(self._edge // len(blocks[0][0]), 8)

        def fill(columns: slice) -> None:
            right = self._rows[columns]
            for own_slots, block in blocks:
                store[own_slots, columns] = self._tile(block, right)

        self.resources.map(fill, spans(len(self), width))

    def take(self, rows: Array) -> Matrix:
        if len(rows) > 0.8 * len(self):
            return PartOf(self, rows)
        memory = self.resources.memory
        if len(rows) <= _MOST_STORED_ROWS and memory.allows(
            4 * len(rows) ** 2 * self.dtype.itemsize
        ):
            return StoredMatrix(self.square(rows), self.resources)
        if isinstance(self._rows, DeviceRows):
            memory = self._rows.device.memory
        size = self._rows.nbytes * len(rows) // len(self)
        if not memory.allows(2 * size):
            self.release()
        if not memory.allows(2 * size):
            return PartOf(self, rows)
        own = memory.held(size, "A task's rows", lambda: self._rows[rows])
        return TiledMatrix(self._kernels, own, self._weights, self.resources)

    def shrunk(self, rows: Array, error: float) -> Matrix:
        if len(rows) > _MOST_STORED_ROWS:
            self.release()  # shorter rows will make better use of the room
        # The solver will need most of these rows, many times over.
        size = len(rows) ** 2 * self.dtype.itemsize
        fits = self.resources.memory.allows(size * self.resources.n_sharing / _CACHE_SHARE)
        if fits and len(rows) <= 4 * _MOST_STORED_ROWS:
            return StoredMatrix(self.square(rows), self.resources)
        return self.take(rows)
