"""The default where models tend to fail: trends, many rows, rare classes and intervals."""

import time
import warnings

import numpy as np
from common import load, load_tables, parser, print_table
from rivals import splits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import train_test_split

import kernelweave as kw

ROWS = [500, 1000, 1200, 1201, 2000, 2001, 4000, 4001, 6000, 6001, 10_000, 10_001, 20_000]


def curve(data):
    def function(n_rows, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(100_000, 20))[:n_rows]
        noise = rng.normal(0, 0.5, n_rows)
        return X, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 12] + noise

    views, test = {"first": slice(0, 10), "second": slice(10, 20)}, function(5000, 1)
    for n_rows in [*ROWS, 20_001, 50_000, 100_000]:
        start, model = time.perf_counter(), kw.MKLRegressor(views).fit(*function(n_rows, 0))
        seconds = time.perf_counter() - start
        yield f"R² on {n_rows:,} rows", f"{model.score(*test):.3f} in {seconds:.0f} s"


def trend(data):
    rng = np.random.default_rng(0)
    years = np.sort(rng.uniform(2000, 2040, 600))
    X, y = np.column_stack([years, rng.normal(size=(600, 3))]), years + rng.normal(0, 0.3, 600)
    model = kw.MKLRegressor().fit(X[years < 2020], y[years < 2020])
    yield "R² of a trend, 20 years on", f"{model.score(X[years > 2020], y[years > 2020]):.3f}"


def rare_rows(n_rows, one_in, shift, seed):
    y = np.arange(n_rows) % one_in == 0
    X = np.random.default_rng(seed).normal(size=(n_rows, 20))
    X[y, :4] += shift
    return X, y


def rare(data):
    def over_seeds(measure, n_rows, one_in, shift, make=kw.MKMEDClassifier):
        X, y = rare_rows(15_000, one_in, shift, 99)
        models = (make().fit(*rare_rows(n_rows, one_in, shift, seed)) for seed in range(3))
        return ", ".join(f"{measure(model, X, y):.3f}" for model in models)

    def loss(model, X, y):
        return log_loss(y, model.predict_proba(X)) / log_loss(y, np.full(len(y), y.mean()))

    def rate(model, X, y):
        return model.predict_proba(X)[:, 1].mean() / y.mean()

    def recalls(model, X, y):
        return balanced_accuracy_score(y, model.predict(X))

    def auc(model, X, y):
        return roc_auc_score(y, model.decision_function(X))

    def balanced():
        return kw.MKMEDClassifier(class_weight="balanced")

    for one_in in (5, 50):
        yield f"Noise, 1 in {one_in}: log loss over the prior's", over_seeds(loss, 1000, one_in, 0)
    for n_rows in (1950, 2100):
        name = f"1 in 150 of {n_rows:,} rows"
        yield f"{name}: mean probability over the rate", over_seeds(rate, n_rows, 150, 1.25)
        yield f"{name}: the same on noise", over_seeds(rate, n_rows, 150, 0)
        yield f"{name}: balanced accuracy", over_seeds(recalls, n_rows, 150, 1.25, balanced)
    yield "60 in 12,000: AUC", over_seeds(auc, 12_000, 200, 1.25)
    yield "The same by logistic regression", over_seeds(auc, 12_000, 200, 1.25, LogisticRegression)


def intervals(data):
    for name in ("gdsc", "wheat", "lipophilicity"):
        (X, y, views), covered = load(data, name), []
        for train, test in splits(X, y, 0):
            model = kw.MKLRegressor(views).fit(X[train], y[train])
            bounds = (model.predict_interval(X[test], level).T for level in (0.8, 0.9))
            covered.append([np.mean((low <= y[test]) & (y[test] <= high)) for low, high in bounds])
        shares = ", ".join(f"{100 * share:.1f}" for share in np.mean(covered, axis=0))
        yield f"{name}: coverage of 80% and 90% intervals", shares


def whole_sets(data):
    for name in ("adult", "hiv"):
        tables, others = load_tables(data, name)
        X, y, views = kw.join_views(tables, others["y"])
        test = others["is_test" if name == "adult" else "test"]
        train = ~(test | others.get("valid", False))
        start, model = time.perf_counter(), kw.MKMEDClassifier(views).fit(X[train], y[train])
        seconds = time.perf_counter() - start
        auc = roc_auc_score(y[test], model.decision_function(X[test]))
        yield f"All of {name}: AUC", f"{auc:.4f} in {seconds:.0f} s"
    X, y, views = load(data, "lipophilicity")
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    errors = kw.MKLRegressor(views).fit(X, y).predict(X_test) - y_test
    yield "80% of lipophilicity: RMSE", f"{np.sqrt(np.mean(errors**2)):.3f}"


PARTS = {part.__name__: part for part in (trend, rare, intervals, whole_sets, curve)}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    given = options.parse_args()
    warnings.filterwarnings("ignore", "With so many rows")
    print_table(["", "Result"], (row for name in given.only for row in PARTS[name](given.data)))
