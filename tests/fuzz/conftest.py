"""The fuzzers run a few seeds in the suite, and many when asked:

pytest tests/fuzz --trials 10000 -s
"""

import os
import tempfile

import pytest


def pytest_addoption(parser):
    group = parser.getgroup("fuzzing")
    group.addoption("--trials", type=int, help="make a long run, of so many seeds for each fuzzer")
    group.addoption("--first-seed", type=int, default=0, help="where a long run starts")


def pytest_configure(config):
    """A long run compiles the loops with bounds checks, so that a stray read is a fault."""
    if config.getoption("trials", None):
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=cache.name)


@pytest.fixture
def long_run(request):
    """The seeds of a long run, or None if none was asked for."""
    n_trials = request.config.getoption("trials", None)
    if n_trials is None:
        return None
    first = request.config.getoption("first_seed")
    return range(first, first + n_trials)
