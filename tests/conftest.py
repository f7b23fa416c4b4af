import gc
import signal

import pytest
from synthetic import make_views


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
