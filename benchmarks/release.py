"""Today's code beside an earlier commit: default fits, an evaluation, one row and a cold start.

Each measurement runs in a process of its own, after small fits that load the compiled code.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from common import load, parser, print_table
from scipy.stats import gmean

import kernelweave as kw

ROOT = Path(__file__).parents[1]
SETS = ["rosmap", "metabric_5y", "cub", "landuse21", "citeseq_pbmc", "lipophilicity", "adult"]
COLD = (
    "import sys, numpy, kernelweave; kernelweave.load(sys.argv[1]).predict(numpy.load(sys.argv[2]))"
)


def problem(folder, name):
    if name != "wide":
        return load(folder, name)
    X = np.random.default_rng(0).normal(size=(1400, 12_000))
    return X, X[:, :50].sum(axis=1), None


def default(y, views):
    return (kw.MKLRegressor if y.dtype.kind == "f" else kw.MKMEDClassifier)(views)


def seconds(run, within):
    """The median time of as many runs as begin within these seconds."""
    times = []
    while sum(times) < within:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def warm_up(X, y, views):
    rows = np.random.default_rng(0).permutation(len(y))
    for size in (150, 450):
        default(y, views).fit(X[rows[:size]], y[rows[:size]]).predict(X[:1])


def fit(X, y, views):
    warm_up(X, y, views)
    model = default(y, views)
    fitting = seconds(lambda: model.fit(X, y), 4)
    model.predict(X[:1])  # which prepares the model
    return fitting, seconds(lambda: model.predict(X[:1]), 1)


def evaluate(X, y, views):
    warm_up(X, y, views)
    return seconds(lambda: kw.evaluate(default(y, views), X, y), 10)


def cold(X, y, views):
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "model.kw"), Path(folder, "row.npy")
        kw.save(default(y, views).fit(X, y), files[0])
        np.save(files[1], X[:1])
        return seconds(lambda: subprocess.run([sys.executable, "-c", COLD, *files], check=True), 10)


def lightgbm(X, y, views):
    """Stopped early on a fifth of the rows."""
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    model = (LGBMRegressor if y.dtype.kind == "f" else LGBMClassifier)(
        n_estimators=1000, verbose=-1
    )
    held = np.random.default_rng(0).random(len(y)) < 0.2
    options = {"eval_set": [(X[held], y[held])], "callbacks": [early_stopping(20, verbose=False)]}
    return seconds(lambda: model.fit(X[~held], y[~held], **options), 2)


def measured(source, job, name):
    command = [sys.executable, __file__, "--data", given.data, "--job", job.__name__, name]
    environment = os.environ | {"PYTHONPATH": str(source / "src")}
    done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE)
    return np.array(json.loads(done.stdout))


def compared(before, now, unit=1):
    return f"{before * unit:.2f}", f"{now * unit:.2f}", f"{before / now:.1f}"


def fits(earlier):
    ratios = []
    for name in given.sets:
        before, now = (measured(source, fit, name) for source in (earlier, ROOT))
        peer = f"{measured(ROOT, lightgbm, name):.1f}" if find_spec("lightgbm") else ""
        ratios += [before / now] * (name != "wide")
        yield name, *compared(before[0], now[0]), peer, *compared(before[1], now[1], 1000)
    if ratios:
        means = [f"{mean:.2f}" for mean in gmean(ratios)]
        yield "Geometric mean of the real sets", "", "", means[0], "", "", "", means[1]


def others(earlier):
    for title, job in (("`evaluate`", evaluate), ("Start, load and predict a row", cold)):
        yield title, *compared(*(measured(source, job, "rosmap") for source in (earlier, ROOT)))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--commit", default="efe0879")
    options.add_argument("--sets", nargs="*", default=[*SETS, "wide"])
    options.add_argument("--job", nargs=2, help="one measurement and its set, in this process")
    given = options.parse_args()
    warnings.simplefilter("ignore")
    if given.job:
        print(json.dumps(globals()[given.job[0]](*problem(given.data, given.job[1]))))
        sys.exit()
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", given.commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        header = ["Fit before, s", "Now", "Times as fast", "LightGBM, s"]
        header += ["One row before, ms", "Now", "Times as fast"]
        print_table(["", *header], fits(Path(folder)))
        print_table(["On rosmap", "Before, s", "Now", "Times as fast"], others(Path(folder)))
