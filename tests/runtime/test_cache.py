"""Compiled code works whatever state numba's cache is in."""

import signal
from contextlib import contextmanager
from runpy import run_path

import numba
import pytest

from kernelweave._runtime.compiled.tools import compiled


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Makes one routine again and again, as each new process would. Its cache is in tmp_path."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    source = tmp_path / "routine.py"
    source.write_text("def double(x):\n    return 2 * x\n")
    name = __name__  # numba imports the module of a routine that it loads
    return lambda: compiled(run_path(str(source), run_name=name)["double"])


def was_loaded(routine):
    return sum(routine.stats.cache_hits.values()) == 1


@contextmanager
def files_limited_to(n_bytes):
    """Writing past this size fails with an OSError, as it does under a full quota."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"], ids=["index", "code"])
@pytest.mark.parametrize("n_bytes", [0, 100], ids=["emptied", "cut short"])
def test_a_damaged_file_is_replaced(fresh, tmp_path, pattern, n_bytes):
    fresh()(1)
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(path.read_bytes()[:n_bytes])
    first = fresh()
    assert first(21) == 42
    assert not was_loaded(first)
    second = fresh()
    assert second(21) == 42
    assert was_loaded(second)


@pytest.mark.parametrize("n_bytes", [0, 3000], ids=["no room", "room for the index"])
def test_a_full_quota_leaves_the_routine_in_memory(fresh, tmp_path, n_bytes):
    routine = fresh()
    with files_limited_to(n_bytes):
        answer = routine(21)
    assert answer == 42
    assert list(tmp_path.rglob("*.nbc")) == []


def test_a_failed_write_does_not_pass_old_code_off_as_new(fresh, tmp_path):
    fresh()(1)
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    routine = fresh()
    with files_limited_to(3000):  # the code for floats would take the place of that for integers
        routine(0.25)
    assert fresh()(0.25) == 0.5
