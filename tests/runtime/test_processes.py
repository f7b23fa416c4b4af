"""Fits in threads and in other processes, and installs that cannot be written to."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import psutil
import pytest
from estimators import WITH_LOW_RANK, make, scores
from numba.extending import is_jitted
from numpy.testing import assert_allclose, assert_array_equal
from synthetic import make_views

import kernelweave as kw
from kernelweave._runtime import compiled, workers

X, y, VIEWS = make_views(250, 3)  # enough rows for a fit to start threads of its own


def fitted(name):
    return make(name, VIEWS, tol=1e-3, calibrate=False, n_jobs=2).fit(X, y)


@pytest.fixture(scope="module")
def models():
    return [fitted(name) for name in WITH_LOW_RANK]


def test_fits_and_predictions_in_threads(models):
    with ThreadPoolExecutor(3) as pool:
        for model, twin in zip(models, pool.map(fitted, WITH_LOW_RANK), strict=True):
            found = list(pool.map(scores, [twin] * 3, [X[:50], X[50:100], X[100:150]]))
            assert_array_equal(found, [scores(model, X[k : k + 50]) for k in (0, 50, 100)])


@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fits_in_a_worker_process(method, models):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        for model, twin in zip(models, pool.map(fitted, WITH_LOW_RANK), strict=True):
            assert_allclose(scores(twin, X), scores(model, X), atol=1e-9)


ENDLESS_EVALUATION = """
import os
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
import kernelweave as kw
from kernelweave._evaluation import sharing

sharing._count_workers = lambda study: 1  # whatever cores and memory there are
main = os.getpid()

class Announcing(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        if os.getpid() != main:
            print("a worker is fitting", flush=True)
        self.classes_ = np.unique(y)
        return self
    def predict(self, X):
        return np.zeros(len(X), int)

kw.evaluate(Announcing(), np.zeros((20, 1)), np.arange(20) % 2, permutations=100_000)
"""


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_workers_end_when_an_evaluation_is_killed(name):
    command = [sys.executable, "-c", ENDLESS_EVALUATION]
    children = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        try:
            assert parent.stdout.readline() == b"a worker is fitting\n"
            children = psutil.Process(parent.pid).children(recursive=True)
            assert children
            parent.send_signal(getattr(signal, name))
            deadline = time.monotonic() + 30
            while any(map(is_alive, children)) and time.monotonic() < deadline:
                time.sleep(0.1)
            assert [child for child in children if is_alive(child)] == []
        finally:
            parent.kill()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()


def test_a_workers_results_warnings_and_errors_reach_the_caller(monkeypatch, tmp_path):
    monkeypatch.setattr(workers, "_SECONDS_TO_START", 1e-9)
    missing = tmp_path / "missing"

    def wait_for_the_worker():
        deadline = time.monotonic() + 60
        while len(done) < 4 and time.monotonic() < deadline:
            time.sleep(0.05)

    # This process takes the jobs from the front, and waits until the worker has done the last two.
    first = [os.getpid, os.getpid, wait_for_the_worker]
    warning = partial(warnings.warn, "from afar", FutureWarning)
    with workers.WorkerPool(1) as pool:
        done = []
        with pytest.warns(FutureWarning, match="from afar"):
            results = pool.run([*first, os.getpid, warning], done.append)
        assert results[0] == os.getpid() != results[3]
        assert sorted(done) == [0, 1, 2, 3, 4]

        done = []
        with pytest.raises(FileNotFoundError, match="missing"):
            pool.run([*first, missing.read_text, os.getpid, os.getpid], done.append)


CALLER = """
from kernelweave._runtime.compiled.callee import value
from kernelweave._runtime.compiled.tools import compiled
@compiled
def call(): return value()
"""
CALLEE = """
from kernelweave._runtime.compiled.tools import compiled
@compiled
def value(): return {}
"""


def test_compiled_code_follows_an_upgrade_and_needs_no_writable_folder(tmp_path):
    folder = tmp_path / "kernelweave" / "_runtime" / "compiled"
    shutil.copytree(Path(kw.__file__).parent, folder.parents[1], ignore=lambda *_: ["__pycache__"])
    (folder / "caller.py").write_text(CALLER)
    # Nothing can be written below a file, even by the superuser.
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(folder / "tools.py"))

    def answer(number):
        (folder / "callee.py").write_text(CALLEE.format(number))
        program = "from kernelweave._runtime.compiled.caller import call; print(call())"
        command = [sys.executable, "-c", program]
        return int(subprocess.check_output(command, cwd=tmp_path, env=os.environ | places))

    assert answer(1) == 1
    assert list(folder.glob("__pycache__/caller.*.nbi"))
    assert answer(20) == 20
    shutil.rmtree(folder / "__pycache__")
    (folder / "__pycache__").touch()
    assert answer(300) == 300


def test_compiled_routines_return_no_arrays_which_would_garble_ctrl_c(models):
    modules = [
        import_module(f"{compiled.__name__}.{m.name}") for m in iter_modules(compiled.__path__)
    ]
    routines = [item for module in modules for item in vars(module).values() if is_jitted(item)]
    results = [str(own.return_type) for item in routines for own in item.nopython_signatures]
    assert results
    assert [result for result in results if "array" in result] == []
