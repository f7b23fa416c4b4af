"""A cache of a kernel matrix's rows."""

import numpy as np

from kernelweave._arrays import Array


class RowCache:
    """Whole rows of a matrix in a fixed store; the least recently used are evicted.

    `slots` has each row's place in the store, or -1 if it has none.
    """

    def __init__(self, store: Array, n_rows: int) -> None:
        self.store = store
        self.slots = np.full(n_rows, -1)
        self.evictions = 0
        self._rows = np.full(len(store), -1)
        self._used_at = np.zeros(len(store), int)
        self._clock = 0
        self._filled = 0

    def touch(self, slots: Array) -> None:
        """Note that the rows in these slots were just used."""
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
        self._rows[slots] = rows
        self.slots[rows] = slots
        self.touch(slots)
        return slots
