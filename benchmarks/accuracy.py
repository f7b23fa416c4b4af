"""How accurate is the default, beside its rivals?"""

from functools import partial

import numpy as np
from sklearn.metrics import (
    log_loss,
    mean_squared_error,
    r2_score,
    roc_auc_score,
    root_mean_squared_error,
)
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    ShuffleSplit,
    StratifiedShuffleSplit,
    train_test_split,
)
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import kernelweave as kw
from benchmarks.shared import models
from benchmarks.shared.data import (
    RAW_TARGETS,
    Data,
    joined,
    load,
    load_raw,
    load_tables,
    rival_splits,
)
from benchmarks.shared.measuring import seconds
from benchmarks.shared.options import is_installed
from benchmarks.shared.output import percent, table

RIVALS = {
    "kernelweave": models.default,
    "Ridge or logistic": models.ridge,
    "Lasso": models.lasso,
    "Forest": models.forest,
    "LightGBM": partial(
        models.lightgbm,
        n_estimators=200,
        learning_rate=0.05,
        num_leaves=8,
        colsample_bytree=0.3,
        max_bin=63,
    ),
}


def rivals(options):
    """Eight real sets, against the models that a user would try just in case."""
    names = ["rosmap", "metabric_5y", "cub", "landuse21", "adult", "gdsc", "wheat", "lipophilicity"]
    print_rivals(options, {name: load(options, name) for name in options.chosen_sets(names)})


def noisy(options):
    """The same rivals on three small sets with 2,000 columns of noise."""
    sets = {}
    for name in options.chosen_sets(["pima", "ionosphere", "sonar"]):
        data = load(options, name)
        noise = np.random.default_rng(0).normal(size=(len(data), options.rows(2000)))
        sets[name] = Data(np.hstack([data.X, noise]), data.y)
    print_rivals(options, sets)


def print_rivals(options, sets):
    methods = options.chosen_methods(RIVALS)
    with table("", *sets, "Mean") as row:
        for name, make in methods.items():
            found = np.array([score_and_loss(options, make, data) for data in sets.values()])
            cells = [f"{percent(score)}, {loss:.3f}" for score, loss in found]
            row(name, *cells, percent(found[:, 0].mean(), 2))


def score_and_loss(options, make, data):
    """The mean accuracy and log loss, or R² and squared error."""
    found = []
    for train, test in rival_splits(options, data):
        model = make(train).fit(train.X, train.y)
        if data.is_regression:
            loss = mean_squared_error(test.y, model.predict(test.X))
        else:
            loss = log_loss(test.y, model.predict_proba(test.X))
        found.append((model.score(test.X, test.y), loss))
    return np.mean(found, axis=0)


def multi_view(options):
    """Seven multi-view sets, against what an expert would build by hand."""
    names = ["webkb", "ads", "mfeat", "protein_fold", "bbcsport", "breast_tcga", "wikipedia"]
    sets = {name: load(options, name) for name in options.chosen_sets(names)}
    plain_average = partial(models.default, kernels="rbf", weights="uniform")
    methods = options.chosen_methods(
        {
            "MKMED, default": partial(predictions_of, models.default),
            "MKMED, plain average": partial(predictions_of, plain_average),
            "Tuned SVC, mean kernel": partial(tuned_svc, tfidf=False),
            "The same with tf-idf": partial(tuned_svc, tfidf=True),
            "himalaya": himalaya,
            "Random forest": partial(predictions_of, models.forest),
        }
    )
    with table("", *sets, "Mean") as row:
        for name, predict in methods.items():
            scores = [mean_accuracy(options, predict, data) for data in sets.values()]
            row(name, *map(percent, scores), percent(np.mean(scores), 2))


