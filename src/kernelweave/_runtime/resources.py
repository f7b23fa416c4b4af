"""What one call of fit or predict may use: threads, memory, a device and a progress bar."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

from joblib import cpu_count, effective_n_jobs

from kernelweave._checks import check_number
from kernelweave._runtime import blas
from kernelweave._runtime.devices import MissingDeviceError, open_device
from kernelweave._runtime.memory import Budget

if TYPE_CHECKING:
    from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

_LARGE_MATRIX = 1000  # rows

_n_cores = cache(cpu_count)  # counting would add a sixth to the time of predicting a row
_DEVICE_IN_USE = ContextVar("device_in_use", default="cpu")


def device_in_use() -> str:
    """PyTorch's name for the device of the innermost `Resources` in use, or "cpu" outside any.

    It is for transformers, which are not handed the resources.
    """
    return _DEVICE_IN_USE.get()


class Settings(NamedTuple):
    """The estimator's arguments, from which a worker on a cluster makes its own resources."""

    n_jobs: int | None
    max_memory: str | float
    device: str


class Resources:
    """A context within which work is spread over threads and kept to a memory budget."""

    def __init__(
        self,
        n_jobs: int | None = -1,
        max_memory: str | float = "auto",
        verbose: int = 0,
        device: str = "cpu",
        on_cluster: bool = False,
    ) -> None:
        if n_jobs is not None and type(n_jobs) is not int:  # the full check slows a lone row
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
        self.settings = Settings(n_jobs, max_memory, device)
        self._verbose = verbose
        self._cancelled = False
        self._mapping = False
        self._pool: ThreadPoolExecutor | None = None
        self._bar: tqdm | None = None

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._blas_threads = blas.SERIAL.enter()
        self._outer_device = _DEVICE_IN_USE.set(self.device.name)
        try:
            self.device.n_threads = self.n_threads
            self.device.use(self._stack)
            if self._verbose:
                from tqdm import tqdm

                bar_format = "{desc}{n:,} steps [{elapsed}{postfix}]"
                self._bar = self._stack.enter_context(tqdm(bar_format=bar_format, miniters=0))
        except BaseException:
            self._close()
            raise
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        if failure is not None:
            self._cancelled = True
        try:
            if self._pool is not None:
                self._pool.shutdown()
        finally:
            self._close()
        if failure is not None:
            self.device.explain(failure)

    def _close(self) -> None:
        try:
            self._stack.close()
        finally:
            blas.SERIAL.leave()
            _DEVICE_IN_USE.reset(self._outer_device)

    @cached_property
    def n_threads(self) -> int:
        """The threads that `n_jobs` means here. A negative one keeps within BLAS's own limit."""
        n_jobs = self.settings.n_jobs
        if n_jobs is None:
            return effective_n_jobs(None)  # one, unless joblib's parallel_config says otherwise
        if n_jobs > 0:
            return n_jobs
        wanted = max(_n_cores() + 1 + n_jobs, 1)
        return int(min(wanted, self._blas_threads))

    @property
    def n_sharing(self) -> int:
        """How many threads may be doing the same as the caller, each needing its own memory."""
        return self.n_threads if self._mapping else 1

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], *, threads: bool = True
    ) -> list[Result]:
        """Apply function to each item, in threads unless this call already runs in one.

        A fit makes thousands of short calls, on each of which joblib would sleep for 10 ms.
        """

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

        if self._pool is None:
            self._pool = self._thread_pool(self.n_threads - 1, blas_threads=1)
        self._mapping = True
        n_helpers = min(self.n_threads, len(items)) - 1  # this thread works too
        helpers = [self._pool.submit(work) for _ in range(n_helpers)]
        try:
            work()
            for helper in helpers:
                helper.result()
        finally:
            self._cancelled = True
            wait(helpers)
            self._cancelled = False
            self._mapping = False
        return [results[position] for position in range(len(items))]

    @contextmanager
    def threaded_blas(self, size: int) -> Iterator[None]:
        """Lend our threads to BLAS for one factorisation, if it is large enough to gain."""
        lend = size >= _LARGE_MATRIX and not self._mapping and blas.SERIAL.has_one_user
        if lend:
            blas.set_threads(self.n_threads)
        try:
            yield
        finally:
            if lend:
                blas.set_threads(1)

    def interruptibly(self, size: int, function: Callable[..., Result], *args: object) -> Result:
        """function(*args), for long work on matrices of this size that Ctrl-C must not wait for.

        LAPACK cannot be interrupted, so it runs in a thread that is left to end by itself. The
        function must release the GIL, as NumPy's linear algebra does and SciPy's does not.
        """
        if size < _LARGE_MATRIX or self._mapping:
            return function(*args)
        with self.threaded_blas(size):
            threads = self.n_threads if blas.SERIAL.has_one_user else 1
            worker = self._thread_pool(1, blas_threads=threads)
            try:
                future = worker.submit(function, *args)
                while not future.done():
                    wait([future], timeout=0.1)  # on Windows an endless wait ignores Ctrl-C
            except BaseException:
                self._cancelled = True
                raise
            finally:
                worker.shutdown(wait=not self._cancelled)
        return future.result()

    def _thread_pool(self, n_threads: int, blas_threads: int) -> ThreadPoolExecutor:
        def prepare_thread() -> None:
            blas.set_threads(blas_threads)  # some builds keep a limit for each thread
            _DEVICE_IN_USE.set(self.device.name)

        return ThreadPoolExecutor(n_threads, initializer=prepare_thread)

    def check(self) -> None:
        """End this thread's work if another has failed or met Ctrl-C."""
        if self._cancelled:
            raise CancelledError

    @property
    def shows_progress(self) -> bool:
        return self._bar is not None

    def announce(self, stage: str) -> None:
        """Name the present stage on the progress bar."""
        if self._bar is not None:
            self._bar.set_description(stage)

    def advance(self, steps: int, gap: float) -> None:
        """Count a solver's steps on the progress bar, and show its duality gap."""
        if self._bar is not None:
            self._bar.set_postfix_str(f"gap {gap:.1e}", refresh=False)
            self._bar.update(steps)
