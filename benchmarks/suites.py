"""How does the default fare on public tables that no one chose?"""

from time import process_time

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks.shared import models
from benchmarks.shared.data import load_suite_table
from benchmarks.shared.measuring import seconds
from benchmarks.shared.output import percent, table

PADDING = 0.01  # a nearly perfect classification would decide a mean of ratios


def tables(options):
    """General tables. Their errors have every size, so the mean is a geometric one of ratios."""
    errors, is_classification = measure(options, "tables")
    padded = errors.add(PADDING * is_classification, axis="index")
    ratios = padded.div(padded["released"], axis="index")
    with table("Tables", *errors.columns) as row:
        row(f"{len(errors)}, error over the release's", *ratios.apply(gmean).map("{:.3f}".format))
    behind = padded.index[padded["kernelweave"] > 1.1 * padded["catboost"]]
    print(f"Over 10% behind CatBoost: {len(behind)}", *behind, sep=", ", end="\n\n")


def radiomics(options):
    """Features of medical images, with far more columns than rows."""
    print_mean_score(options, "radiomics", "AUC")


def microbiome(options):
    """Read counts and shares of microbes."""
    print_mean_score(options, "microbiome", "AUC")


def survival(options):
    """Times to an event."""
    print_mean_score(options, "survival", "C")


def print_mean_score(options, suite, score):
    errors, _ = measure(options, suite)
    with table("Tables", *errors.columns) as row:
        row(f"{len(errors)}, mean {score} in %", *(percent(1 - mean, 2) for mean in errors.mean()))


def measure(options, suite):
    """Print and return each table's error beside the rivals', and say which are classifications."""
    folder = options.folder("data")
    recorded = pd.read_csv(folder / "rivals.csv", index_col=["suite", "table"]).loc[suite]
    errors = recorded.loc[options.chosen_sets(recorded.index)].dropna(axis="columns", how="all")
    errors.insert(0, "kernelweave", np.nan)
    is_classification = pd.Series(False, errors.index)
    with table("Error", *errors.columns, "CPU seconds of a fit") as row:
        for name in errors.index:
            data = load_suite_table(folder / suite / f"{name}.parquet")
            error, time = error_and_time(options, data)
            errors.loc[name, "kernelweave"] = error
            is_classification[name] = not data.is_regression
            row(name, *errors.loc[name].map("{:.5g}".format), f"{time:.2f}")
    return errors, is_classification


def error_and_time(options, data):
    """The mean error, and the mean time of a fit. A larger table uses fewer of its five folds."""
    if len(data) < 600:
        n_folds = 5
    elif len(data) < 2500:
        n_folds = 2
    else:
        n_folds = 1
    kind = KFold if data.is_regression else StratifiedKFold
    folds = list(data.splits(kind(5, shuffle=True, random_state=0)))
    errors = []
    times = []
    for train, test in folds[: options.repeats(n_folds)]:
        train = train.shuffled()[: options.rows(4000)] if options.tiny else train[:4000]
        model = models.default(train)
        times.append(seconds(model.fit, train.X, train.y, clock=process_time))
        errors.append(error_of(model, test))
    return np.mean(errors), np.mean(times)


def error_of(model, test):
    if test.is_survival:
        return 1 - model.score(test.X, test.y)
    if test.is_regression:
        return root_mean_squared_error(test.y, model.predict(test.X))
    probabilities = model.predict_proba(test.X)
    if len(model.classes_) == 2:
        return 1 - roc_auc_score(test.y, probabilities[:, 1])
    return log_loss(test.y, probabilities, labels=model.classes_)


PARTS = {"tables": tables, "radiomics": radiomics, "microbiome": microbiome, "survival": survival}
