"""The default model against what an expert would build by hand, on seven real data sets."""

import warnings

import numpy as np
from common import load, parser, print_table
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import kernelweave as kw

SETS = ["webkb", "ads", "mfeat", "protein_fold", "bbcsport", "breast_tcga", "wikipedia"]


def view_kernels(train, test, views, tfidf, sharpness=1.0):
    """An RBF kernel for each view, as (n_views, n_train + n_test, n_train)."""
    kernels = []
    for columns in views.values():
        own, rows = train[:, columns], np.vstack([train, test])[:, columns]
        if tfidf and own.min() >= 0 and np.mean(own == 0) > 0.5:
            rows = TfidfTransformer().fit(own).transform(rows).toarray()
        else:
            rows = StandardScaler().fit(own).transform(rows)
        gamma = sharpness / (2 * rows[: len(own)].var(axis=0).sum())
        kernels.append(rbf_kernel(rows, rows[: len(own)], gamma=gamma))
    return np.array(kernels)


def tuned_svc(train, y, test, views, tfidf=False):
    searches = []
    for sharpness in (0.25, 1, 4):
        K = view_kernels(train, test, views, tfidf, sharpness).mean(axis=0)
        search = GridSearchCV(SVC(kernel="precomputed"), {"C": [0.1, 1, 10, 100]})
        searches.append((search.fit(K[: len(y)], y), K[len(y) :]))
    search, K = max(searches, key=lambda entry: entry[0].best_score_)
    return search.predict(K)


def himalaya_ridge(kernels, targets):
    """Predictions for the rows of `kernels` past the training ones."""
    from himalaya.kernel_ridge import MultipleKernelRidgeCV

    search = {"n_iter": 30, "alphas": np.logspace(-3, 2, 11), "progress_bar": False}
    model = MultipleKernelRidgeCV("precomputed", solver_params=search, random_state=0)
    order = np.random.default_rng(0).permutation(len(targets))  # its folds are contiguous
    means = targets.mean(axis=0)
    model.fit(kernels[:, order][:, :, order], (targets - means)[order])
    return model.predict(kernels[:, len(targets) :][:, :, order]) + means


def himalaya(train, y, test, views):
    kernels = view_kernels(train, test, views, tfidf=True)
    return himalaya_ridge(kernels, np.eye(y.max() + 1)[y]).argmax(axis=1)


def of_model(make):
    return lambda train, y, test, views: make(views).fit(train, y).predict(test)


OURS = {
    "MKMED, default": of_model(kw.MKMEDClassifier),
    "MKMED, plain average": of_model(
        lambda views: kw.MKMEDClassifier(views, kernels="rbf", weights="uniform")
    ),
}
PEERS = {
    "Tuned SVC, mean kernel": tuned_svc,
    "The same with tf-idf": lambda *data: tuned_svc(*data, tfidf=True),
    "himalaya": himalaya,
    "Random forest": of_model(lambda _: RandomForestClassifier(300, n_jobs=-1, random_state=0)),
}


def accuracy(method, X, y, views):
    splits = StratifiedShuffleSplit(5, train_size=min(len(y) // 2, 600), random_state=0)
    hits = [method(X[a], y[a], X[b], views) == y[b] for a, b in splits.split(X, y)]
    return 100 * np.mean(hits)


def rows(methods, sets):
    for name, method in methods.items():
        scores = [accuracy(method, *data) for data in sets]
        yield name, *(f"{score:.1f}" for score in scores), f"{np.mean(scores):.2f}"


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--only", choices=["ours", "peers"])
    arguments = options.parse_args()
    warnings.filterwarnings("ignore", "The least populated class")
    methods = {"ours": OURS, "peers": PEERS, None: OURS | PEERS}[arguments.only]
    print_table(["", *SETS, "Mean"], rows(methods, [load(arguments.data, name) for name in SETS]))
