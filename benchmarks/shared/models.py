"""Our models and their rivals. Most functions take the data, and give a model that suits it."""

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import LassoCV, LogisticRegression, LogisticRegressionCV, RidgeCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import kernelweave as kw
from benchmarks.shared.data import SYNTHETIC_VIEWS

# Settings under which we solve the very problem that LIBSVM does.
UNSCALED = {"scale": None, "normalize": None, "calibrate": False}


def default(data, **settings):
    """The estimator that a user would take for this outcome."""
    if data.is_survival:
        return kw.MKLSurvival(data.views, **settings)
    if data.is_regression:
        return kw.MKLRegressor(data.views, **settings)
    return kw.MKMEDClassifier(data.views, **settings)


def fitted_default(data, **settings):
    return default(data, **settings).fit(data.X, data.y)


def synthetic_model(**changes):
    """The low-rank model for the rows of `make_synthetic`."""
    model = kw.MKMEDClassifier(
        SYNTHETIC_VIEWS, kernels="rbf", weights="uniform", c=16, rank=1000, calibrate=False
    )
    return model.set_params(**changes)


def _standardised(model):
    # Clipped, as a column that is nearly constant in training would blow up in the test.
    return make_pipeline(StandardScaler(), FunctionTransformer(lambda X: X.clip(-5, 5)), model)


def ridge(data):
    if data.is_regression:
        return _standardised(RidgeCV(np.logspace(-2, 5, 15)))
    model = LogisticRegression(max_iter=300)
    grid = {"C": np.logspace(-3, 1, 5)}
    return _standardised(GridSearchCV(model, grid, scoring="neg_log_loss", cv=3))


def lasso(data):
    if data.is_regression:
        return _standardised(LassoCV(alphas=12, eps=0.02, cv=3))
    model = OneVsRestClassifier(LogisticRegression(l1_ratio=1, solver="liblinear", tol=1e-2))
    grid = {"estimator__C": [0.03, 0.1, 0.3, 1, 3]}
    return _standardised(GridSearchCV(model, grid, scoring="neg_log_loss", cv=3))


def forest(data):
    if data.is_survival:
        from sksurv.ensemble import RandomSurvivalForest

        return RandomSurvivalForest(200, min_samples_leaf=10, n_jobs=-1, random_state=0)
    if data.is_regression:
        return RandomForestRegressor(200, max_features=0.1, n_jobs=-1, random_state=0)
    return RandomForestClassifier(300, n_jobs=-1, random_state=0)


def lightgbm(data, **settings):
    from lightgbm import LGBMClassifier, LGBMRegressor

    kind = LGBMRegressor if data.is_regression else LGBMClassifier
    return kind(verbose=-1, **settings)


def _after_encoding(frame, model):
    """A pipeline for a raw table, as one would build it by hand: one-hot columns and tf-idf."""
    levels = frame.select_dtypes(exclude="number").nunique()
    steps = [
        (StandardScaler(), list(frame.select_dtypes("number"))),
        (OneHotEncoder(handle_unknown="ignore"), list(levels.index[levels < 700])),
    ]
    for column in levels.index[levels > 40]:
        steps.append((TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True), column))
    blanks = dict.fromkeys(levels.index, "")
    filling = FunctionTransformer(lambda X: X.fillna(blanks))
    return make_pipeline(filling, make_column_transformer(*steps), model)


def linear_pipeline(data):
    penalties = np.logspace(-2, 2, 9)
    if data.is_regression:
        return _after_encoding(data.X, RidgeCV(penalties))
    model = LogisticRegressionCV(Cs=penalties, cv=3, scoring="neg_log_loss", max_iter=300)
    return _after_encoding(data.X, model)


def lightgbm_pipeline(data):
    return _after_encoding(data.X, lightgbm(data, n_estimators=300, min_child_samples=5))


def view_kernels(train, test, *, tfidf, sharpness=1.0):
    """An RBF kernel for each view, as (n_views, n_train + n_test, n_train)."""
    kernels = []
    for columns in train.views.values():
        known = train.X[:, columns]
        rows = np.vstack([known, test.X[:, columns]])
        if tfidf and known.min() >= 0 and np.mean(known == 0) > 0.5:
            rows = TfidfTransformer().fit(known).transform(rows).toarray()
        else:
            rows = StandardScaler().fit(known).transform(rows)
        known = rows[: len(train)]
        gamma = sharpness / (2 * known.var(axis=0).sum())
        kernels.append(rbf_kernel(rows, known, gamma=gamma))
    return np.array(kernels)


def himalaya_ridge(kernels, targets):
    """himalaya's predictions for the rows of `kernels` past the training ones."""
    from himalaya.kernel_ridge import MultipleKernelRidgeCV

    search = {"n_iter": 30, "alphas": np.logspace(-3, 2, 11), "progress_bar": False}
    model = MultipleKernelRidgeCV("precomputed", solver_params=search, random_state=0)
    order = np.random.default_rng(0).permutation(len(targets))  # its folds are contiguous
    means = targets.mean(axis=0)
    model.fit(kernels[:, order][:, :, order], (targets - means)[order])
    return model.predict(kernels[:, len(targets) :][:, :, order]) + means


def himalaya_classes(kernels, y):
    """The same for classes, by ridge regression on their indicators."""
    classes = np.unique(y)
    indicators = (y[:, None] == classes).astype(float)
    return classes[himalaya_ridge(kernels, indicators).argmax(axis=1)]
