"""The parts of `speed` that time a fitted model's answers."""

from functools import partial

import numpy as np
import pandas as pd

import kernelweave as kw
from benchmarks.shared import models
from benchmarks.shared.data import Data, load_raw, load_suite_table
from benchmarks.shared.measuring import allocated_megabytes, median_seconds, seconds
from benchmarks.shared.options import is_installed
from benchmarks.shared.output import table

FEWEST_ROWS = 4000
HEADER = [
    "Table",
    "Record as a dict, ms",
    "As a frame",
    "LightGBM",
    "Times as fast",
    "Batch, ms",
    "Times as fast",
]


def serving(options):
    """One record, and a batch, on the general tables of over 4,000 rows, beside LightGBM."""
    paths = {path.stem: path for path in (options.folder("suites") / "tables").glob("*.parquet")}
    if not is_installed("LightGBM"):
        return
    with table(*HEADER) as row:
        for name in options.chosen_sets(sorted(paths)):
            data = load_suite_table(paths[name])
            if len(data) > FEWEST_ROWS:
                # LightGBM refuses some characters in a name.
                data.X.columns = [f"x{k}" for k in range(data.X.shape[1])]
                train, test = four_fifths(options, data)
                model = models.default(train).fit(train.X, train.y)
                row(name, *timings(options, model, boosted(options, train), test))


def serving_raw(options):
    """The same with 2,000 columns of categories and with text, and the cost of explaining text."""
    if not is_installed("LightGBM"):
        return
    reviews = load_raw(options, "clothing_reviews")
    with table(*HEADER) as row:
        train, test = four_fifths(options, make_genotypes(options))
        model = models.default(train).fit(train.X, train.y)
        row(
            f"{train.X.shape[1]:,} categories",
            *timings(options, model, boosted(options, train), test),
        )
        train, test = four_fifths(options, reviews)
        model = models.default(train).fit(train.X, train.y)
        peer = models.lightgbm_pipeline(train)
        peer[-1].set_params(n_jobs=1)
        peer.fit(train.X, train.y)
        row("clothing_reviews", *timings(options, model, peer, test))
    texts = reviews.X["Review Text"].dropna().to_numpy()
    long = [" ".join(texts[start : start + 200]) for start in range(0, 2000, 200)]
    cases = {
        "Reviews": reviews.X[: options.rows(3000)],
        "Texts of 200 reviews each": reviews.X[:10].assign(**{"Review Text": long}),
    }
    with table("Explained", "Rows", "Seconds", "Times predict's", "Peak MB", "Result, MB") as row:
        for name, X in cases.items():
            spent = seconds(kw.inspection.explain, model, X)
            peak = allocated_megabytes(kw.inspection.explain, model, X)
            size = kw.inspection.explain(model, X).memory_usage().sum() / 1e6
            ratio = spent / seconds(model.predict, X)
            row(name, f"{len(X):,}", f"{spent:.1f}", f"{ratio:.1f}", f"{peak:.0f}", f"{size:.0f}")


def four_fifths(options, data):
    data = data.shuffled()[: options.rows(len(data))]
    n_rows = 4 * len(data) // 5
    return data[:n_rows], data[n_rows:]


def make_genotypes(options):
    """300 rows of categories, whose labels follow the first column."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.choice(["AA", "AB", "BB"], (300, options.rows(2000)))).add_prefix("snp")
    y = (X["snp0"] == "AA") ^ (rng.random(len(X)) < 0.1)
    return Data(X.astype("category"), y.to_numpy(int))


def boosted(options, data):
    """LightGBM with 2,000 rounds at 0.05, stopped by a fifth of the rows after 50."""
    from lightgbm import early_stopping

    train, held_out = four_fifths(options, data)
    model = models.lightgbm(data, n_estimators=2000, learning_rate=0.05, n_jobs=1)
    stopping = [early_stopping(50, verbose=False)]
    return model.fit(train.X, train.y, eval_set=[(held_out.X, held_out.y)], callbacks=stopping)


def timings(options, model, peer, test):
    """The cells of one row. Both have the same frames and one thread. Classes get probabilities."""
    method = "predict" if test.is_regression else "predict_proba"
    ours = getattr(model.set_params(n_jobs=1), method)
    theirs = getattr(peer, method)
    frame = test.X[:1]
    (record,) = frame.to_dict("records")
    lone = {
        "dict": partial(ours, record),
        "frame": partial(ours, frame),
        "peer": partial(theirs, frame),
    }
    one = median_seconds(lone, options.repeats(5), burst=2 if frame.shape[1] > 500 else 20)
    batches = {"ours": partial(ours, test.X), "peer": partial(theirs, test.X)}
    batch = median_seconds(batches, options.repeats(3))
    return (
        *(f"{1e3 * spent:.2f}" for spent in one.values()),
        f"{one['peer'] / one['frame']:.1f}",
        f"{1e3 * batch['ours']:.0f}",
        f"{batch['peer'] / batch['ours']:.2f}",
    )
