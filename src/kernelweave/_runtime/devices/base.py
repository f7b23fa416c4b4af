"""What a device offers, and the host as the simplest one."""

import threading
from contextlib import ExitStack
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np
from numpy.typing import DTypeLike

from kernelweave._arrays import Array
from kernelweave._runtime.memory import Budget

if TYPE_CHECKING:
    from torch import Tensor

# A NumPy array or a PyTorch tensor. Both allow `@` within one dtype, `.T`, `.sum(axis=...)`,
# slices that step forwards, indexing by NumPy integers, and arithmetic with their own kind.
DeviceArray: TypeAlias = Union[Array, "Tensor"]


class Device:
    """A place where arrays live and are computed on. This class is the host, with NumPy.

    Arrays that stay on a device count against its `memory`.
    """

    name = "cpu"  # as PyTorch spells it: "cpu", or a GPU with its number, such as "cuda:1"
    is_host = True
    xp: ModuleType = np  # for the functions that NumPy and PyTorch spell alike
    n_threads = 1  # how many may be making tiles at once
    _best_tile = 2 * 384**2  # entries: a tile and the sum that it adds to stay in a core's cache
    _tile_share = 0.1  # of the budget

    def __init__(self, memory: Budget) -> None:
        self.memory = memory
        self.lock = threading.Lock()

    def use(self, stack: ExitStack) -> None:
        """Make the calling thread ready for the device, until the stack closes."""

    def explain(self, error: BaseException) -> None:
        """Raise a MemoryBudgetError in place of this error, if it says that the device is full."""

    def real(self, dtype: DTypeLike) -> np.dtype:
        """The type in which the device holds numbers of this one, so as to keep their digits."""
        return np.dtype(dtype)

    def put(self, array: Array, dtype: DTypeLike | None = None) -> DeviceArray:
        """The array on the device, which may share its memory. It is not counted in `memory`."""
        return np.asarray(array, dtype)

    def get(self, array: DeviceArray) -> Array:
        """The array on the host, which may share its memory."""
        return array

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, what: str) -> DeviceArray:
        """An array that counts against `memory` for as long as it lives."""
        return self.memory.empty(shape, dtype, what)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> DeviceArray:
        """An array that is not counted in `memory`."""
        return np.zeros(shape, dtype)

    def tile_size(self, depth: int = 4, alone: bool = False) -> int:
        """The entries in a good tile, such that `depth` of them on every thread fit the budget;
        or on one thread, if it has the device `alone`.
        """
        n_threads = 1 if alone else self.n_threads
        per_entry = 8 * depth * n_threads / self._tile_share
        if self.memory.could_hold(per_entry * self._best_tile):
            return self._best_tile
        return max(int(self.memory.total / per_entry), 32**2)

    def block_rows(self, width: int, alone: bool = False) -> int:
        """The rows in a good tile of this many columns."""
        return max(self.tile_size(alone=alone) // max(width, 1), 8)


class MissingDeviceError(RuntimeError, ValueError):
    """This machine, or this build of PyTorch, lacks the device, or cannot use it just now.

    A fit raises it, whereas prediction warns and uses the CPU. It is both a RuntimeError and a
    ValueError. If PyTorch is not installed at all, the error is an ImportError instead.

    Examples
    --------
    >>> import kernelweave as kw
    >>> def fit_anywhere(model, X, y):
    ...     try:
    ...         return model.set_params(device="cuda").fit(X, y)
    ...     except (ImportError, kw.MissingDeviceError):
    ...         return model.set_params(device="cpu").fit(X, y)
    """
