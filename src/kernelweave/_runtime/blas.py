"""The threads of the BLAS libraries, which are one setting for the whole process.

NumPy and SciPy each bring a BLAS whose idle threads spin, which slows our own threads down. So BLAS
has one thread while any call of ours runs. `threadpool_limits` would restore the wrong counts where
calls overlap, and its search for the libraries takes longer than predicting a row.
"""

import threading
from functools import cache
from math import inf

from threadpoolctl import LibController, ThreadpoolController


class _SerialBlas:
    """Holds BLAS at one thread while any call runs; the last one to leave restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._original: list[int] = []

    def enter(self) -> float:
        """Start a call. Return how many threads BLAS had, which joblib's workers lower."""
        with self._lock:
            if self._users == 0:
                self._original = [library.num_threads for library in _libraries()]
                _change_threads([1] * len(self._original))
            self._users += 1
            return max(self._original, default=inf)

    def leave(self) -> None:
        """End a call."""
        with self._lock:
            self._users -= 1
            if self._users == 0:
                _change_threads(self._original)

    @property
    def has_one_user(self) -> bool:
        return self._users == 1


SERIAL = _SerialBlas()


def set_threads(count: int) -> None:
    """Give every BLAS this many threads."""
    for library in _libraries():
        _set_library_threads(library, count)


def _change_threads(counts: list[int]) -> None:
    """Set the libraries that have another count. Asking is quicker, which a lone row notices."""
    for library, count in zip(_libraries(), counts, strict=True):
        if library.num_threads != count:
            _set_library_threads(library, count)


def _set_library_threads(library: LibController, count: int) -> None:
    library.set_num_threads(count)
    # Recent threadpoolctl ignores every other thread until the one that set a limit lets go.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()


@cache
def _libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers
