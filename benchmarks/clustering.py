"""MKLClustering: agreement with known classes, views of noise, the number of clusters, and scale.

    python benchmarks/clustering.py --data DIR [--parts classes number scale]

Times are CPU seconds on one thread. SNF is compared if snfpy is installed.
"""

import resource
import time
import warnings
from importlib.util import find_spec

import numpy as np
from common import load_tables, parser, print_table
from sklearn.cluster import spectral_clustering
from sklearn.datasets import make_circles, make_moons
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array
from threadpoolctl import threadpool_limits

import kernelweave as kw

SETS = ["mfeat", "bbcsport", "breast_tcga", "wikipedia", "cub", "landuse21", "citeseq_pbmc"]
SIZES, DRAWS = (100, 400), 10


def ours(tables, k):
    return kw.MKLClustering(n_clusters=k, n_jobs=1).fit_predict(tables)


def prepared(table):
    """For SNF: tf-idf of counts, or else z-scores."""
    if table.min() >= 0 and np.count_nonzero(table) < table.size / 2:
        return TfidfTransformer().fit_transform(table).toarray()
    return StandardScaler().fit_transform(table)


def fused(tables, k):
    import snf

    # snfpy passes an argument that scikit-learn has renamed.
    snf.compute.check_array = lambda X, force_all_finite, **rest: check_array(
        X, ensure_all_finite=force_all_finite, **rest
    )
    affinities = snf.make_affinity(list(tables.values()), K=20, normalize=False)
    return spectral_clustering(snf.snf(affinities, K=20), n_clusters=k, random_state=0)


def scored(method, tables, y):
    """NMI in %, and seconds."""
    start = time.process_time()
    labels = method(tables, len(set(y)))
    return 100 * normalized_mutual_info_score(y, labels), time.process_time() - start


def with_gaps(tables, n_rows, rng):
    """30% of the rows each lose one view."""
    lost = np.where(rng.random(n_rows) < 0.3, rng.integers(len(tables), size=n_rows), -1)
    return {
        view: np.where((lost == position)[:, None], np.nan, table)
        for position, (view, table) in enumerate(tables.items())
    }


def classes(folder):
    rows, rng = [], np.random.default_rng(1)
    for name in SETS:
        tables, others = load_tables(folder, name)
        kept = np.sort(np.random.default_rng(0).permutation(len(others["y"]))[:1000])
        tables, y = {view: table[kept] for view, table in tables.items()}, others["y"][kept]
        noise = {f"noise{w}": rng.normal(size=(len(y), w)) for w in (2, 10, 50, 200, 1000)}
        noisy = scored(ours, tables | noise, y)[0]  # first, so that it also warms up
        nmi, seconds = scored(ours, tables, y)
        gaps = scored(ours, with_gaps(tables, len(y), np.random.default_rng(2)), y)[0]
        scaled = {view: prepared(table) for view, table in tables.items()}
        theirs = scored(fused, scaled, y) if find_spec("snf") else (np.nan, np.nan)
        found = kw.MKLClustering(n_jobs=1).fit(tables).n_clusters_
        figures = nmi, noisy, gaps, theirs[0], seconds, theirs[1]
        rows.append([name, len(y), len(set(y)), found, *figures])
    rows.append(["Mean", "", "", "", *np.mean([row[4:] for row in rows], axis=0)])
    header = ["Set", "Rows", "Classes", '`"auto"`', "NMI", "With noise", "With gaps", "SNF"]
    print_table(
        [*header, "Seconds", "SNF's seconds"],
        [[*r[:4], *(f"{x:.1f}" for x in r[4:8]), *(f"{x:.2f}" for x in r[8:])] for r in rows],
    )


def blobs(n_rows, k, rng, shares=None, width=20, apart=8):
    """Gaussians of unit variance, any two of whose centres lie equally far apart."""
    y = rng.choice(k, n_rows, p=shares) if shares else np.arange(n_rows) % k
    centres = np.linalg.qr(rng.normal(size=(width, k)))[0].T * apart / np.sqrt(2)
    return centres[y] + rng.normal(size=(n_rows, width)), y


def simulations(n, rng):
    """By name: the rows, and their number of clusters."""
    normal = rng.standard_normal
    yield "Gaussian, 2 columns", normal((n, 2)), 1
    yield "Gaussian, 20 columns", normal((n, 20)), 1
    yield "Gaussian, 1,000 columns", normal((n, 1000)), 1
    yield "Elongated Gaussian, 20 columns", 3 * normal((n, 1)) + normal((n, 20)), 1
    yield "Three factors, 500 columns", normal((n, 3)) @ normal((3, 500)) + normal((n, 500)), 1
    yield "Log-normal, 10 columns", np.exp((normal((n, 1)) + normal((n, 10))) / 2), 1
    for k in (2, 3, 5, 8):
        yield f"{k} clusters", blobs(n, k, rng)[0], k
    yield "3 clusters of 60, 25 and 15%", blobs(n, 3, rng, [0.6, 0.25, 0.15])[0], 3
    heavy = rng.standard_t(3, (n, 20)) + 3 * normal((3, 20))[np.arange(n) % 3]
    yield "3 clusters with heavy tails", heavy, 3
    seed = int(rng.integers(2**31))
    # Each view is the whole figure, as one coordinate alone does not show it.
    moons = make_moons(n, random_state=seed)[0]
    yield "2 half moons", np.tile(moons, 2) + 0.06 * normal((n, 4)), 2
    rings = make_circles(n, factor=0.4, random_state=seed)[0]
    yield "2 rings", np.tile(rings, 2) + 0.04 * normal((n, 4)), 2


def number(_):
    right = {}
    for n_rows in SIZES:
        for seed in range(DRAWS):
            for name, X, k in simulations(n_rows, np.random.default_rng([seed, n_rows])):
                tables = dict(zip("ab", np.hsplit(X, 2), strict=True))
                found = kw.MKLClustering(n_jobs=1).fit(tables).n_clusters_
                right.setdefault(name, dict.fromkeys(SIZES, 0))[n_rows] += found == k
    header = [f"Right, of {DRAWS} draws", *(f"{n} rows" for n in SIZES)]
    print_table(header, [[name, *counts.values()] for name, counts in right.items()])


def scale(_):
    rng = np.random.default_rng(0)
    X, y = blobs(100_000, 6, rng, width=100)
    tables = {"a": X[:, :50], "b": X[:, 50:], "noise": rng.normal(size=(len(X), 50))}
    start = time.process_time()
    model = kw.MKLClustering(n_jobs=1).fit(tables)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    nmi = 100 * normalized_mutual_info_score(y, model.labels_)
    row = f"{len(X):,}", model.n_clusters_, f"{nmi:.1f}", f"{seconds:.0f}", f"{peak / 1e3:.0f}"
    print_table(["Rows", "Clusters found, of 6", "NMI", "Seconds", "Peak MB"], [row])


if __name__ == "__main__":
    parts = {"scale": scale, "classes": classes, "number": number}  # the peak of memory comes first
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = options.parse_args()
    warnings.filterwarnings("ignore", "The data shows no clusters")
    warnings.filterwarnings("ignore", "Nearly all the rows")
    with threadpool_limits(1):
        for name in filter(arguments.parts.__contains__, parts):
            parts[name](arguments.data)
