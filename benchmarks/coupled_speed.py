"""MVMED and SVM-2K on 2,000 rows, against the sum of the times to fit each view alone.

With `--large`, MVMED at its defaults on the first 20,000 rows of adult.
"""

import time

import numpy as np
from common import load, load_tables, median_seconds, parser, print_table

import kernelweave as kw

N_ROWS, N_LARGE = 2000, 20_000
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


def large(folder, max_memory):
    """One fit, after a small one that compiles the loops. Accuracy is on all the later rows."""
    X, y, views = load(folder, "adult")
    model = kw.MVMEDClassifier(views, max_memory=max_memory)
    model.fit(X[:5500], y[:5500])
    wall, cpu = time.perf_counter(), time.process_time()
    model.fit(X[:N_LARGE], y[:N_LARGE])
    seconds = f"{time.perf_counter() - wall:.1f}", f"{time.process_time() - cpu:.1f}"
    accuracy = 100 * model.score(X[N_LARGE:], y[N_LARGE:])
    yield f"{N_LARGE:,}", *seconds, model.c_, f"{model.duality_gap_:.0e}", f"{accuracy:.2f}"


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", default=SETS)
    options.add_argument("--kernel", default="rbf")
    options.add_argument("--repeats", type=int, default=3)
    options.add_argument("--large", action="store_true")
    options.add_argument("--max-memory", default="3GB", help="for --large")
    args = options.parse_args()
    if args.large:
        header = ["Rows", "Seconds", "CPU seconds", "c", "Gap", "Accuracy, %"]
        print_table(header, large(args.data, args.max_memory))
    else:
        header = ["Data", "Views", "Model", "Views alone, ms", "Coupled, ms", "Ratio"]
        tables = (measure(args.data, name, args.kernel, args.repeats) for name in args.sets)
        print_table(header, (row for table in tables for row in table))
