"""Does clustering find known classes, and their number? Times are CPU seconds on one thread."""

import time
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
from sklearn.cluster import spectral_clustering
from sklearn.datasets import make_circles, make_moons
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array
from threadpoolctl import threadpool_limits

import kernelweave as kw
from benchmarks.shared.artefacts import ARTEFACTS
from benchmarks.shared.data import load_tables, make_blobs
from benchmarks.shared.measuring import in_new_process, peak_megabytes, seconds
from benchmarks.shared.options import is_installed
from benchmarks.shared.output import percent, table

SETS = ["mfeat", "bbcsport", "breast_tcga", "wikipedia", "cub", "landuse21", "citeseq_pbmc"]


def ours(tables, n_clusters):
    return kw.MKLClustering(n_clusters=n_clusters, n_jobs=1).fit_predict(tables)


def number_found(tables):
    return kw.MKLClustering(n_jobs=1).fit(tables).n_clusters_


def scaled_for_snf(view):
    """Tf-idf of counts, or else z-scores."""
    if view.min() >= 0 and np.count_nonzero(view) < view.size / 2:
        return TfidfTransformer().fit_transform(view).toarray()
    return StandardScaler().fit_transform(view)


def network_fusion(views, n_clusters):
    import snf

    # snfpy passes an argument that scikit-learn has renamed.
    def renamed(X, force_all_finite, **rest):
        return check_array(X, ensure_all_finite=force_all_finite, **rest)

    snf.compute.check_array = renamed
    affinities = snf.make_affinity(views, K=20, normalize=False)
    return spectral_clustering(snf.snf(affinities, K=20), n_clusters=n_clusters, random_state=0)


def nmi_and_time(method, views, y):
    start = time.process_time()
    labels = method(views, len(set(y)))
    spent = time.process_time() - start
    return normalized_mutual_info_score(y, labels), spent


def with_gaps(tables, n_rows):
    """The tables, where 30% of the rows each lose one view."""
    rng = np.random.default_rng(2)
    lost = np.where(rng.random(n_rows) < 0.3, rng.integers(len(tables), size=n_rows), -1)
    gappy = {}
    for position, (name, view) in enumerate(tables.items()):
        gappy[name] = view.copy()
        gappy[name][lost == position] = np.nan
    return gappy


def classes(options):
    """Agreement with known classes: as they are, with noise, with gaps, and by SNF."""
    has_snf = is_installed("SNF")
    rng = np.random.default_rng(1)
    all_scores = []
    all_times = []

    def cells(scores, times):
        return [*map(percent, scores), *(f"{spent:.2f}" for spent in times)]

    header = ["Set", "Rows", "Classes", '`"auto"`', "NMI", "With noise", "With gaps", "SNF"]
    with threadpool_limits(1), table(*header, "Seconds", "SNF's seconds") as row:
        for name in options.chosen_sets(SETS):
            tables, others = load_tables(options, name)
            kept = np.sort(np.random.default_rng(0).permutation(len(others["y"]))[:1000])
            tables = {key: view[kept] for key, view in tables.items()}
            y = others["y"][kept]
            widths = (2, 10, 50, 200, 1000)
            noise = {f"noise{width}": rng.normal(size=(len(y), width)) for width in widths}

            noisy_nmi, _ = nmi_and_time(ours, tables | noise, y)  # first, as it also warms up
            nmi, spent = nmi_and_time(ours, tables, y)
            gappy_nmi, _ = nmi_and_time(ours, with_gaps(tables, len(y)), y)
            snf_nmi = snf_spent = np.nan
            if has_snf:
                scaled = [scaled_for_snf(view) for view in tables.values()]
                snf_nmi, snf_spent = nmi_and_time(network_fusion, scaled, y)

            scores = [nmi, noisy_nmi, gappy_nmi, snf_nmi]
            times = [spent, snf_spent]
            row(name, len(y), len(set(y)), number_found(tables), *cells(scores, times))
            all_scores.append(scores)
            all_times.append(times)
        row("Mean", "", "", "", *cells(np.mean(all_scores, axis=0), np.mean(all_times, axis=0)))


