"""The default model's speed, and how it bears noise, missing views, groups and regression."""

from functools import partial

import numpy as np
from common import load, load_tables, median_seconds, parser, print_table
from default_accuracy import himalaya_ridge, view_kernels
from sklearn.metrics import r2_score, recall_score
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import kernelweave as kw


def split(X, y, size=0.5):
    return train_test_split(X, y, train_size=size, stratify=y, random_state=0)


def speed(folder):
    X, y, views = load(folder, "mfeat")
    X, _, y, _ = split(X, y, 600)
    grid = {"C": [0.1, 1, 10, 100], "gamma": np.array([0.25, 1, 4]) / (2 * X.shape[1])}
    peer = partial(GridSearchCV(SVC(), grid, cv=5).fit, scale(X), y)
    ours = partial(kw.MKMEDClassifier(views).fit, X, y)
    seconds = median_seconds({"peer": peer, "ours": ours}, repeats=3)
    yield "600 mfeat rows: the default fit, s", f"{seconds['ours']:.2f}"
    yield (
        "As a share of a 12-point, 5-fold search of SVC",
        f"{seconds['ours'] / seconds['peer']:.2f}",
    )


def noise(folder):
    tables, others = load_tables(folder, "mfeat")
    rng = np.random.default_rng(0)
    added = {f"noise{k}": rng.normal(size=(len(others["y"]), 50)) for k in range(20)}
    X, y, views = kw.join_views(tables | added, others["y"])
    train, test, y, truth = split(X, y)
    model = kw.MKMEDClassifier(views).fit(train, y)
    yield "mfeat with 20 noise views: accuracy, %", f"{100 * model.score(test, truth):.1f}"
    yield "Weight on the noise, %", f"{100 * sum(model.view_weights_[name] for name in added):.1f}"


def missing(folder):
    X, y, views = load(folder, "mfeat")
    absent = np.random.default_rng(0).random((len(y), len(views))) < 0.3
    absent[absent.all(axis=1), 0] = False
    for rows, columns in zip(absent.T, views.values(), strict=True):
        X[rows, columns] = np.nan
    train, test, y, truth = split(X, y)
    model = kw.MKMEDClassifier(views).fit(train, y)
    yield "mfeat with 30% of views missing: accuracy, %", f"{100 * model.score(test, truth):.1f}"
    yield "Mean confidence, %", f"{100 * model.predict_proba(test).max(axis=1).mean():.1f}"


def patients(_):
    groups = np.repeat(np.arange(60), 3)
    y, shares = groups % 2, {"with": [], "without": []}
    for rng in map(np.random.default_rng, range(20)):
        identity = rng.normal(size=(60, 20))[groups] + 0.1 * rng.normal(size=(180, 20))
        tables = {"weak": rng.normal(size=(180, 10)) + 0.35 * y[:, None], "identity": identity}
        for name, given in (("with", groups), ("without", None)):
            shares[name].append(
                kw.MKMEDClassifier().fit(tables, y, groups=given).view_weights_["identity"]
            )
    for name, values in shares.items():
        yield (
            f"Weight on a patient-identifying view {name} groups, %",
            f"{100 * np.mean(values):.0f}",
        )


def imbalance(folder):
    X, y, views = load(folder, "ads")
    train, test, y, truth = split(X, y, 600)
    for choice in (None, "balanced"):
        found = kw.MKMEDClassifier(views, class_weight=choice).fit(train, y).predict(test)
        recall = recall_score(truth, found, pos_label=np.bincount(y).argmin())
        yield (
            f"ads: recall of the rare class with class_weight={choice!r}, %",
            f"{100 * recall:.1f}",
        )


def regression(folder):
    for name, target in (
        ("nutrimouse", "lipid"),
        ("breast_tcga", "protein"),
        ("breast_tcga", "mirna"),
    ):
        tables, _ = load_tables(folder, name)
        Y = scale(tables.pop(target))
        X, views = kw.join_views(tables)
        ours, theirs = np.zeros((2, *Y.shape))
        for train, test in KFold(5, shuffle=True, random_state=0).split(X):
            ours[test] = kw.MKLRegressor(views).fit(X[train], Y[train]).predict(X[test])
            widths = [view_kernels(X[train], X[test], views, False, s) for s in (0.25, 1, 4)]
            theirs[test] = himalaya_ridge(np.concatenate(widths), Y[train])
        scores = f"{r2_score(Y, ours):.3f} / {r2_score(Y, theirs):.3f}"
        yield f"{name}, {target} from the other views: R², ours / himalaya", scores


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (speed, noise, missing, patients, imbalance, regression)
    }
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = options.parse_args()
    print_table(
        ["", "Result"], (row for name in arguments.only for row in parts[name](arguments.data))
    )
