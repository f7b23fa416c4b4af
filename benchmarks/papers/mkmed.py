"""The table and the learning curves of the MKMED paper (Chao and Sun), by its own protocol.

Linear kernels, centred and put on the unit sphere. Each of ten random splits gives some tenths of
the rows to training and halves the rest: settings are chosen on one half and tested on the other.
"""

import numpy as np
from joblib import Parallel, delayed
from sklearn.decomposition import PCA

import kernelweave as kw
from benchmarks.shared.data import load_tables
from benchmarks.shared.output import figure, table

METHODS = ["MKMED1", "MKMED2", "MKMED3", "SVM-2K", "MVMED", "MKMED"]
PUBLISHED = {
    "webkb": ["84.68±2.36", "92.85±1.03", "92.81±1.22", "90.42±2.44", "92.93±2.07", "93.31±1.26"],
    "ads": ["93.60±1.23", "93.00±1.55", "94.13±1.33", "93.66±1.73", "95.47±1.12", "94.67±1.54"],
    "ionosphere": ["86.59±3.38", "100", "100", "98.46±1.25", "100", "100"],
}
LEAK = "ionosphere-leak"
STRENGTHS = 2.0 ** np.arange(-5, 6)
MED_STRENGTHS = STRENGTHS[STRENGTHS > 1]  # up to 1, MED's solution is zero
BETAS = np.linspace(0, 1, 11)
COUPLINGS = [2.0**-5, 2.0**-2, 2.0]  # the paper gives no D for SVM-2K
ADS_ROWS = 600
PCA_WIDTH = 24


def two_views(options, name):
    """The two tables and the labels."""
    tables, others = load_tables(options, name.removesuffix("-leak"))
    views = list(tables.values())
    y = others["y"].astype(int)
    if name == "ads":
        rng = np.random.default_rng(options.seed)
        rows = rng.choice(len(y), options.rows(ADS_ROWS), replace=False)
        return [view[rows] for view in views], y[rows]
    if len(views) == 1:
        source = views[0]
        if name == LEAK:
            source = np.column_stack([source, 2 * y - 1])
        width = min(PCA_WIDTH, source.shape[1])
        views.append(PCA(width, svd_solver="full").fit_transform(source))
    return views, y


def sphere_kernel(view, train):
    """kernels="linear", scale=None, normalize="sphere", computed once for all of a split's fits."""
    centred = view - view[train].mean(axis=0)
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    return unit @ unit[train].T


def run_split(views, y, tenths, seed):
    """Each method's test accuracy in %, at the settings that were best on the validation rows."""
    order = np.random.default_rng(seed).permutation(len(y))
    train, held_out = np.split(order, [len(y) * tenths // 10])
    first = sphere_kernel(views[0], train)
    second = sphere_kernel(views[1], train)
    both = np.stack([first, second], axis=-1)
    concatenated = sphere_kernel(np.hstack(views), train)

    def path(model, kernel, parameter, values):
        """The validation and test accuracy at each value, each fit starting from the last."""
        model.set_params(
            kernels="precomputed", normalize=None, calibrate=False, n_jobs=1, warm_start=True
        )
        known = kernel[train]
        new = kernel[held_out]
        results = []
        for value in values:
            model.set_params(**{parameter: value}).fit(known, y[train])
            right = model.predict(new) == y[held_out]
            results.append([100 * half.mean() for half in np.array_split(right, 2)])
        return results

    def med(kernel):
        return path(kw.MKMEDClassifier(weights="uniform"), kernel, "c", MED_STRENGTHS)

    mixes = [med(beta * first + (1 - beta) * second) for beta in BETAS]
    results = {
        "MKMED1": mixes[-1],
        "MKMED2": mixes[0],
        "MKMED3": med(concatenated),
        "SVM-2K": [path(kw.SVM2KClassifier(D=D), both, "C", STRENGTHS) for D in COUPLINGS],
        "MVMED": path(kw.MVMEDClassifier(), both, "c", MED_STRENGTHS),
        "MKMED": mixes,
    }
    return [at_best_settings(results[method]) for method in METHODS]


def at_best_settings(results):
    """The test accuracy. Ties on the validation rows are common, so it is the mean over them."""
    validation, test = np.reshape(results, (-1, 2)).T
    return test[validation == validation.max()].mean()


def run_splits(options, views, y, tenths):
    """The accuracies, as (n_splits, n_methods)."""
    seeds = range(options.repeats(10))
    return np.array(Parallel(-1)(delayed(run_split)(views, y, tenths, seed) for seed in seeds))


def accuracy(options):
    """The MKMED paper's table. `--seed` draws the sample of ads."""
    with table("Accuracy, %", *METHODS) as row:
        for name in options.chosen_sets([*PUBLISHED, LEAK]):
            if name in PUBLISHED:
                row(f"{name}, paper", *PUBLISHED[name])
            views, y = two_views(options, name)
            by_method = run_splits(options, views, y, tenths=5).T
            row(f"{name}, ours", *(f"{own.mean():.2f}±{own.std(ddof=1):.2f}" for own in by_method))


def curves(options):
    """The MKMED paper's learning curves."""
    shares = [50, 90] if options.tiny else list(range(10, 100, 10))
    for name in options.chosen_sets(PUBLISHED):
        views, y = two_views(options, name)
        means = []
        with table(name, *METHODS) as row:
            for share in shares:
                means.append(run_splits(options, views, y, tenths=share // 10).mean(axis=0))
                row(f"{share}%", *(f"{mean:.2f}" for mean in means[-1]))
        if options.figures:
            draw_curves(options.figures, name, shares, np.transpose(means))


def draw_curves(folder, name, shares, by_method):
    with figure(folder / f"mkmed_{name}.png", size=(5.5, 3.6), dpi=100) as drawing:
        axes = drawing.subplots()
        for method, curve, marker in zip(METHODS, by_method, "v^sDxo", strict=True):
            axes.plot(shares, curve, marker=marker, markersize=4, label=method)
        axes.set(title=name, xlabel="Rows used for training, %", ylabel="Test accuracy, %")
        axes.legend(ncols=2, fontsize="small")