def simulations(n_rows, rng):
    """Each simulation's name, its rows, and its number of clusters."""

    def normal(width):
        return rng.standard_normal((n_rows, width))

    yield "Gaussian, 2 columns", normal(2), 1
    yield "Gaussian, 20 columns", normal(20), 1
    yield "Gaussian, 1,000 columns", normal(1000), 1
    yield "Elongated Gaussian, 20 columns", 3 * normal(1) + normal(20), 1
    yield "Three factors, 500 columns", normal(3) @ rng.standard_normal((3, 500)) + normal(500), 1
    yield "Log-normal, 10 columns", np.exp((normal(1) + normal(10)) / 2), 1
    for n_clusters in (2, 3, 5, 8):
        yield f"{n_clusters} clusters", make_blobs(rng, n_rows, n_clusters).X, n_clusters
    unequal = make_blobs(rng, n_rows, 3, shares=[0.6, 0.25, 0.15])
    yield "3 clusters of 60, 25 and 15%", unequal.X, 3
    tails = rng.standard_t(3, (n_rows, 20))
    centres = 3 * rng.standard_normal((3, 20))
    yield "3 clusters with heavy tails", tails + centres[np.arange(n_rows) % 3], 3
    # Each view is the whole figure, as one coordinate alone does not show it.
    seed = int(rng.integers(2**31))
    moons, _ = make_moons(n_rows, random_state=seed)
    yield "2 half moons", np.tile(moons, 2) + 0.06 * normal(4), 2
    rings, _ = make_circles(n_rows, factor=0.4, random_state=seed)
    yield "2 rings", np.tile(rings, 2) + 0.04 * normal(4), 2
    yield "Independent log-normal, 10 columns", np.exp(normal(10)), 1
    yield "Student's t, 10 columns", rng.standard_t(2, (n_rows, 10)), 1
    yield "3 log-normal clusters", np.exp(make_blobs(rng, n_rows, 3).X), 3


def number(options):
    """How often the number of clusters is right, on simulations."""
    sizes = [100, options.rows(400)]
    n_draws = options.repeats(10)
    right = {}
    with threadpool_limits(1):
        for n_rows in sizes:
            for seed in range(n_draws):
                rng = np.random.default_rng([seed, n_rows])
                for name, X, n_clusters in simulations(n_rows, rng):
                    counts = right.setdefault(name, Counter())
                    left_half, right_half = np.hsplit(X, 2)
                    if number_found({"a": left_half, "b": right_half}) == n_clusters:
                        counts[n_rows] += 1
    with table(f"Right, of {n_draws} draws", *(f"{n_rows} rows" for n_rows in sizes)) as row:
        for name, counts in right.items():
            row(name, *(counts[n_rows] for n_rows in sizes))


def artefacts(options):
    """How often the number of clusters stays right beside something that is no cluster."""
    n_draws = options.repeats(10)
    with threadpool_limits(1), table(f"Right, of {n_draws} draws", "No clusters", "Three") as row:
        for name, spoil in ARTEFACTS.items():
            right = Counter()
            for seed, n_clusters in product(range(n_draws), (1, 3)):
                rng = np.random.default_rng(seed)
                X, reference = spoil(make_blobs(rng, 100, n_clusters).X, rng)
                model = kw.MKLClustering(reference=reference, n_jobs=1).fit(X)
                right[n_clusters] += model.n_clusters_ == n_clusters
            row(name, right[1], right[3])


def studies(options):
    """Whether the clusters of stem cells from four studies follow the cell type or the study."""
    frame = pd.read_csv(options.folder("data") / "studies" / "stemcells.csv.gz")
    tables = {"genes": frame.filter(like="ENSG"), "study": frame[["study"]]}
    with table("Reference", "Clusters", "Cell type", "Study") as row:
        for reference in (None, "study"):
            model = kw.MKLClustering(reference=reference, n_jobs=1).fit(tables)
            known = frame["celltype"], frame["study"]
            indices = [f"{adjusted_rand_score(labels, model.labels_):.2f}" for labels in known]
            row(reference or "None", model.n_clusters_, *indices)


def large(options):
    """Six clusters in 100,000 rows, with a view of noise."""
    with table("Rows", "Clusters found, of 6", "NMI", "Seconds", "Peak MB") as row:
        row(*in_new_process(large_row, options.rows(100_000)))


def large_row(n_rows):
    rng = np.random.default_rng(0)
    data = make_blobs(rng, n_rows, 6, width=100)
    tables = {"a": data.X[:, :50], "b": data.X[:, 50:], "noise": rng.normal(size=(n_rows, 50))}
    model = kw.MKLClustering(n_jobs=1)
    with threadpool_limits(1):
        spent = seconds(model.fit, tables, clock=time.process_time)
    nmi = normalized_mutual_info_score(data.y, model.labels_)
    return f"{n_rows:,}", model.n_clusters_, percent(nmi), f"{spent:.0f}", f"{peak_megabytes():.0f}"


PARTS = {
    "classes": classes,
    "number": number,
    "artefacts": artefacts,
    "studies": studies,
    "large": large,
}
