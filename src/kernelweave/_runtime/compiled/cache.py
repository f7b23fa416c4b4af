"""Numba's cache on disk, made optional: a routine that it cannot serve is compiled in memory."""

from contextlib import suppress
from pathlib import Path
from zlib import crc32

from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_EDITION = f"{crc32(_SOURCES):08x}"


class _OptionalCache(FunctionCache):
    """A cache in which a damaged file is a miss, and a failure to write is no error.

    Unpickling a damaged file can raise nearly anything, and saving reads the index first.
    """

    def load_overload(self, sig: object, target_context: BaseContext) -> CompileResult | None:
        try:
            return super().load_overload(sig, target_context)
        except Exception:
            self._forget()
            return None

    def save_overload(self, sig: object, data: CompileResult) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:
            self._forget()

    def _forget(self) -> None:
        """Empty the index, which may be damaged or may name a file that was never written."""
        with suppress(OSError):
            self.flush()


def enable_cache(routine: Dispatcher) -> None:
    """Keep the routine's machine code between processes, if there is anywhere to write it."""
    # numba names its files after the function, and misses a change to a callee in another file.
    routine.py_func.__qualname__ += f"_{_EDITION}"
    with suppress(RuntimeError):  # as with a read-only install and home
        # This is all that cache=True does. numba has no public way to choose the class.
        routine._cache = _OptionalCache(routine.py_func)  # type: ignore[attr-defined]
