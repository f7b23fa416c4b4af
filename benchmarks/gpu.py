"""The low-rank fit on a device against the CPU, on synthetic rows."""

import argparse
from functools import partial

from common import SYNTHETIC, make_synthetic, median_seconds, print_table

import kernelweave as kw


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--device", default="cuda", help="cuda, cuda:N or torch:cpu")
    options.add_argument("--rows", type=int, default=200_000, help="training rows")
    options.add_argument("--rank", type=int, default=1000)
    options.add_argument("--repeats", type=int, default=3)
    given = options.parse_args()

    X, y, X_test, y_test = make_synthetic(given.rows)
    # The device goes first, so that a missing one is reported at once.
    models = {
        device: kw.MKMEDClassifier(**SYNTHETIC | {"rank": given.rank}, device=device)
        for device in (given.device, "cpu")
    }
    # Both calls end by copying their results to the host, so no work is left queued on a GPU.
    fits = {name: partial(model.fit, X, y) for name, model in models.items()}
    fit = median_seconds(fits, given.repeats)
    predictions = {name: partial(model.predict, X_test) for name, model in models.items()}
    predict = median_seconds(predictions, given.repeats)
    print_table(
        ["Device", "Fit (s)", "Times as fast as the CPU", "Predict (s)", "Test accuracy"],
        [
            [
                name,
                f"{fit[name]:.2f}",
                f"{fit['cpu'] / fit[name]:.1f}",
                f"{predict[name]:.3f}",
                f"{model.score(X_test, y_test):.4f}",
            ]
            for name, model in models.items()
        ],
    )


if __name__ == "__main__":
    main()
