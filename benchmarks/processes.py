"""The slow checks of how fits behave in their process. Unix only.

python benchmarks/processes.py interrupt [NAME ...]   # Ctrl-C stops a long fit within a second
python benchmarks/processes.py memory [NAME ...]      # memory is flat over 100 fits
python benchmarks/processes.py compile                # processes compile at once, or read-only
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import numpy as np
import psutil
from common import print_table
from sklearn.base import clone
from sklearn.datasets import make_classification

import kernelweave as kw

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


def make_rows(n_rows):
    return make_classification(n_rows, 50, n_informative=20, n_classes=3, random_state=0)


def for_few_rows(model):
    return clone(model).set_params(rank="auto" if model.rank == "auto" else 50)


def interrupt(model, X, y, after):
    """Fit, with Ctrl-C after so many seconds. Return the longest time for which a signal went
    unheard, how long the fit took to end once it had heard, and when it was interrupted.
    """
    heard, pressed = [time.perf_counter()], []

    def listen(_, frame):
        heard.append(time.perf_counter())
        if heard[-1] - heard[-2] > 1:
            print("A second went unheard in", *traceback.format_stack(frame, 3), file=sys.stderr)
        if heard[-1] - heard[0] > after and not pressed:
            pressed.append(heard[-1])
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, listen)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        model.fit(X, y)
        assert not pressed, "The fit swallowed the interrupt."
    except KeyboardInterrupt:
        assert not hasattr(model, "weights_"), "An interrupted fit left results behind."
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    end = time.perf_counter()
    stop = pressed[0] if pressed else end
    return np.diff([*heard, end]).max(), end - stop, stop - heard[0]


def check_interrupts(cases, arguments):
    rows = []
    for name, (model, n_rows) in cases.items():
        X, y = make_rows(n_rows)
        for size in (100, 450):  # compile first
            for_few_rows(model).fit(X[:size], y[:size])
        deaf, ending, watched = interrupt(clone(model), X, y, arguments.seconds)
        ending = max(ending, interrupt(clone(model), X, y, watched / 3)[1])
        rows.append([name, f"{n_rows:,}", round(watched, 1), round(deaf, 2), round(ending, 2)])
    print_table(["Model", "Rows", "Watched, s", "Longest unheard, s", "To end, s"], rows)
    return all(row[-2] + row[-1] < 1 for row in rows)


def check_memory(cases, arguments):
    rows, (X, y) = [], make_rows(450)
    for name, (model, _) in cases.items():
        sizes = []
        for _ in range(100):
            for_few_rows(model).fit(X, y)
            sizes.append(psutil.Process().memory_info().rss / 1e6)
        rows.append([name, round(max(sizes[:20])), round(max(sizes[20:]) - max(sizes[:20]), 1)])
    print_table(["Model", "MB in the first 20 fits", "Growth over the next 80"], rows)
    return all(row[-1] < 10 for row in rows)


FIT = """
import sys, kernelweave as kw
from sklearn.datasets import load_digits
X, y = load_digits(return_X_y=True)
for n_rows in map(int, sys.argv[1:]):  # the smaller is fitted in float64, the larger in float32
    print(n_rows, kw.MKMEDClassifier(kernels="rbf").fit(X[:n_rows], y[:n_rows]).objective_)
"""


def check_compiling(cases, arguments):
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "kernelweave")
        shutil.copytree(Path(kw.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
        # Nothing can be written below a file, which leaves numba the package's own folder alone.
        names = ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"]
        blocked = os.environ | dict.fromkeys(names, str(package / "__init__.py"))

        def at_once(*sizes):
            jobs = [
                subprocess.Popen(
                    [sys.executable, "-c", FIT, *own],
                    cwd=folder,
                    env=blocked,
                    stdout=subprocess.PIPE,
                )
                for own in sizes
            ]
            return [sorted(job.communicate()[0].splitlines()) for job in jobs]

        up, down = ("100", "500"), ("500", "100")
        found = {"Three compile at once": at_once(up, down, up), "Their cache": at_once(up)}
        shutil.rmtree(package / "_runtime" / "compiled" / "__pycache__")
        (package / "_runtime" / "compiled" / "__pycache__").touch()
        found["Nowhere to write"] = at_once(up)
    expected = found["Nowhere to write"][0]
    rows = [
        [name, len(expected) == 2 and own == [expected] * len(own)] for name, own in found.items()
    ]
    print_table(["Situation", "The same models"], rows)
    return all(row[-1] for row in rows)


def main():
    checks = {"interrupt": check_interrupts, "memory": check_memory, "compile": check_compiling}
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("check", choices=checks)
    options.add_argument("names", nargs="*", default=CASES, help=", ".join(CASES))
    options.add_argument("--seconds", type=float, default=10, help="how long to watch each fit")
    arguments = options.parse_args()
    warnings.simplefilter("ignore")
    cases = {
        name: (CASES[name][0].set_params(views=VIEWS), CASES[name][1]) for name in arguments.names
    }
    sys.exit(not checks[arguments.check](cases, arguments))


if __name__ == "__main__":
    main()
