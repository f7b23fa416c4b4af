"""MKLSurvival against Cox models and a survival forest, on five cohorts; and on 100,000 rows."""

import resource
import time
import warnings

import numpy as np
import pandas as pd
from common import load_tables, parser, print_table
from sklearn.model_selection import StratifiedShuffleSplit

import kernelweave as kw

SETS = ["nki70", "gse1992", "tcga_brca", "aml", "support2"]


def load(folder, name):
    tables, others = load_tables(folder, f"{name}_surv")
    X, views = kw.join_views(tables)
    y = np.rec.fromarrays([others["event"] > 0, others["time"] * 1.0], names="event,time")
    return X, np.asarray(y), views


def ridge_cox(views):
    return kw.MKLSurvival(kernels="linear", scale="standard")


def forest(views):
    from sksurv.ensemble import RandomSurvivalForest

    return RandomSurvivalForest(200, min_samples_leaf=10, n_jobs=-1, random_state=0)


METHODS = {"kernelweave": kw.MKLSurvival, "Ridge Cox": ridge_cox, "Survival forest": forest}


def score(make, X, y, views, seed):
    """Harrell's C in %, and the seconds of a fit."""
    train, found = min(2 * len(y) // 3, 1000), []
    sizes = {"train_size": train, "test_size": min(len(y) - train, 2000)}
    for train, test in StratifiedShuffleSplit(5, **sizes, random_state=seed).split(X, y["event"]):
        start = time.perf_counter()
        model = make(views).fit(X[train], y[train])
        seconds = time.perf_counter() - start
        found.append((100 * model.score(X[test], y[test]), seconds))
    return np.mean(found, axis=0)[0], np.median(found, axis=0)[1]


def rows(methods, sets, seed):
    for name, make in methods.items():
        found = np.array([score(make, *data, seed) for data in sets])
        yield name, *(f"{c:.1f}, {s:.2f} s" for c, s in found), f"{found[:, 0].mean():.1f}"


def large(n_rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows + 5000, 40))
    risks = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 20] * X[:, 21] / 2
    ends, lost = random.exponential(np.exp(-risks)), random.exponential(2, len(X))
    y = pd.DataFrame({"time": np.minimum(ends, lost).round(2), "event": ends <= lost})
    start = time.perf_counter()
    model = kw.MKLSurvival({"a": slice(0, 20), "b": slice(20, 40)}).fit(X[:n_rows], y[:n_rows])
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        f"{n_rows:,}",
        f"{seconds:.0f} s",
        f"{peak / 1e3:.0f} MB",
        f"{model.score(X[n_rows:], y[n_rows:]):.3f}",
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", default=[""], help="the first words of some rows")
    options.add_argument("--seed", type=int, default=0, help="of the splits")
    options.add_argument("--rows", type=int, help="fit this many simulated rows instead")
    given = options.parse_args()
    warnings.simplefilter("ignore")
    if given.rows:
        print_table(["Rows", "Time", "Peak memory", "C"], [large(given.rows)])
    else:
        methods = {
            name: make for name, make in METHODS.items() if name.startswith(tuple(given.only))
        }
        sets = [load(given.data, name) for name in SETS]
        print_table(["", *SETS, "Mean"], rows(methods, sets, given.seed))
