"""How does the default bear the data on which models tend to fail?"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss, recall_score, roc_auc_score
from sklearn.model_selection import KFold

import kernelweave as kw
from benchmarks.shared.data import Data, joined, load, load_suite_table, load_tables, rival_splits
from benchmarks.shared.measuring import seconds
from benchmarks.shared.models import default, fitted_default
from benchmarks.shared.output import percent, table


def noise(options):
    """Twenty views of noise beside mfeat's six."""
    tables, others = load_tables(options, "mfeat")
    y = others["y"]
    rng = np.random.default_rng(0)
    added = {f"noise{k}": rng.normal(size=(len(y), 50)) for k in range(20)}
    train, test = joined(tables | added, y).divided(0.5)
    model = fitted_default(train)
    with table("", "Result") as row:
        row("mfeat with 20 noise views: accuracy, %", percent(model.score(test.X, test.y)))
        row("Weight on the noise, %", percent(sum(model.view_weights_[name] for name in added)))


def missing(options):
    """Three in ten of mfeat's views missing, at random."""
    data = load(options, "mfeat")
    absent = np.random.default_rng(0).random((len(data), len(data.views))) < 0.3
    absent[absent.all(axis=1), 0] = False
    for rows, columns in zip(absent.T, data.views.values(), strict=True):
        data.X[rows, columns] = np.nan
    train, test = data.divided(0.5)
    model = fitted_default(train)
    with table("", "Result") as row:
        row("mfeat with 30% of views missing: accuracy, %", percent(model.score(test.X, test.y)))
        row("Mean confidence, %", percent(model.predict_proba(test.X).max(axis=1).mean()))


def patients(options):
    """A view that only tells which patient a row is from, with and without groups."""
    patient = np.repeat(np.arange(60), 3)
    y = patient % 2
    with table("", "Result") as row:
        for name, groups in {"with": patient, "without": None}.items():
            shares = []
            for seed in range(options.repeats(20)):
                rng = np.random.default_rng(seed)
                identity = rng.normal(size=(60, 20))[patient] + 0.1 * rng.normal(size=(180, 20))
                weak = rng.normal(size=(180, 10)) + 0.35 * y[:, None]
                model = kw.MKMEDClassifier()
                model.fit({"weak": weak, "identity": identity}, y, groups=groups)
                shares.append(model.view_weights_["identity"])
            title = f"Weight on a patient-identifying view {name} groups, %"
            row(title, percent(np.mean(shares), 0))


