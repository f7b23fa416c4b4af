"""Does the evidence hold: signatures, verdicts, intervals and explanations?"""

from itertools import combinations, product

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectFromModel, SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernelweave as kw
from benchmarks.shared.data import joined, load, load_tables, rival_splits
from benchmarks.shared.measuring import seconds
from benchmarks.shared.models import default, fitted_default
from benchmarks.shared.output import percent, table

PANEL = 10  # features


def by_signature(data):
    return kw.Signature(data.views, size=PANEL).fit(data.X, data.y).get_support()


def by_elastic_net(data):
    model = LogisticRegression(C=0.1, l1_ratio=0.5, solver="saga", tol=1e-3, random_state=0)
    selector = SelectFromModel(model, threshold=-np.inf, max_features=PANEL)
    return selector.fit(StandardScaler().fit_transform(data.X), data.y).get_support()


def by_f_test(data):
    return SelectKBest(k=PANEL).fit(data.X, data.y).get_support()


def signatures(options):
    """The accuracy of ten features, and how many of them two splits share."""
    names = options.chosen_sets(["breast_tcga", "rosmap", "metabric_5y"])
    sets = [load(options, name) for name in names]
    methods = {"Signature": by_signature, "Elastic net": by_elastic_net, "F test": by_f_test}
    with table("", *names, "Mean") as row:
        for name, select in options.chosen_methods(methods).items():
            found = [accuracy_and_overlap(options, select, data) for data in sets]
            found.append(np.mean(found, axis=0))
            row(name, *(f"{percent(accuracy)}%, {shared:.1f}" for accuracy, shared in found))


def accuracy_and_overlap(options, select, data):
    scores = []
    panels = []
    for train, test in rival_splits(options, data):
        kept = select(train)
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        model.fit(train.X[:, kept], train.y)
        scores.append(model.score(test.X[:, kept], test.y))
        panels.append(kept)
    shared = [np.sum(first & second) for first, second in combinations(panels, 2)]
    return np.mean(scores), np.mean(shared)


def shuffles(options):
    """How often shuffled labels give a signature, or a model above chance."""
    data = load(options, "breast_tcga")
    rng = np.random.default_rng(options.seed)
    # The single views have no part in the verdict, and a pipeline leaves them out.
    model = make_pipeline(default(data))
    n_shuffles = options.repeats(100)
    n_signatures = 0
    n_above_chance = 0
    for _ in range(n_shuffles):
        labels = rng.permutation(data.y)
        if kw.Signature(data.views).fit(data.X, labels).get_support().any():
            n_signatures += 1
        if kw.evaluate(model, data.X, labels).above_chance:
            n_above_chance += 1
    with table("Shuffles", "With a signature", "Above chance") as row:
        row(n_shuffles, n_signatures, n_above_chance)


def planted(options):
    """Ten markers among 5,000 columns: how many are found, and how many false ones."""
    rng = np.random.default_rng(options.seed)
    y = np.arange(200) % 2
    found = []
    false_shares = []
    for _ in range(options.repeats(40)):
        X = rng.normal(size=(200, options.rows(5000)))
        X[:, :10] += 0.7 * y[:, None]
        support = kw.Signature().fit(X, y).get_support()
        found.append(support[:10].sum())
        false_shares.append(support[10:].sum() / max(support.sum(), 1))
    with table("Planted markers found, of 10", "False discovery rate, %") as row:
        row(f"{np.mean(found):.1f}", percent(np.mean(false_shares)))


def simulate_units(rng, n_units, size, gap):
    """X, y and groups. The rows of one unit share its class, and half of their variance."""
    units = np.repeat(np.arange(n_units), size)
    X = rng.normal(size=(n_units, 10))[units] + rng.normal(size=(len(units), 10))
    y = (rng.random(n_units) < 0.4).astype(int)[units]
    X[y == 1, :4] += gap
    groups = units if size > 1 else None
    return X, y, groups


def coverage(options):
    """How often an evaluation's 95% intervals cover the true score.

    The true score is that of the model fitted on all the rows, on 5,000 new ones.
    """
    rng = np.random.default_rng(options.seed)
    model = kw.MKMEDClassifier(kernels="rbf", c=4, n_jobs=1)
    with table("Units", "Rows of each", "Gap", "Accuracy covered, %", "AUC covered, %") as row:
        for (n_units, size), gap in product([(40, 1), (150, 1), (30, 4)], [0, 1, 2]):
            new, truth, _ = simulate_units(rng, 5000, 1, gap)
            covered = {"accuracy": [], "auc": []}
            for _ in range(options.repeats(300)):
                X, y, groups = simulate_units(rng, n_units, size, gap)
                intervals = kw.evaluate(model, X, y, groups=groups).intervals
                probabilities = model.fit(X, y, groups=groups).predict_proba(new)[:, 1]
                true_scores = {
                    "accuracy": np.mean((probabilities > 0.5) == truth),
                    "auc": roc_auc_score(truth, probabilities),
                }
                for metric, score in true_scores.items():
                    low, high = intervals[metric]
                    covered[metric].append(low <= score <= high)
            row(n_units, size, gap, *(percent(np.mean(hits), 0) for hits in covered.values()))


def risk_groups(options):
    """How often the thirds of held-out risk get p ≤ 0.05, on outcomes that are noise."""
    from kernelweave._outcomes.censoring import log_rank  # only a report shows these
    from kernelweave._outcomes.reporters.risk_groups import RiskGroups

    rng = np.random.default_rng(options.seed)
    model = kw.MKLSurvival(kernels="linear", C=0.1, n_jobs=1)
    with table("Columns", "Repeats", "The report's test, %", "Ordinary log-rank, %") as row:
        for width, repeats in [(2, 1), (50, 1), (50, 3)]:
            p_values = []
            for _ in range(options.repeats(200)):
                ends, lost = rng.exponential([[1], [3]], (2, 120))
                y = pd.DataFrame({"time": np.minimum(ends, lost), "event": ends <= lost})
                X = rng.normal(size=(120, width))
                splits = list(RepeatedKFold(n_repeats=repeats, random_state=0).split(X))
                risks = [model.fit(X[a], y.iloc[a]).predict(X[b]) for a, b in splits]
                found = RiskGroups.of(y.to_numpy(float), [b for _, b in splits], risks, None)
                p_values.append([found.p_value, log_rank(found.values, found.thirds)])
            row(width, repeats, *map(percent, np.mean(np.array(p_values) <= 0.05, axis=0)))


def explanations(options):
    """The time to explain 20 rows of 15,528 genes, and whether their parts add up."""
    tables, others = load_tables(options, "gse1992_surv")
    data = joined(tables, others["event"])
    model = fitted_default(data)  # loads the compiled code
    fitting = seconds(model.fit, data.X[20:], data.y[20:])
    new = data.X[:20]
    explaining = seconds(kw.inspection.explain, model, new)
    scores = model.decision_function(new)
    error = np.ptp(kw.inspection.explain(model, new).sum(axis=1) - scores) / np.ptp(scores)
    with table("Explaining 20 rows, in fits", "Error, of the range") as row:
        row(f"{explaining / fitting:.2f}", f"{error:.0e}")


PARTS = {
    "signatures": signatures,
    "shuffles": shuffles,
    "planted": planted,
    "coverage": coverage,
    "risk-groups": risk_groups,
    "explanations": explanations,
}
