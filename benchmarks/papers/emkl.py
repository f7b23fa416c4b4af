"""The two tables and the figure of Niu and Duan's EMKL paper, and its errors on other features."""

from functools import partial
from itertools import combinations
from math import isqrt

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

import kernelweave as kw
from benchmarks.shared.data import Data, load
from benchmarks.shared.measuring import median_seconds
from benchmarks.shared.models import UNSCALED
from benchmarks.shared.output import figure, table

PAPER_GRID = [100, 10, 5, 1, 0.1, 0.01, 0.001]
WIDTH_FACTORS = [0.25, 0.5, 1, 2, 4]
ENCODER = "facebook/dinov2-small"
ENCODED_PER_CLASS = 80  # an encoder takes far longer than all the fits
METHODS = ["Single kernel", "MKL", "EMKL"]
# Those methods' errors in %, by the task and the training images a class.
PUBLISHED = {
    "usps": {
        ("two-class", 10): (3.61, 3.38, 4.58),
        ("two-class", 20): (2.43, 2.19, 2.58),
        ("two-class", 30): (1.90, 1.66, 1.92),
        ("two-class", 50): (1.38, 1.29, 1.35),
        ("multi-class", 10): (18.14, 16.74, 15.91),
        ("multi-class", 20): (10.06, 8.97, 8.75),
    },
    "eth80": {
        ("two-class", 10): (6.07, 5.91, 6.16),
        ("two-class", 20): (4.52, 5.34, 5.47),
        ("two-class", 30): (3.83, 3.57, 3.51),
        ("two-class", 50): (3.43, 2.98, 2.54),
        ("multi-class", 10): (23.85, 21.23, 17.89),
        ("multi-class", 20): (18.19, 15.95, 14.16),
    },
}

emkl = partial(kw.EMKLClassifier, scale=None)


def least_squares(X, factors, gammas):
    """Gaussian kernels at multiples of the paper's width, with its γ written as C = 1 / 2γ."""
    width = pdist(X).sum() * 2 / len(X) ** 2
    return kw.MKLClassifier(
        kernels=[kw.kernels.RBF(1 / (factor * width) ** 2) for factor in factors],
        weights="l1" if len(factors) > 1 else "uniform",
        C=[0.5 / gamma for gamma in gammas],
        loss="squared_error",
        **UNSCALED,
    )


def paper_models(X):
    return {
        "Single kernel": least_squares(X, [1], PAPER_GRID),
        "MKL": least_squares(X, WIDTH_FACTORS, PAPER_GRID),
        "EMKL": emkl(),
    }


def variants(X):
    """EMKL with other values of δ and other rules for the widths."""
    found = {"default": emkl(), "δ=1": emkl(delta=1)}
    # Leave-one-out picks so small a γ that K barely counts, so δ is also tried at a fixed one.
    for delta in (0, 0.001, 100):
        found[f"γ=0.1, δ={delta}"] = emkl(alpha=0.1, delta=delta)
    for rule in ("auto", "mean", "global"):
        found[rule] = emkl(bandwidth=rule)
    return found


def split(data, classes, per_class, seed):
    """`per_class` training rows of each class, and all their other rows for the test."""
    rng = np.random.default_rng(seed)
    train = []
    test = []
    for label in classes:
        rows = rng.permutation(np.flatnonzero(data.y == label))
        train.extend(rows[:per_class])
        test.extend(rows[per_class:])
    return data[train], data[test]


def errors_by_split(options, make_models, data, task, per_class):
    """A frame of each model's error in %, on ten splits or on one of each pair of classes."""
    labels = np.unique(data.y)
    problems = list(combinations(labels, 2)) if task == "two-class" else [labels] * 10
    found = []
    for seed, classes in enumerate(options.steps(problems)):
        train, test = split(data, classes, per_class, seed)
        by_model = {}
        for name, model in make_models(train.X).items():
            accuracy = model.fit(train.X, train.y).score(test.X, test.y)
            by_model[name] = 100 * (1 - accuracy)
        found.append(by_model)
    return pd.DataFrame(found)