def imbalance(options):
    """The rare class of ads, with and without balanced weights."""
    data = load(options, "ads")
    train, test = data.divided(min(600, len(data) // 2))
    rare_class = np.bincount(train.y).argmin()
    with table("", "Result") as row:
        for choice in (None, "balanced"):
            predictions = fitted_default(train, class_weight=choice).predict(test.X)
            recall = recall_score(test.y, predictions, pos_label=rare_class)
            row(f"ads: recall of the rare class with class_weight={choice!r}, %", percent(recall))


def trend(options):
    """A trend, twenty years past the training rows."""
    rng = np.random.default_rng(0)
    years = np.sort(rng.uniform(2000, 2040, 600))
    X = np.column_stack([years, rng.normal(size=(600, 3))])
    data = Data(X, years + rng.normal(0, 0.3, 600))
    model = fitted_default(data[years < 2020])
    later = data[years > 2020]
    with table("", "Result") as row:
        row("R² of a trend, 20 years on", f"{model.score(later.X, later.y):.3f}")


def rare(options):
    """Probabilities and rankings of a rare class, for each of three seeds."""

    def make_rows(n_rows, one_in, shift, seed):
        y = np.arange(options.rows(n_rows)) % one_in == 0
        X = np.random.default_rng(seed).normal(size=(len(y), 20))
        X[y, :4] += shift
        return Data(X, y)

    def over_seeds(measure, n_rows, one_in, shift=1.25, make=default):
        test = make_rows(15_000, one_in, shift, seed=99)
        figures = []
        for seed in range(options.repeats(3)):
            train = make_rows(n_rows, one_in, shift, seed)
            model = make(train).fit(train.X, train.y)
            figures.append(f"{measure(model, test):.3f}")
        return ", ".join(figures)

    def loss(model, test):
        prior = np.full(len(test), test.y.mean())
        return log_loss(test.y, model.predict_proba(test.X)) / log_loss(test.y, prior)

    def rate(model, test):
        return model.predict_proba(test.X)[:, 1].mean() / test.y.mean()

    def recalls(model, test):
        return balanced_accuracy_score(test.y, model.predict(test.X))

    def auc(model, test):
        return roc_auc_score(test.y, model.decision_function(test.X))

    balanced = partial(default, class_weight="balanced")
    with table("", "Result") as row:
        for one_in in (5, 50):
            figures = over_seeds(loss, 1000, one_in, shift=0)
            row(f"Noise, 1 in {one_in}: log loss over the prior's", figures)
        for n_rows in (1950, 2100):
            name = f"1 in 150 of {n_rows:,} rows"
            row(f"{name}: mean probability over the rate", over_seeds(rate, n_rows, 150))
            row(f"{name}: the same on noise", over_seeds(rate, n_rows, 150, shift=0))
            row(f"{name}: balanced accuracy", over_seeds(recalls, n_rows, 150, make=balanced))
        row("60 in 12,000: AUC", over_seeds(auc, 12_000, 200))
        figures = over_seeds(auc, 12_000, 200, make=lambda data: LogisticRegression())
        row("The same by logistic regression", figures)


def intervals(options):
    """The coverage of a regressor's prediction intervals."""

    def coverage(model, test, level):
        low, high = model.predict_interval(test.X, level).T
        return np.mean((low <= test.y) & (test.y <= high))

    with table("Coverage, %", "At 80%", "At 90%") as row:
        for name in options.chosen_sets(["gdsc", "wheat", "lipophilicity"]):
            covered = []
            for train, test in rival_splits(options, load(options, name)):
                model = fitted_default(train)
                covered.append([coverage(model, test, level) for level in (0.8, 0.9)])
            row(name, *map(percent, np.mean(covered, axis=0)))


def is_covered(model, test):
    low, high = model.predict_interval(test.X).T
    return (low <= test.y) & (test.y <= high)


def fifths(options):
    """The coverage of 90% intervals in the worst fifth of the predictions, on larger tables."""
    paths = sorted((options.folder("suites") / "tables").glob("*.parquet"))
    tables = {path.stem: load_suite_table(path) for path in paths}
    names = [name for name, data in tables.items() if data.is_regression and len(data) >= 2000]
    with table("Coverage, %", "1,500 rows", "Worst fifth", "4,000 rows", "Worst fifth") as row:
        found = []
        for name in options.chosen_sets(names):
            train, test = next(tables[name].splits(KFold(5, shuffle=True, random_state=0)))
            shares = []
            for n_rows in (1500, 4000):
                model = fitted_default(train[: options.rows(n_rows)])
                in_order = is_covered(model, test)[np.argsort(model.predict(test.X))]
                shares += [in_order.mean(), min(map(np.mean, np.array_split(in_order, 5)))]
            row(name, *map(percent, shares))
            found.append(shares)
        row("Mean", *map(percent, np.mean(found, axis=0)))


def later(options):
    """The coverage of 90% intervals on rows that are dated after all the training rows."""

    def walk(step, seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.normal(size=(500, 2)), columns=["a", "b"])
        level = rng.normal(0, step, 500).cumsum()
        y = X["a"] + np.sin(2 * X["b"]) + level + rng.normal(0, 0.3, 500)
        data = Data(X.assign(day=pd.date_range("2020", periods=500)), y.to_numpy())
        return is_covered(fitted_default(data[:400]), data[400:]).mean()

    frame = pd.read_csv(options.folder("data") / "studies" / "bikes.csv.gz", parse_dates=["when"])
    bikes = Data(frame.drop(columns="cnt"), frame["cnt"].to_numpy(float))
    with table("", "Coverage, %") as row:
        for step in (0, 0.03, 0.1, 0.3):
            shares = [walk(step, seed) for seed in range(options.repeats(40))]
            row(f"A random walk with steps of {step}", percent(np.mean(shares)))
        for end in (4000, 8000, 15_000):
            model = fitted_default(bikes[end - options.rows(4000) : end])
            row(f"bikes after row {end:,}", percent(is_covered(model, bikes[end:][:720]).mean()))


def curve(options):
    """R² as the rows grow, on both sides of each size at which the fit changes its ways."""

    def make_rows(n_rows, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(100_000, 20))[: options.rows(n_rows)]
        y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 12] + rng.normal(0, 0.5, len(X))
        return Data(X, y, {"first": slice(0, 10), "second": slice(10, 20)})

    sizes = [500, 1000]
    for boundary in (1200, 2000, 4000, 6000, 10_000, 20_000):
        sizes += [boundary, boundary + 1]
    sizes += [50_000, 100_000]
    test = make_rows(5000, seed=1)
    with table("Rows", "R²", "Seconds") as row:
        for n_rows in options.steps(sizes):
            train = make_rows(n_rows, seed=0)
            model = default(train)
            time = seconds(model.fit, train.X, train.y)
            row(f"{len(train):,}", f"{model.score(test.X, test.y):.3f}", f"{time:.0f}")


PARTS = {
    "noise": noise,
    "missing": missing,
    "patients": patients,
    "imbalance": imbalance,
    "trend": trend,
    "rare": rare,
    "intervals": intervals,
    "fifths": fifths,
    "later": later,
    "curve": curve,
}
