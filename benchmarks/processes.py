"""Does a fit behave in its process? These checks need Unix, and exit with an error if they fail."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from sklearn.base import clone
from sklearn.datasets import make_classification

import kernelweave as kw
from benchmarks.shared.data import Data
from benchmarks.shared.output import table

VIEWS = {"a": slice(0, 25), "b": slice(25, 50)}
FIXED = {"kernels": "rbf", "weights": "uniform"}
# Each model, and the rows on which its fit takes long.
CASES = {
    "mkmed": (kw.MKMEDClassifier(), 30_000),
    "svm": (kw.MKLClassifier(C=100, **FIXED), 40_000),
    "lpnorm": (kw.MKMEDClassifier(c=8, weights="l1"), 5500),
    "alignment": (kw.MKMEDClassifier(c=8, weights="alignment"), 15_000),
    "grid": (kw.MKLClassifier(weights="grid"), 3000),
    "mvmed": (kw.MVMEDClassifier(kernels="rbf", c=8), 20_000),
    "svm2k": (kw.SVM2KClassifier(kernels="rbf", C=10), 20_000),
    "ridge": (kw.MKLRegressor(C=10, **FIXED), 6000),
    "svr": (kw.MKLRegressor(C=10, loss="epsilon_insensitive", **FIXED), 30_000),
    "one_class": (kw.MKLOneClass(), 40_000),
    "fusion": (kw.KernelFusion(weights="easymkl"), 20_000),
    "low_rank": (kw.MKMEDClassifier(rank=2000), 200_000),
    "low_rank_svm": (kw.MKLClassifier(rank=2000, C=10, max_memory="500MB", **FIXED), 200_000),
    "low_rank_svm2k": (kw.SVM2KClassifier(rank=1000, kernels="rbf", C=1), 100_000),
    "low_rank_ridge": (kw.MKLRegressor(rank=3000, C=1, **FIXED), 200_000),
    "low_rank_one_class": (kw.MKLOneClass(rank=2000, kernels="rbf"), 200_000),
    "low_rank_fusion": (kw.KernelFusion(rank=2000), 200_000),
    "low_rank_emkl": (kw.EMKLClassifier(rank=1000), 100_000),
    "emkl": (kw.EMKLClassifier(), 4000),
    "emkl_logdet": (kw.EMKLRegressor(delta=0.1, bandwidth="neighbor"), 3000),
}
# The smaller number of rows is fitted in float64, and the larger in float32.
TWO_FITS = """
import sys, kernelweave as kw
from sklearn.datasets import load_digits
X, y = load_digits(return_X_y=True)
for n_rows in map(int, sys.argv[1:]):
    print(n_rows, kw.MKMEDClassifier(kernels="rbf").fit(X[:n_rows], y[:n_rows]).objective_)
"""


def make_rows(n_rows):
    X, y = make_classification(n_rows, 50, n_informative=20, n_classes=3, random_state=0)
    return Data(X, y)


def fit_to_few_rows(model, data):
    rank = "auto" if model.rank == "auto" else 50
    clone(model).set_params(views=VIEWS, rank=rank).fit(data.X, data.y)


def fail_if_any(failures):
    if failures:
        sys.exit(f"This check failed for: {', '.join(failures)}.")


@dataclass
class Interruption:
    """In seconds: how long a fit ran, the longest that a signal went unheard, and its ending."""

    watched: float
    unheard: float
    ending: float


def interrupted_fit(model, data, after):
    """Fit, under a signal every 10 ms that becomes Ctrl-C after so many seconds."""
    model = clone(model).set_params(views=VIEWS)
    start = time.perf_counter()
    heard = [start]
    pressed = None

    def listen(number, frame):
        nonlocal pressed
        now = time.perf_counter()
        if now - heard[-1] > 1:
            print("A second went unheard in", *traceback.format_stack(frame, 3), file=sys.stderr)
        heard.append(now)
        if now - start > after and pressed is None:
            pressed = now
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, listen)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        model.fit(data.X, data.y)
        assert pressed is None, "The fit swallowed the interrupt."
    except KeyboardInterrupt:
        assert not hasattr(model, "weights_"), "An interrupted fit left results behind."
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    end = time.perf_counter()
    stop = pressed or end
    return Interruption(stop - start, unheard=np.diff([*heard, end]).max(), ending=end - stop)


def interrupt(options):
    """Ctrl-C stops each kind of long fit within a second."""
    failures = []
    with table("Model", "Rows", "Watched, s", "Longest unheard, s", "To end, s") as row:
        for name in options.chosen_sets(CASES):
            model, n_rows = CASES[name]
            data = make_rows(options.rows(n_rows))
            for size in (100, 450):  # loads the compiled code
                fit_to_few_rows(model, data[:size])
            late = interrupted_fit(model, data, after=10)
            early = interrupted_fit(model, data, after=late.watched / 3)
            ending = max(late.ending, early.ending)
            row(
                name,
                f"{len(data):,}",
                f"{late.watched:.1f}",
                f"{late.unheard:.2f}",
                f"{ending:.2f}",
            )
            if late.unheard + ending >= 1:
                failures.append(name)
    fail_if_any(failures)


def leaks(options):
    """Memory is flat over 100 fits of each kind."""
    data = make_rows(options.rows(450))

    def most_megabytes(model, n_fits):
        sizes = []
        for _ in range(options.repeats(n_fits)):
            fit_to_few_rows(model, data)
            sizes.append(psutil.Process().memory_info().rss / 1e6)
        return max(sizes)

    failures = []
    with table("Model", "MB in the first 20 fits", "Growth over the next 80") as row:
        for name in options.chosen_sets(CASES):
            model, _ = CASES[name]
            settled = most_megabytes(model, 20)
            growth = most_megabytes(model, 80) - settled
            row(name, f"{settled:.0f}", f"{growth:.1f}")
            if growth >= 10:
                failures.append(name)
    fail_if_any(failures)


def compiling(options):
    """Processes that compile at once, or that can write no cache, give the same models."""
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "kernelweave")
        uncached = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(kw.__file__).parent, package, ignore=uncached)
        # Nothing can be written below a file, which leaves numba the package's own folder alone.
        homes = ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"]
        environment = os.environ | dict.fromkeys(homes, str(package / "__init__.py"))

        def at_once(orders):
            """What each of several processes prints."""
            jobs = []
            for sizes in orders:
                command = [sys.executable, "-c", TWO_FITS, *sizes]
                job = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE)
                jobs.append(job)
            return [sorted(job.communicate()[0].splitlines()) for job in jobs]

        rising = ["100", "500"]
        falling = ["500", "100"]
        found = {"Three compile at once": at_once([rising, falling, rising])}
        found["Their cache"] = at_once([rising])
        for cache in list(package.rglob("__pycache__")):
            shutil.rmtree(cache)
            cache.touch()
        found["Nowhere to write"] = at_once([rising])

    expected = found["Nowhere to write"][0]
    failures = []
    with table("Situation", "The same models") as row:
        for situation, outputs in found.items():
            same = len(expected) == 2 and all(output == expected for output in outputs)
            row(situation, same)
            if not same:
                failures.append(situation)
    fail_if_any(failures)


PARTS = {"interrupt": interrupt, "leaks": leaks, "compiling": compiling}
