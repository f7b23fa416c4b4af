"""MVMED and SVM-2K on 2,000 rows, against the sum of the times to fit each view alone."""

import numpy as np
from common import load_tables, median_seconds, parser, print_table

import kernelweave as kw

N_ROWS = 2000
SETS = ["mfeat", "wikipedia", "ads", "adult"]
C_VALUES = [2, 8, 32]
C_AND_D = [(1, 0.1), (1, 1), (1, 10), (10, 0.1), (10, 10)]


def compare(coupled, alone, tables, y, repeats):
    """Milliseconds for the views alone and for the coupled model, and their ratio."""
    X, views = kw.join_views(tables)
    coupled.set_params(views=views)
    seconds = median_seconds(
        {
            "alone": lambda: [alone.fit(table, y) for table in tables.values()],
            "coupled": lambda: coupled.fit(X, y),
        },
        repeats,
    )
    apart, together = seconds["alone"], seconds["coupled"]
    return f"{apart * 1e3:.0f}", f"{together * 1e3:.0f}", f"{together / apart:.1f}"


def measure(folder, name, kernel, repeats):
    tables, others = load_tables(folder, name)
    rows = np.random.default_rng(0).permutation(len(others["y"]))[:N_ROWS]
    tables, y = {view: table[rows] for view, table in tables.items()}, others["y"][rows]
    shared = {"kernels": kernel, "calibrate": False}
    for c in C_VALUES:
        models = kw.MVMEDClassifier(c=c, **shared), kw.MKMEDClassifier(c=c, **shared)
        yield name, len(tables), f"MVMED, c = {c}", *compare(*models, tables, y, repeats)
    first_two = dict(list(tables.items())[:2])
    for C, D in C_AND_D:
        models = kw.SVM2KClassifier(C=C, D=D, **shared), kw.MKLClassifier(C=C, **shared)
        yield name, 2, f"SVM-2K, C = {C}, D = {D}", *compare(*models, first_two, y, repeats)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", default=SETS)
    options.add_argument("--kernel", default="rbf")
    options.add_argument("--repeats", type=int, default=3)
    args = options.parse_args()
    print_table(
        ["Data", "Views", "Model", "Views alone, ms", "Coupled, ms", "Ratio"],
        (row for name in args.sets for row in measure(args.data, name, args.kernel, args.repeats)),
    )
