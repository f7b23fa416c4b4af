import compileall
import gc
import os
import signal
from pathlib import Path

import pytest
from synthetic import make_views

import kernelweave as kw


def pytest_configure():
    """Prepare for the many processes that the tests start, which share a few cores."""
    # Under PYTHONDONTWRITEBYTECODE, each would compile the package again.
    compileall.compile_dir(Path(kw.__file__).parent, quiet=2)
    # Idle threads are to sleep. By default they spin, on cores that other processes need.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


@pytest.fixture(autouse=True, scope="session")
def _hear_ctrl_c():
    """A shell's background job ignores it, and the fits that tests interrupt would never end."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True)
def _spare_the_collector():
    """What the earlier tests left alive, such as libraries and compiled loops, is not searched for
    garbage again. Each full search of it would take up to a second.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture
def binary():
    return make_views(80)


@pytest.fixture
def multiclass():
    return make_views(120, n_classes=4)
