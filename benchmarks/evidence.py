"""Whether the evidence holds: signatures, shuffled labels, intervals and attributions."""

import itertools
import time
import warnings

import numpy as np
from common import load, load_tables, parser, print_table
from rivals import splits
from sklearn.feature_selection import SelectFromModel, SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernelweave as kw

OMICS = ["breast_tcga", "rosmap", "metabric_5y"]


def elastic_net(views):
    model = LogisticRegression(C=0.1, l1_ratio=0.5, solver="saga", tol=1e-3, random_state=0)
    return make_pipeline(
        StandardScaler(), SelectFromModel(model, threshold=-np.inf, max_features=10)
    )


SELECTORS = {
    "Signature": lambda views: make_pipeline(kw.Signature(views, size=10)),
    "Elastic net": elastic_net,
    "F test": lambda views: make_pipeline(SelectKBest(k=10)),
}


def panel_score(make, X, y, views, seed):
    """The accuracy of ten features, and how many of them two splits share."""
    scores, panels = [], []
    for train, test in splits(X, y, seed):
        panels.append(kept := make(views).fit(X[train], y[train])[-1].get_support())
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        scores.append(model.fit(X[train][:, kept], y[train]).score(X[test][:, kept], y[test]))
    return 100 * np.mean(scores), np.mean(
        [(a & b).sum() for a, b in itertools.combinations(panels, 2)]
    )


def signatures(folder, seed):
    sets, rows = [load(folder, name) for name in OMICS], []
    for name, make in SELECTORS.items():
        found = np.array([panel_score(make, *data, seed) for data in sets])
        rows.append(
            [name, *(f"{a:.1f}%, {shared:.1f}" for a, shared in [*found, found.mean(axis=0)])]
        )
    print_table(["", *OMICS, "Mean"], rows)


def shuffles(folder, seed):
    X, y, views = load(folder, "breast_tcga")
    random, kept, above = np.random.default_rng(seed), 0, 0
    for _ in range(100):
        labels = random.permutation(y)
        kept += len(kw.Signature(views).fit(X, labels).table_) > 0
        # The single views have no part in the verdict, and a pipeline leaves them out.
        above += kw.evaluate(make_pipeline(kw.MKMEDClassifier(views)), X, labels).above_chance
    print_table(["Of 100 shuffles: a signature", "Above chance"], [[kept, above]])


def planted(folder, seed):
    random, y, found = np.random.default_rng(seed), np.arange(200) % 2, []
    for _ in range(40):
        X = random.normal(size=(200, 5000))
        X[:, :10] += 0.7 * y[:, None]
        support = kw.Signature().fit(X, y).get_support()
        found.append([support[:10].sum(), support[10:].sum() / max(support.sum(), 1)])
    print_table(
        ["Planted markers found, of 10", "False discovery rate"], [np.mean(found, 0).round(3)]
    )


def simulated(random, n_units, size, gap):
    """Rows of one unit share its class, and half of their variance."""
    units = np.repeat(np.arange(n_units), size)
    X = random.normal(size=(n_units, 10))[units] + random.normal(size=(len(units), 10))
    y = (random.random(n_units) < 0.4).astype(int)[units]
    return X + gap * y[:, None] * (np.arange(10) < 4), y, units if size > 1 else None


def coverage(folder, seed):
    """The true score is that of the model fitted on all the rows, on 5,000 new ones."""
    random, rows = np.random.default_rng(seed), []
    model = kw.MKMEDClassifier(kernels="rbf", c=4, n_jobs=1)
    for (n_units, size), gap in itertools.product([(40, 1), (150, 1), (30, 4)], [0, 1, 2]):
        covered, (new, truth, _) = [], simulated(random, 5000, 1, gap)
        for _ in range(300):
            X, y, groups = simulated(random, n_units, size, gap)
            intervals = kw.evaluate(model, X, y, groups=groups).intervals
            probabilities = model.fit(X, y, groups=groups).predict_proba(new)[:, 1]
            true = {
                "accuracy": np.mean((probabilities > 0.5) == truth),
                "auc": roc_auc_score(truth, probabilities),
            }
            covered.append(
                [intervals[name][0] <= true[name] <= intervals[name][1] for name in true]
            )
        rows.append([n_units, size, gap, *(f"{share:.0%}" for share in np.mean(covered, axis=0))])
    print_table(["Units", "Rows of each", "Gap", "Accuracy covered", "AUC covered"], rows)


def attributions(folder, seed):
    tables, others = load_tables(folder, "gse1992_surv")
    X, y, views = kw.join_views(tables, others["event"])
    model = kw.MKMEDClassifier(views).fit(X, y)  # loads the compiled code
    start = time.perf_counter()
    model.fit(X[20:], y[20:])
    fitted = time.perf_counter()
    parts, explained = kw.inspection.explain(model, X[:20]), time.perf_counter()
    scores = model.decision_function(X[:20])
    error = np.ptp(parts.sum(axis=1) - scores) / np.ptp(scores)
    ratio = (explained - fitted) / (fitted - start)
    print_table(
        ["Explaining 20 rows, in fits", "Error, of the range"], [[f"{ratio:.2f}", f"{error:.0e}"]]
    )


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (signatures, shuffles, planted, coverage, attributions)
    }
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    options.add_argument("--seed", type=int, default=0)
    given = options.parse_args()
    warnings.simplefilter("ignore")
    for name in given.only:
        parts[name](given.data, given.seed)