def mean_accuracy(options, predict, data):
    train_size = min(len(data) // 2, 600)
    splitter = StratifiedShuffleSplit(
        options.repeats(5), train_size=train_size, random_state=options.seed
    )
    return np.mean([predict(train, test) == test.y for train, test in data.splits(splitter)])


def predictions_of(make, train, test):
    return make(train).fit(train.X, train.y).predict(test.X)


def tuned_svc(train, test, tfidf):
    """The predictions of SVC on the views' mean kernel, at the best of three widths and four C."""
    best_score = -np.inf
    for sharpness in (0.25, 1, 4):
        kernel = models.view_kernels(train, test, tfidf=tfidf, sharpness=sharpness).mean(axis=0)
        search = GridSearchCV(SVC(kernel="precomputed"), {"C": [0.1, 1, 10, 100]})
        search.fit(kernel[: len(train)], train.y)
        if search.best_score_ > best_score:
            best_score = search.best_score_
            predictions = search.predict(kernel[len(train) :])
    return predictions


def himalaya(train, test):
    return models.himalaya_classes(models.view_kernels(train, test, tfidf=True), train.y)


def targets(options):
    """A whole view predicted from the others, against himalaya."""
    if not is_installed("himalaya"):
        return
    problems = [("nutrimouse", "lipid"), ("breast_tcga", "protein"), ("breast_tcga", "mirna")]
    with table("R² from the other views", "kernelweave", "himalaya") as row:
        for name, target in problems:
            tables, _ = load_tables(options, name)
            Y = scale(tables.pop(target))
            data = joined(tables, Y)
            ours = np.zeros_like(Y)
            theirs = np.zeros_like(Y)
            for known, new in KFold(options.repeats(5), shuffle=True, random_state=0).split(Y):
                ours[new] = predictions_of(models.default, data[known], data[new])
                kernels = [
                    models.view_kernels(data[known], data[new], tfidf=False, sharpness=sharpness)
                    for sharpness in (0.25, 1, 4)
                ]
                theirs[new] = models.himalaya_ridge(np.concatenate(kernels), Y[known])
            row(f"{name}, {target}", f"{r2_score(Y, ours):.3f}", f"{r2_score(Y, theirs):.3f}")


def whole_sets(options):
    """All the training rows of adult, hiv and lipophilicity."""
    with table("", "Result") as row:
        for name, mark in {"adult": "is_test", "hiv": "test"}.items():
            tables, others = load_tables(options, name)
            data = joined(tables, others["y"])
            held_out = others[mark] | others.get("valid", False)
            model = models.fitted_default(data[~held_out])
            test = data[others[mark]]
            auc = roc_auc_score(test.y, model.decision_function(test.X))
            row(f"AUC on all of {name}", f"{auc:.4f}")
        data = load(options, "lipophilicity")
        known, new = train_test_split(np.arange(len(data)), test_size=0.2, random_state=0)
        predictions = predictions_of(models.default, data[known], data[new])
        error = root_mean_squared_error(data.y[new], predictions)
        row("RMSE with 80% of lipophilicity for training", f"{error:.3f}")


def raw_tables(options):
    """Two raw tables with text and no arguments, against pipelines built by hand."""
    sets = {name: load_raw(options, name) for name in options.chosen_sets(RAW_TARGETS)}
    text = kw.transforms.Text(options.text_model)
    methods = options.chosen_methods(
        {
            "kernelweave": models.default,
            "With a text model": partial(models.default, transforms=text),
            "Linear pipeline": models.linear_pipeline,
            "LightGBM pipeline": models.lightgbm_pipeline,
        }
    )
    with table("AUC or R², %", *sets) as row:
        for name, make in methods.items():
            row(name, *(raw_table_cell(options, make, data) for data in sets.values()))


def raw_table_cell(options, make, data):
    splitter = ShuffleSplit(
        options.repeats(3),
        train_size=options.rows(2000),
        test_size=options.rows(1000),
        random_state=options.seed,
    )
    scores = []
    times = []
    for train, test in data.splits(splitter):
        model = make(data)
        times.append(seconds(model.fit, train.X, train.y))
        if data.is_regression:
            scores.append(model.score(test.X, test.y))
        else:
            scores.append(roc_auc_score(test.y, model.predict_proba(test.X)[:, 1]))
    return f"{percent(np.mean(scores))} in {np.mean(times):.0f} s"


def survival(options):
    """Five cohorts, against ridge Cox and a survival forest."""
    names = options.chosen_sets(["nki70", "gse1992", "tcga_brca", "aml", "support2"])
    sets = [load(options, f"{name}_surv") for name in names]
    methods = options.chosen_methods(
        {
            "kernelweave": models.default,
            "Ridge Cox": lambda data: kw.MKLSurvival(kernels="linear", scale="standard"),
            "Survival forest": models.forest,
        }
    )
    with table("", *names, "Mean") as row:
        for name, make in methods.items():
            found = np.array([concordance_and_time(options, make, data) for data in sets])
            cells = [f"{percent(concordance)}, {time:.2f} s" for concordance, time in found]
            row(name, *cells, percent(found[:, 0].mean()))


def concordance_and_time(options, make, data):
    """The mean of Harrell's C, and the median seconds of a fit."""
    scores = []
    times = []
    for train, test in rival_splits(options, data):
        model = make(train)
        times.append(seconds(model.fit, train.X, train.y))
        scores.append(model.score(test.X, test.y))
    return np.mean(scores), np.median(times)


PARTS = {
    "rivals": rivals,
    "noisy": noisy,
    "multi-view": multi_view,
    "targets": targets,
    "whole-sets": whole_sets,
    "raw-tables": raw_tables,
    "survival": survival,
}
