"""The low-rank fit on a device against the CPU, on synthetic rows."""

import argparse
from functools import partial

import numpy as np
from common import median_seconds, print_table
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale

import kernelweave as kw

VIEWS = {"first": slice(0, 50), "second": slice(50, 100)}
TEST_ROWS = 20_000


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--device", default="cuda", help="cuda, cuda:N or torch:cpu")
    options.add_argument("--rows", type=int, default=200_000, help="training rows")
    options.add_argument("--rank", type=int, default=1000)
    options.add_argument("--repeats", type=int, default=3)
    given = options.parse_args()

    X, y = make_classification(
        given.rows + TEST_ROWS,
        n_features=100,
        n_informative=20,
        n_clusters_per_class=8,
        flip_y=0.02,
        random_state=0,
    )
    X = scale(X).astype(np.float32)
    train, test = slice(given.rows), slice(given.rows, None)
    settings = {"kernels": "rbf", "weights": "uniform", "c": 16, "calibrate": False}
    # The device goes first, so that a missing one is reported at once.
    models = {
        device: kw.MKMEDClassifier(VIEWS, rank=given.rank, device=device, **settings)
        for device in (given.device, "cpu")
    }
    # Both calls end by copying their results to the host, so no work is left queued on a GPU.
    fits = {name: partial(model.fit, X[train], y[train]) for name, model in models.items()}
    fit = median_seconds(fits, given.repeats)
    predictions = {name: partial(model.predict, X[test]) for name, model in models.items()}
    predict = median_seconds(predictions, given.repeats)
    print_table(
        ["Device", "Fit (s)", "Times as fast as the CPU", "Predict (s)", "Test accuracy"],
        [
            [
                name,
                f"{fit[name]:.2f}",
                f"{fit['cpu'] / fit[name]:.1f}",
                f"{predict[name]:.3f}",
                f"{model.score(X[test], y[test]):.4f}",
            ]
            for name, model in models.items()
        ],
    )


if __name__ == "__main__":
    main()