def errors(options):
    """The EMKL paper's errors in %: ours (published), and EMKL's gain with its standard error."""
    for name in options.chosen_sets(PUBLISHED):
        data = load(options, name)
        with table(name, "Images a class", *METHODS, "Gain") as row:
            for task, per_class in options.steps(list(PUBLISHED[name])):
                found = errors_by_split(options, paper_models, data, task, per_class)
                pairs = zip(found.mean(), PUBLISHED[name][task, per_class], strict=True)
                cells = [f"{ours:.2f} ({theirs:.2f})" for ours, theirs in pairs]
                gains = found["Single kernel"] - found["EMKL"]
                row(task, per_class, *cells, f"{gains.mean():.2f} ± {gains.sem():.2f}")


def as_images(data):
    """The rows of pixels as one column of square images."""
    side = isqrt(data.X.shape[1])
    squares = np.asarray(data.X, np.uint8)[:, : side**2].reshape(-1, side, side)
    return Data(pd.DataFrame({"image": list(squares)}), data.y)


def through_image(options, name, data, models):
    """A table of these models' multi-class errors, with standard errors over the splits."""
    with table(name, *models, "Published") as row:
        for per_class in (10, 20):
            found = errors_by_split(options, lambda X: models, data, "multi-class", per_class)
            cells = [f"{own.mean():.2f} ± {own.sem():.2f}" for _, own in found.items()]
            row(
                f"{per_class} images a class", *cells, PUBLISHED[name]["multi-class", per_class][-1]
            )


def described(options):
    """EMKL's multi-class error in %, through Image with no model."""
    models = {"Image()": kw.EMKLClassifier(transforms=kw.transforms.Image())}
    for name in options.chosen_sets(PUBLISHED):
        through_image(options, name, as_images(load(options, name)), models)


def embedded(options):
    """The same on a sample of ETH-80, without and with a pretrained encoder."""
    data = as_images(load(options, "eth80"))
    sample, _ = split(data, np.unique(data.y), ENCODED_PER_CLASS, seed=0)
    models = {
        "Image()": kw.EMKLClassifier(transforms=kw.transforms.Image()),
        "With an image model": kw.EMKLClassifier(transforms=kw.transforms.Image(ENCODER)),
    }
    through_image(options, "eth80", sample, options.chosen_methods(models))


def settings(options):
    """EMKL's multi-class error in % at 20 images a class, under other settings."""
    with table("", *variants(X=None)) as row:
        for name in options.chosen_sets(PUBLISHED):
            found = errors_by_split(options, variants, load(options, name), "multi-class", 20)
            row(name, *(f"{error:.2f}" for error in found.mean()))


def times(options):
    """The EMKL paper's figure: milliseconds for one fit at γ = 0.1, on all ten digits."""
    data = load(options, "usps")
    sizes = options.steps([100, 200, 400, 800])
    names = [*METHODS, "EMKL, δ = 1"]
    by_size = []
    with table("Rows", *names) as row:
        for size in sizes:
            train, _ = split(data, np.unique(data.y), per_class=size // 10, seed=0)
            models = [
                least_squares(train.X, [1], [0.1]),
                least_squares(train.X, WIDTH_FACTORS, [0.1]),
                emkl(alpha=0.1, calibrate=False),
                emkl(alpha=0.1, calibrate=False, delta=1),
            ]
            fits = {}
            for name, model in zip(names, models, strict=True):
                fits[name] = partial(model.fit, train.X, train.y)
            by_size.append(list(median_seconds(fits, options.repeats(3)).values()))
            row(size, *(f"{1000 * time:.0f}" for time in by_size[-1]))
    if options.figures:
        with figure(options.figures / "emkl_time.png", size=(5, 3.4), dpi=110) as drawing:
            axes = drawing.subplots()
            axes.loglog(sizes, by_size, marker="o", label=names)
            axes.set_xticks(sizes, map(str, sizes))
            axes.set_xticks([], minor=True)
            axes.set(xlabel="Training rows (USPS, ten classes)", ylabel="Seconds for one fit")
            axes.legend(frameon=False)
