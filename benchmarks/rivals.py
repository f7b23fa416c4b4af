"""The default against the models that a user would try "just in case", on eleven real problems."""

import warnings

import numpy as np
from common import load, parser, print_table
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LassoCV, LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, mean_squared_error, r2_score
from sklearn.model_selection import GridSearchCV, ShuffleSplit, StratifiedShuffleSplit
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernelweave as kw

SETS = ["rosmap", "metabric_5y", "cub", "landuse21", "adult", "gdsc", "wheat", "lipophilicity"]
NOISY = ["pima", "ionosphere", "sonar"]


def standardised(model):
    return make_pipeline(StandardScaler(), model)


def searched(model, name, values):
    return standardised(GridSearchCV(model, {name: values}, scoring="neg_log_loss", cv=3))


def ours(views, regression):
    return (kw.MKLRegressor if regression else kw.MKMEDClassifier)(views)


def ridge(views, regression):
    if regression:
        return standardised(RidgeCV(np.logspace(-2, 5, 15)))
    return searched(LogisticRegression(max_iter=300), "C", np.logspace(-3, 1, 5))


def lasso(views, regression):
    if regression:
        return standardised(LassoCV(alphas=12, eps=0.02, cv=3))
    model = OneVsRestClassifier(LogisticRegression(l1_ratio=1, solver="liblinear", tol=1e-2))
    return searched(model, "estimator__C", [0.03, 0.1, 0.3, 1, 3])


def forest(views, regression):
    if regression:
        return RandomForestRegressor(200, max_features=0.1, n_jobs=-1, random_state=0)
    return RandomForestClassifier(300, n_jobs=-1, random_state=0)


def lightgbm(views, regression):
    from lightgbm import LGBMClassifier, LGBMRegressor

    options = {"learning_rate": 0.05, "num_leaves": 8, "colsample_bytree": 0.3, "max_bin": 63}
    return (LGBMRegressor if regression else LGBMClassifier)(
        n_estimators=200, verbose=-1, **options
    )


RIVALS = {"Ridge or logistic": ridge, "Lasso": lasso, "Forest": forest, "LightGBM": lightgbm}


def splits(X, y, seed):
    train = min(2 * len(y) // 3, 1000)
    splitter = ShuffleSplit if y.dtype.kind == "f" else StratifiedShuffleSplit
    sizes = {"train_size": train, "test_size": min(len(y) - train, 2000)}
    return splitter(5, **sizes, random_state=seed).split(X, y)


def score(make, X, y, views, seed):
    """Accuracy or R² in %, and log loss or squared error."""
    regression, found = y.dtype.kind == "f", []
    for train, test in splits(X, y, seed):
        model = make(views, regression).fit(X[train], y[train])
        predicted = model.predict(X[test])
        if regression:
            found.append((r2_score(y[test], predicted), mean_squared_error(y[test], predicted)))
        else:
            loss = log_loss(y[test], model.predict_proba(X[test]))
            found.append((np.mean(predicted == y[test]), loss))
    return np.mean(found, axis=0) * [100, 1]


def with_noise(X, y, views):
    return np.hstack([X, np.random.default_rng(0).normal(size=(len(X), 2000))]), y, None


def rows(methods, sets, seed):
    for name, make in methods.items():
        scores = np.array([score(make, *data, seed) for data in sets])
        yield name, *(f"{a:.1f}, {loss:.3f}" for a, loss in scores), f"{scores[:, 0].mean():.2f}"


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--only", choices=["ours", "rivals"])
    options.add_argument("--seed", type=int, default=0, help="of the splits")
    given = options.parse_args()
    warnings.simplefilter("ignore")
    default = {"kernelweave": ours}
    methods = {"ours": default, "rivals": RIVALS, None: default | RIVALS}[given.only]
    sets = [load(given.data, name) for name in SETS]
    print_table(["", *SETS, "Mean"], rows(methods, sets, given.seed))
    sets = [with_noise(*load(given.data, name)) for name in NOISY]
    print_table(["With noise", *NOISY, "Mean"], rows(methods, sets, given.seed))
