"""The table and the learning curves of the MKMED paper (Chao and Sun), by its own protocol.

Linear kernels, centred and put on the unit sphere. Each of ten random splits gives some tenths of
the rows to training and halves the rest: settings are chosen on one half and tested on the other.
"""

from itertools import product
from pathlib import Path

import numpy as np
from common import load_tables, parser, print_table
from joblib import Parallel, delayed
from sklearn.decomposition import PCA

import kernelweave as kw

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
ADS_ROWS, PCA_WIDTH = 600, 24


def two_views(folder, name, ads_seed):
    tables, others = load_tables(folder, "ionosphere" if name == LEAK else name)
    tables, y = list(tables.values()), others["y"].astype(int)
    if name == "ads":
        rows = np.random.default_rng(ads_seed).choice(len(y), ADS_ROWS, replace=False)
        return [table[rows] for table in tables], y[rows]
    if len(tables) == 1:
        source = np.column_stack([tables[0], 2 * y - 1]) if name == LEAK else tables[0]
        tables.append(PCA(PCA_WIDTH, svd_solver="full").fit_transform(source))
    return tables, y


def sphere_kernel(table, train):
    """kernels="linear", scale=None, normalize="sphere", computed once for all of a split's fits."""
    centred = table - table[train].mean(axis=0)
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    return unit @ unit[train].T


def run_split(tables, y, tenths, seed):
    """Each method's test accuracy in %, at the settings that were best on the validation rows."""
    order = np.random.default_rng(seed).permutation(len(y))
    train, held_out = np.split(order, [len(y) * tenths // 10])
    first, second, joined = (sphere_kernel(table, train) for table in (*tables, np.hstack(tables)))
    shared = {"kernels": "precomputed", "normalize": None, "calibrate": False, "n_jobs": 1}

    def path(kind, kernel, name, values, **settings):
        """The validation and test accuracy at each value, each fit starting from the last."""
        model, results = kind(warm_start=True, **shared, **settings), []
        known, new = kernel[train], kernel[held_out]
        for value in values:
            right = (
                model.set_params(**{name: value}).fit(known, y[train]).predict(new) == y[held_out]
            )
            results.append([100 * half.mean() for half in np.array_split(right, 2)])
        return results

    def med(kernel):
        return path(kw.MKMEDClassifier, kernel, "c", MED_STRENGTHS, weights="uniform")

    both = np.stack([first, second], axis=-1)
    mixes = [med(beta * first + (1 - beta) * second) for beta in BETAS]
    results = {
        "MKMED1": mixes[-1],
        "MKMED2": mixes[0],
        "MKMED3": med(joined),
        "SVM-2K": [path(kw.SVM2KClassifier, both, "C", STRENGTHS, D=D) for D in COUPLINGS],
        "MVMED": path(kw.MVMEDClassifier, both, "c", MED_STRENGTHS),
        "MKMED": mixes,
    }
    return [chosen(np.reshape(results[method], (-1, 2))) for method in METHODS]


def chosen(results):
    """Ties on the validation rows are common, so this is the mean over a random choice of them."""
    validation, test = results.T
    return test[validation == validation.max()].mean()


def accuracies(args, name, sizes):
    """(n_sizes, n_splits, n_methods)."""
    tables, y = two_views(args.data, name, args.ads_seed)
    jobs = (delayed(run_split)(tables, y, *job) for job in product(sizes, range(args.splits)))
    return np.reshape(Parallel(args.jobs)(jobs), (len(sizes), args.splits, len(METHODS)))


def table_rows(args):
    for name in args.sets:
        if name in PUBLISHED:
            yield f"{name}, paper", *PUBLISHED[name]
        by_method = accuracies(args, name, [5])[0].T
        yield f"{name}, ours", *(f"{own.mean():.2f}±{own.std(ddof=1):.2f}" for own in by_method)


def draw_curves(args, name):
    from matplotlib.figure import Figure

    sizes = np.arange(1, 10)
    means = accuracies(args, name, sizes).mean(axis=1)
    rows = (
        [f"{size}0%", *(f"{mean:.2f}" for mean in row)]
        for size, row in zip(sizes, means, strict=True)
    )
    print_table([name, *METHODS], rows)
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for method, curve, marker in zip(METHODS, means.T, "v^sDxo", strict=True):
        axes.plot(10 * sizes, curve, marker=marker, markersize=4, label=method)
    axes.set(title=name, xlabel="Rows used for training, %", ylabel="Test accuracy, %")
    axes.legend(ncols=2, fontsize="small")
    args.figures.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.figures / f"mkmed_{name}.png", dpi=100)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--part", choices=["table", "curves"], help="by default, both")
    options.add_argument(
        "--sets", nargs="+", choices=[*PUBLISHED, LEAK], default=[*PUBLISHED, LEAK]
    )
    options.add_argument("--splits", type=int, default=10)
    options.add_argument("--ads-seed", type=int, default=0, help="draws the sample of Ads")
    options.add_argument("--jobs", type=int, default=-1, help="processes to use")
    options.add_argument("--figures", type=Path, default=Path(__file__).parents[1] / "docs/figures")
    args = options.parse_args()
    if args.part != "curves":
        print_table(["Accuracy, %", *METHODS], table_rows(args))
    if args.part != "table":
        for name in args.sets:
            if name in PUBLISHED:
                draw_curves(args, name)
