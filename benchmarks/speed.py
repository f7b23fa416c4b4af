"""How fast are an exact fit and a prediction, beside other libraries?"""

import time
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from unittest.mock import patch

import numpy as np
from joblib import cpu_count
from sklearn import config_context
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import kernelweave as kw
from benchmarks.serving import serving, serving_raw
from benchmarks.shared.data import Data, joined, load, load_adult, load_fashion, load_tables
from benchmarks.shared.measuring import (
    allocated_megabytes,
    in_new_process,
    median_seconds,
    peak_megabytes,
    restart_peak,
    seconds,
)
from benchmarks.shared.models import UNSCALED, default, himalaya_classes
from benchmarks.shared.output import percent, table
from kernelweave.kernels import RBF
from kernelweave.weights import EasyMKL

THIRDS = {str(k): slice(784 * k // 3, 784 * (k + 1) // 3) for k in range(3)}
QUARTERS = {str(k): slice(196 * k, 196 * (k + 1)) for k in range(4)}
SHIRTS = (0, 6)  # the two classes of Fashion-MNIST that are hardest to tell apart

# A contender takes the training rows and the new rows, and returns its predictions.


def contender(model):
    return lambda train, new: model.fit(train.X, train.y).predict(new)


def on_one_kernel(gamma, C):
    def svc(module, train, new):
        model = import_module(module).SVC(gamma=gamma, C=C, cache_size=4000)
        return model.fit(train.X, train.y).predict(new)

    settings = {"kernels": RBF(gamma), "multiclass": "ovo", "rank": None, "max_memory": "4GB"}
    return {
        "scikit-learn-intelex": partial(svc, "sklearnex.svm"),
        "LIBSVM": partial(svc, "sklearn.svm"),
        "kernelweave, hinge": contender(kw.MKLClassifier(C=C, **settings, **UNSCALED)),
        "kernelweave, MED": contender(kw.MKMEDClassifier(c=C, **settings, **UNSCALED)),
    }


def on_thirds(**settings):
    return contender(kw.MKLClassifier(THIRDS, kernels=RBF(0.03), rank=None, **settings, **UNSCALED))


def in_a_gigabyte(**settings):
    return contender(kw.MKMEDClassifier(QUARTERS, rank=None, max_memory="1GB", **settings))


def three_kernels(rows, known):
    return [rbf_kernel(rows[:, own], known[:, own], gamma=0.03) for own in THIRDS.values()]


def mklpy(train, new):
    from MKLpy import algorithms

    known = train.X.astype(float)
    model = algorithms.EasyMKL(lam=0.1, learner=SVC(C=10))
    model.fit(three_kernels(known, known), train.y)
    return np.asarray(model.predict(three_kernels(new.astype(float), known)))


def himalaya(train, new):
    kernels = three_kernels(np.vstack([train.X, new]), train.X)
    return himalaya_classes(np.array(kernels), train.y)


CASE_DATA = {
    "fashion": partial(load_fashion, n_rows=20_000),
    "adult": load_adult,
    "easymkl": partial(load_fashion, n_rows=3000, classes=SHIRTS),
    "ridge": partial(load_fashion, n_rows=1000, classes=SHIRTS),
    "gigabyte": load_fashion,
}
CONTENDERS = {
    "fashion": on_one_kernel(gamma=0.01, C=10),
    "adult": on_one_kernel(gamma=0.05, C=4),
    "easymkl": {"MKLpy": mklpy, "kernelweave": on_thirds(weights=EasyMKL(0.1), C=10)},
    "ridge": {"himalaya": himalaya, "kernelweave": on_thirds(loss="squared_error")},
    "gigabyte": {
        "kernelweave, an RBF a view": in_a_gigabyte(kernels="rbf", scale=None, calibrate=False),
        "kernelweave, defaults": in_a_gigabyte(),
    },
}


def is_ours(name):
    return name.startswith("kernelweave")


@dataclass(order=True)
class Run:
    """One fit and prediction. The megabytes are the peak above the warmed-up process."""

    seconds: float
    megabytes: float
    accuracy: float


def run_contender(options, case, name):
    predict = CONTENDERS[case][name]
    train, test = CASE_DATA[case](options)
    predict(train[: min(len(train) // 4, 5500)], test.X[:500])
    time.sleep(0.2)
    resident = restart_peak()
    start = time.perf_counter()
    predictions = predict(train, test.X)
    spent = time.perf_counter() - start
    return Run(spent, peak_megabytes() - resident, np.mean(predictions == test.y))


def peers(options):
    """Large fits against LIBSVM, scikit-learn-intelex, MKLpy and himalaya, each in a process."""
    header = ["Case", "Contender", "Seconds", "Times the fastest peer", "Peak MB", "Accuracy, %"]
    with table(*header) as row:
        for case in options.chosen_sets(CONTENDERS):
            turns = {name: [] for name in options.chosen_methods(CONTENDERS[case])}
            for _ in range(options.repeats(3)):
                for name, own in turns.items():
                    own.append(in_new_process(run_contender, options, case, name))
            runs = {name: sorted(own)[len(own) // 2] for name, own in turns.items()}
            theirs = [run.seconds for name, run in runs.items() if not is_ours(name)]
            for name, run in runs.items():
                ratio = f"{min(theirs) / run.seconds:.2f}" if theirs else ""
                accuracy = percent(run.accuracy, 2)
                row(case, name, f"{run.seconds:.2f}", ratio, f"{run.megabytes:.0f}", accuracy)


def products(options):
    """Matrix products' share of those fits, and how near the machine's best they run."""
    with table("Case", "Contender", "Products, % of time", "GFLOP/s") as row:
        for case in options.chosen_sets(CONTENDERS):
            train, test = CASE_DATA[case](options)
            for name, predict in CONTENDERS[case].items():
                if not is_ours(name) or name.endswith("defaults"):
                    continue
                predict(train[:1500], test.X[:100])
                best = best_product_rate(options.rows(3000))
                time.sleep(0.3)
                share, rate = product_share_and_rate(partial(predict, train, test.X))
                row(case, name, percent(share, 0), f"{rate / 1e9:.0f} of {best / 1e9:.0f}")


def best_product_rate(size):
    """The best of five large float32 products on all cores, in operations a second."""
    first, second = np.random.default_rng(0).random((2, size, size), np.float32)
    return 2 * size**3 / min(seconds(np.matmul, first, second) for _ in range(5))


def product_share_and_rate(work):
    """The share of all cores' time that the kernels' products take, and their rate."""
    from kernelweave._kernels.measures import Dot  # no public name shows the products

    untimed = Dot.pairs
    calls = []

    def timed(measure, left, right):
        start = time.perf_counter()
        tile = untimed(measure, left, right)
        calls.append((time.perf_counter() - start, 2 * tile.size * left.values.shape[1]))
        return tile

    with patch.object(Dot, "pairs", timed):
        whole = seconds(work)
    on_all_threads, operations = np.sum(calls, axis=0)
    in_products = on_all_threads / cpu_count()
    return in_products / whole, operations / in_products


def search(options):
    """The default fit to 600 rows of mfeat, against a grid search of SVC."""
    data = load(options, "mfeat")
    train, _ = data.divided(min(600, len(data) // 2))
    grid = {"C": [0.1, 1, 10, 100], "gamma": np.array([0.25, 1, 4]) / (2 * train.X.shape[1])}
    fits = {
        "peer": partial(GridSearchCV(SVC(), grid, cv=5).fit, scale(train.X), train.y),
        "ours": partial(default(train).fit, train.X, train.y),
    }
    spent = median_seconds(fits, options.repeats(3))
    with table("", "Result") as row:
        row(f"{len(train)} mfeat rows: the default fit, s", f"{spent['ours']:.2f}")
        share = spent["ours"] / spent["peer"]
        row("As a share of a 12-point, 5-fold search of SVC", f"{share:.2f}")


def ridge(options):
    """Exact ridge regression on many rows against KernelRidge, and the default by size."""

    def make_rows(n_rows):
        n_rows = options.rows(n_rows)
        rng = np.random.default_rng(0)
        X = rng.standard_normal((n_rows + 2000, 12))
        y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + 0.01 * rng.standard_normal(len(X))
        data = Data(X, y)
        return data[:n_rows], data[n_rows:]

    def cells(model, n_rows, n_warming=500):
        warming, _ = make_rows(n_warming)
        model.fit(warming.X, warming.y)
        train, test = make_rows(n_rows)
        spent = seconds(model.fit, train.X, train.y)
        gap = ""
        if isinstance(model, kw.MKLRegressor):
            gap = f"{model.duality_gap_:.0e}, {model.converged_}"
        return f"{len(train):,}", f"{spent:.1f}", f"{model.score(test.X, test.y):.4f}", gap

    gamma = 0.02
    C = 10_000
    ours = kw.MKLRegressor(kernels=RBF(gamma), C=C, scale=None, normalize=None, rank=None)
    theirs = KernelRidge(alpha=1 / (2 * C), kernel="rbf", gamma=gamma)
    with table("Contender", "Rows", "Seconds", "R²", "Duality gap, converged") as row:
        for n_rows in options.steps([12_000, 16_000]):
            row("kernelweave", *cells(ours, n_rows, n_warming=6500))  # for the same solver
            row("KernelRidge", *cells(theirs, n_rows))
        for n_rows in options.steps([5000, 10_000, 20_000, 40_000]):
            row("kernelweave, defaults", *cells(kw.MKLRegressor(), n_rows))


def stored(options):
    """The solver and the whole fit on a stored kernel, as times as fast as LIBSVM."""
    adult, _ = load_adult(options, dtype=float)
    usps = load(options, "usps").shuffled()
    sets = [
        ("adult", adult, 0.05),
        ("usps, odd against even", Data(usps.X / 255, usps.y % 2), 0.02),
    ]
    header = ["Data", "Rows", "LIBSVM, ms", "Solver, hinge", "Solver, MED", "Whole fit, hinge"]
    with table(*header) as row:
        for name, data, gamma in sets:
            for size in options.steps([500, 1000, 2000, 4000, 8000]):
                fits = stored_kernel_fits(rbf_kernel(data.X[:size], gamma=gamma), data.y[:size])
                spent = median_seconds(fits, options.repeats(3), burst=max(2000 // size, 1) ** 2)
                ratios = [
                    spent["SVC, unchecked"] / spent["solver, hinge"],
                    spent["SVC, unchecked"] / spent["solver, MED"],
                    spent["SVC"] / spent["estimator"],
                ]
                libsvm = f"{1e3 * spent['SVC, unchecked']:.1f}"
                row(name, size, libsvm, *(f"{ratio:.1f}" for ratio in ratios))


def stored_kernel_fits(kernel, y):
    """The calls to time. The solver has float32, which is also what LIBSVM caches."""
    # No public name runs the solver alone.
    from kernelweave._gram.matrix import StoredMatrix
    from kernelweave._runtime.resources import Resources
    from kernelweave._solvers.losses import MED, Hinge
    from kernelweave._solvers.pairs import solve_pairs

    single = kernel.astype(np.float32)
    svc = SVC(kernel="precomputed", C=4, cache_size=2000)
    estimator = kw.MKLClassifier(kernels="precomputed", C=4, normalize=None, calibrate=False)

    def solve(loss):
        with Resources() as resources:
            dual = loss.dual(2.0 * y - 1, np.ones(len(y)))
            return solve_pairs(StoredMatrix(single, resources), dual, None, 1e-3, 10**8)

    def unchecked_svc():
        with config_context(assume_finite=True):
            return svc.fit(kernel, y)

    return {
        "SVC, unchecked": unchecked_svc,
        "solver, hinge": partial(solve, Hinge(4.0)),
        "solver, MED": partial(solve, MED(4.0)),
        "SVC": partial(svc.fit, kernel, y),
        "estimator": partial(estimator.fit, kernel, y),
    }


def views(options):
    """A fit to mfeat's six views at fixed settings, and one row's prediction, against SVC."""
    data = load(options, "mfeat")
    model = default(data, kernels="rbf", scale="standard", weights="uniform", c=8, calibrate=False)

    def by_hand():
        tables = [scale(data.X[:, columns]) for columns in data.views.values()]
        total = sum(rbf_kernel(view, gamma=0.5 / view.shape[1]) for view in tables)
        SVC(kernel="precomputed", C=8).fit(total / len(tables), data.y)

    standard = scale(data.X)
    svc = SVC(C=8).fit(standard, data.y)
    fits = {"peer": by_hand, "ours": partial(model.fit, data.X, data.y)}
    rows = {"peer": partial(svc.predict, standard[:1]), "ours": partial(model.predict, data.X[:1])}
    by_work = {
        "fit": median_seconds(fits, options.repeats(5)),
        "predict one row": median_seconds(rows, options.repeats(5), burst=200),
    }
    with table("mfeat", "SVC, ms", "MKMED, ms", "Times as fast") as row:
        for work, spent in by_work.items():
            ratio = spent["peer"] / spent["ours"]
            row(work, f"{1e3 * spent['peer']:.2f}", f"{1e3 * spent['ours']:.2f}", f"{ratio:.1f}")
    peak = allocated_megabytes(model.fit, data.X, data.y)
    matrix = 8 * len(data) ** 2 / 1e6
    print(f"The fit allocates {peak:.0f} MB at its peak; an n × n float64 is {matrix:.0f} MB.\n")


def coupled(options):
    """MVMED and SVM-2K on 2,000 rows, over the summed times of fitting each view alone."""
    names = options.chosen_sets(["mfeat", "wikipedia", "ads", "adult"])
    sets = [load_tables(options, name) for name in names]
    fixed = {"kernels": "rbf", "calibrate": False}

    def ratios(together, alone, n_views=None):
        for tables, others in sets:
            rows = np.random.default_rng(0).permutation(len(others["y"]))[:2000]
            kept = {view: tables[view][rows] for view in list(tables)[:n_views]}
            yield f"{coupling_cost(options, together, alone, kept, others['y'][rows]):.1f}"

    with table("Model", *names) as row:
        for c in options.steps([2, 8, 32]):
            together = kw.MVMEDClassifier(c=c, **fixed)
            row(f"MVMED, c = {c}", *ratios(together, kw.MKMEDClassifier(c=c, **fixed)))
        for C, D in options.steps([(1, 0.1), (1, 1), (1, 10), (10, 0.1), (10, 10)]):
            together = kw.SVM2KClassifier(C=C, D=D, **fixed)
            alone = kw.MKLClassifier(C=C, **fixed)
            row(f"SVM-2K, C = {C}, D = {D}", *ratios(together, alone, n_views=2))


def coupling_cost(options, together, alone, tables, y):
    data = joined(tables, y)
    together.set_params(views=data.views)
    fits = {
        "alone": lambda: [alone.fit(view, y) for view in tables.values()],
        "together": partial(together.fit, data.X, y),
    }
    spent = median_seconds(fits, options.repeats(3))
    return spent["together"] / spent["alone"]


def coupled_large(options):
    """Exact MVMED at its defaults on 20,000 rows of adult, scored on the later rows."""
    data = load(options, "adult")
    n_rows = min(20_000, len(data) // 2)
    train = data[:n_rows]
    test = data[n_rows:]
    model = kw.MVMEDClassifier(data.views, max_memory="3GB")
    model.fit(train.X[:5500], train.y[:5500])  # loads the compiled code
    spent = seconds(model.fit, train.X, train.y)
    accuracy = percent(model.score(test.X, test.y), 2)
    with table("Rows", "Seconds", "c", "Duality gap", "Accuracy, %") as row:
        row(f"{n_rows:,}", f"{spent:.1f}", model.c_, f"{model.duality_gap_:.0e}", accuracy)


PARTS = {
    "peers": peers,
    "products": products,
    "search": search,
    "ridge": ridge,
    "stored": stored,
    "views": views,
    "coupled": coupled,
    "coupled-large": coupled_large,
    "serving": serving,
    "serving-raw": serving_raw,
}
