"""What one call of fit or predict may use: threads, memory, a device and a progress bar."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from typing import Any, Self, TypeVar

from joblib import cpu_count, effective_n_jobs
from threadpoolctl import ThreadpoolController

from kernelweave._checks import check_number
from kernelweave._runtime.devices import MissingDeviceError, open_device
from kernelweave._runtime.memory import Budget

Item = TypeVar("Item")
Result = TypeVar("Result")

_LARGE_MATRIX = 1000


class _SerialBlas:
    """Holds BLAS at one thread while any fit runs; the last one to leave restores it.

    NumPy and SciPy each bring a BLAS whose idle threads spin, which slows our own threads down.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._original: list[int] = []

    def enter(self) -> int:
        """Return the number of threads that BLAS had, which joblib's workers lower."""
        with self._lock:
            if self._users == 0:
                self._original = [library.num_threads for library in _blas_libraries()]
                self._change_threads([1] * len(self._original))
            self._users += 1
            return max(self._original, default=1 << 10)

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._change_threads(self._original)

    def _change_threads(self, counts: list[int]) -> None:
        for library, count in zip(_blas_libraries(), counts, strict=True):
            if library.num_threads != count:  # asking is much quicker than setting
                _set_threads(library, count)

    def set_threads(self, count: int) -> None:
        for library in _blas_libraries():
            _set_threads(library, count)

    @property
    def has_one_user(self) -> bool:
        return self._users == 1


def _set_threads(library: Any, count: int) -> None:
    library.set_num_threads(count)
    # Recent threadpoolctl ignores every other thread until the one that set a limit lets go.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()


@cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


_n_cores = cache(cpu_count)  # counting takes longer than predicting a row
_BLAS = _SerialBlas()


class Resources:
    """A context within which work is spread over threads and kept to a memory budget."""

    def __init__(
        self,
        n_jobs: int | None = -1,
        max_memory: Any = "auto",
        verbose: int = 0,
        device: Any = "cpu",
        on_cluster: bool = False,
    ) -> None:
        if not (n_jobs is None or type(n_jobs) is int):
            check_number("n_jobs", n_jobs, whole=True)
        if n_jobs == 0:
            raise ValueError("n_jobs=0 leaves no thread to work; use -1 for every core.")
        self.memory = Budget(max_memory)
        try:
            self.device = open_device(device, self.memory)
        except (ImportError, MissingDeviceError):
            if not on_cluster:  # there only the workers need it, and `settings` tells them
                raise
            self.device = open_device("cpu", self.memory)
        self.settings, self._n_jobs = (n_jobs, max_memory, device), n_jobs
        self._verbose = verbose
        self._cancelled = False
        self._mapping = False
        self._pool: ThreadPoolExecutor | None = None
        self._bar: Any = None

    def __enter__(self) -> Self:
        self._stack = stack = ExitStack()
        self._blas_threads = _BLAS.enter()
        try:
            stack.callback(_BLAS.leave)
            self.device.n_threads = self.n_threads
            self.device.use(stack)
            if self._verbose:
                from tqdm import tqdm

                bar_format = "{desc}{n:,} steps [{elapsed}{postfix}]"
                self._bar = stack.enter_context(tqdm(bar_format=bar_format, miniters=0))
        except BaseException:
            stack.close()
            raise
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        self._cancelled |= failure is not None
        with self._stack:
            if self._pool is not None:
                self._pool.shutdown()
        if failure is not None:
            self.device.explain(failure)

    @cached_property
    def n_threads(self) -> int:
        if self._n_jobs is None:
            return effective_n_jobs(None)  # one, unless joblib's parallel_config says otherwise
        if self._n_jobs > 0:
            return self._n_jobs
        return min(max(_n_cores() + 1 + self._n_jobs, 1), self._blas_threads)

    @property
    def n_sharing(self) -> int:
        """How many threads may be doing the same as the caller, each needing its own memory."""
        return self.n_threads if self._mapping else 1

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], *, threads: bool = True
    ) -> list[Result]:
        """Apply function to each item, in threads unless this call already runs in one."""

        def checked(item: Item) -> Result:
            self.check()
            return function(item)

        if not threads or len(items) < 2 or self._mapping or self.n_threads == 1:
            return list(map(checked, items))
        results: dict[int, Result] = {}
        pending = iter(range(len(items)))

        def work() -> None:
            try:
                for position in pending:
                    results[position] = checked(items[position])
            except CancelledError:
                pass  # the thread that cancelled has the real error
            except BaseException:
                self._cancelled = True
                raise

        if self._pool is None:  # some BLAS builds keep a limit for each thread
            self._pool = ThreadPoolExecutor(self.n_threads - 1, "", _BLAS.set_threads, (1,))
        self._mapping = True
        helpers = [self._pool.submit(work) for _ in range(min(self.n_threads, len(items)) - 1)]
        try:
            work()
            for helper in helpers:
                helper.result()
        finally:
            self._cancelled = True
            wait(helpers)
            self._cancelled = self._mapping = False
        return [results[position] for position in range(len(items))]

    @contextmanager
    def threaded_blas(self, size: int) -> Iterator[None]:
        """Lend our threads to BLAS for one factorisation, if it is large enough to gain."""
        lend = size >= _LARGE_MATRIX and not self._mapping and _BLAS.has_one_user
        if lend:
            _BLAS.set_threads(self.n_threads)
        try:
            yield
        finally:
            if lend:
                _BLAS.set_threads(1)

    def interruptibly(self, size: int, function: Callable[..., Result], *args: Any) -> Result:
        """function(*args), for long work on matrices of this size that Ctrl-C must not wait for.

        LAPACK cannot be interrupted, so it runs in a thread that is left to end by itself. The
        function must release the GIL, as NumPy's linear algebra does and SciPy's does not.
        """
        if size < _LARGE_MATRIX or self._mapping:
            return function(*args)
        with self.threaded_blas(size):
            threads = self.n_threads if _BLAS.has_one_user else 1
            worker = ThreadPoolExecutor(1, "", _BLAS.set_threads, (threads,))
            try:
                future = worker.submit(function, *args)
                while not wait([future], 0.1).done:  # on Windows an endless wait ignores Ctrl-C
                    pass
            except BaseException:
                self._cancelled = True
                raise
            finally:
                worker.shutdown(wait=not self._cancelled)
        return future.result()

    def check(self) -> None:
        """End this thread's work if another has failed or met Ctrl-C."""
        if self._cancelled:
            raise CancelledError

    @property
    def shows_progress(self) -> bool:
        return self._bar is not None

    def announce(self, stage: str) -> None:
        if self._bar is not None:
            self._bar.set_description(stage)

    def advance(self, steps: int, gap: float) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"gap {gap:.1e}", refresh=False)
            self._bar.update(steps)
