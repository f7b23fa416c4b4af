"""The one budget for working memory."""

import re
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from numbers import Real
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from kernelweave._arrays import Array
from kernelweave._runtime.limits import available_memory

Value = TypeVar("Value")

_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_UNITS |= {f"{prefix}I": 1024 ** (power + 1) for power, prefix in enumerate("KMGT")}
# Under "auto", work below this size goes ahead without asking the operating system.
_ALWAYS_AVAILABLE = 128 * 10**6


class MemoryBudgetError(MemoryError, ValueError):
    """The work needs more memory than `max_memory`, or the device, allows.

    The message says what to change. It is both a MemoryError and a ValueError.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> try:
    ...     kw.MKMEDClassifier(max_memory="1KB").fit(*load_iris(return_X_y=True))
    ... except kw.MemoryBudgetError:
    ...     print("Raise max_memory.")
    Raise max_memory.
    """


@dataclass
class _Claim:
    """Bytes that count against the budget for as long as their holder lives."""

    holder: weakref.ref[object]
    size: int


class Budget:
    """Counts the large arrays that are alive, so that each new one knows what is left."""

    def __init__(self, max_memory: str | float) -> None:
        self._stated = _parse(max_memory)
        self._claims: list[_Claim] = []
        self._caches: list[weakref.WeakMethod[Callable[[], None]]] = []
        self._owner: str | None = None  # a device whose size, not max_memory, is the limit
        self._lock = threading.RLock()

    @cached_property
    def total(self) -> int:
        """The bytes allowed in all: those stated, or else half of what the system has free."""
        return self._stated or max(available_memory() // 2, 1)

    @property
    def free(self) -> int:
        """The bytes that nothing holds just now."""
        return self.total - self._held

    def within(self, room: int, owner: str) -> "Budget":
        """A separate budget for a device with this much room, under the same max_memory."""
        if self._stated is not None:
            room = min(room, self._stated)
        budget = Budget(max(room, 1))
        if budget.total != self._stated:
            budget._owner = owner
        return budget

    def narrow(self, size: float) -> None:
        """Keep to this size from now on. A device's own budget is not affected."""
        self.total = max(int(size), 1)
        self._stated = self.total

    def allows(self, size: float) -> bool:
        """Whether this many more bytes fit beside what is held."""
        if self._stated is None and self._held + size < _ALWAYS_AVAILABLE:
            return True
        return size <= self.free

    def could_hold(self, size: float) -> bool:
        """Whether the whole budget would do, whatever is held just now."""
        if self._stated is None and size < _ALWAYS_AVAILABLE:
            return True
        return size <= self.total

    def on_shortage(self, shed: Callable[[], None]) -> None:
        """Call this method, which drops what can be computed again, before any work is refused."""
        with self._lock:
            alive = [cache for cache in self._caches if cache() is not None]
            self._caches = [*alive, weakref.WeakMethod(shed)]

    def require(self, size: float, what: str, remedy: str = "use fewer rows or a low rank") -> None:
        """Make room for this many bytes by dropping caches, or raise a MemoryBudgetError."""
        for cache in reversed(self._caches):  # the latest are the smallest
            if self.allows(size):
                break
            shed = cache()
            if shed is not None:
                shed()
        if not self.allows(size):
            way_out = "Use device='cpu'" if self._owner else "Raise max_memory"
            raise MemoryBudgetError(
                f"{what} needs {_megabytes(size + self._held)}, but {self._owner or 'max_memory'} "
                f"allows {_megabytes(self.total)}. {way_out}, or {remedy}."
            )

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, what: str) -> Array:
        """An array that counts against the budget for as long as it lives."""
        size = prod(shape) * np.dtype(dtype).itemsize
        return self.held(size, what, lambda: np.empty(shape, dtype))

    def reserve(self, size: int, what: str) -> object:
        """Room for temporary arrays, set aside for as long as the result lives."""
        return self.held(size, what, lambda: np.empty(0))

    def held(self, size: int, what: str, make: Callable[[], Value]) -> Value:
        """What `make` returns, counted as `size` bytes for as long as it lives."""
        stand_in = np.empty(0)  # keeps the room until the value exists
        claim = _Claim(weakref.ref(stand_in), size)
        with self._lock:
            self.require(size, what)
            if size:  # every request goes through all the claims
                self._claims.append(claim)
        try:
            value = make()
            with self._lock:
                claim.holder = weakref.ref(value)
        finally:
            del stand_in
        return value

    @property
    def _held(self) -> int:
        # No finalizers: Python drops a Ctrl-C that arrives in one, as when a large array is freed.
        with self._lock:
            self._claims = [claim for claim in self._claims if claim.holder() is not None]
            return sum(claim.size for claim in self._claims)


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e5 else f"{size:,.0f} bytes"


def _parse(max_memory: object) -> int | None:
    """The bytes that `max_memory` states, or None for "auto"."""
    size = 0.0
    if isinstance(max_memory, str):
        if max_memory == "auto":
            return None
        match = re.fullmatch(r"(\d+\.?\d*) *([KMGT]I?|)B?", max_memory.strip().upper())
        if match:
            size = float(match[1]) * _UNITS[match[2]]
    elif isinstance(max_memory, Real):
        size = float(max_memory)
    if not 1 <= size < np.inf:
        raise ValueError(
            f"max_memory={max_memory!r} is not a size; use 'auto', a number of bytes, "
            "or a string such as '2GB'."
        )
    return int(size)
