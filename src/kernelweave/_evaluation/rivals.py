"""scikit-learn's elastic net, forest and boosting, each tuned within its training rows."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import ensemble, linear_model
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from kernelweave._arrays import Array, Table, dense
from kernelweave._data.columns import SomeViews
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Sample
from kernelweave._evaluation.splits import cross_validation
from kernelweave._transforms.stage import Transforms
from kernelweave._transforms.training_view import as_float, column_moments, fill_gaps

RIVALS = "elastic net", "random forest", "gradient boosting"
_FOLDS, _ROWS_FOR_HISTOGRAMS, _MOST_DEVIATIONS = 3, 2000, 5


class Rival(BaseEstimator):
    """One of `RIVALS` on these columns of X, encoded as for our estimators. Gaps get the mean."""

    def __init__(self, name: str, columns: Array, classifies: bool, seed: int) -> None:
        self.name, self.columns, self.classifies, self.seed = name, columns, classifies, seed

    def fit(self, X: Any, y: Array, groups: Array | None = None) -> Self:
        self._layout, sample = Layout.learn(X, SomeViews(all=self.columns))
        self._steps = Transforms.of([None], self._layout).fitted(sample, None, np.ones(len(y)))
        table: Table = self._steps(sample).tables[0]
        self._means = column_moments(table, np.ones(len(y)), as_float)[0]
        # Standardising sparse columns would make them dense, and blow up rare words.
        self._is_sparse = sparse.issparse(table)
        scaler = MaxAbsScaler() if self._is_sparse else StandardScaler()
        self._scaler = scaler.fit(fill_gaps(table, self._means))
        if self.classifies:
            self.classes_, y = np.unique(y, return_inverse=True)
        n_folds = min(_FOLDS, len(y) if groups is None else len(np.unique(groups)))
        folds = cross_validation(
            y if self.classifies else np.zeros(len(y), int), groups, n_folds, 1, self.seed
        )
        with warnings.catch_warnings():
            # Some of the settings tried are meant to be poor, and a fold may lack a class.
            for category in (ConvergenceWarning, FitFailedWarning, UserWarning):
                warnings.simplefilter("ignore", category)
            self._search = self._tuned(table.shape, folds).fit(self._scaled(table), y)
        return self

    def _tuned(self, shape: tuple[int, int], folds: list[Any]) -> Any:
        kind, (n_rows, width) = "Classifier" if self.classifies else "Regressor", shape
        root = 1 / np.sqrt(width)
        grid: dict[str, Any]
        if self.name == "elastic net" and not self.classifies:
            return linear_model.ElasticNetCV(l1_ratio=[0.05, 0.5, 1], cv=folds, tol=1e-3)
        if self.name == "elastic net":
            model = linear_model.LogisticRegression(solver="saga", l1_ratio=0.5, tol=3e-3)
            if model.get_params().get("penalty") == "l2":  # before scikit-learn 1.8
                model.set_params(penalty="elasticnet")
            grid = {"C": [0.02, 0.1, 0.5, 3, 20], "l1_ratio": [0.1, 0.7]}
        elif self.name == "random forest":
            model = getattr(ensemble, f"RandomForest{kind}")(200)
            grid = {"max_features": [root, min(max(4 * root, 0.1 * (width < 5000)), 1.0)]}
        elif n_rows > _ROWS_FOR_HISTOGRAMS and not self._is_sparse:
            model = getattr(ensemble, f"HistGradientBoosting{kind}")(
                max_iter=500, early_stopping=True
            )
            grid = {"max_leaf_nodes": [8, 31]}
        else:
            options = {"n_estimators": 100, "subsample": 0.7, "max_features": min(2 * root, 1.0)}
            model = getattr(ensemble, f"GradientBoosting{kind}")(**options)
            grid = {"max_depth": [2, 4]}
        scoring = _brier if self.classifies else "neg_mean_squared_error"
        return GridSearchCV(
            model.set_params(random_state=self.seed), grid, scoring=scoring, cv=folds
        )

    def _scaled(self, table: Table) -> Table:
        table = sparse.csr_array(table) if self._is_sparse else dense(table)
        table = self._scaler.transform(fill_gaps(table, self._means))
        if not self._is_sparse:
            return table.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return sparse.csr_array(
            (table.data, table.indices.astype(np.int32), table.indptr.astype(np.int32)), table.shape
        )

    def _read(self, X: Any) -> Table:
        sample: Sample = self._layout.read(X, self.name)
        return self._scaled(self._steps(sample).tables[0])

    def predict(self, X: Any) -> Array:
        predicted = self._search.predict(self._read(X))
        return self.classes_[predicted] if self.classifies else predicted

    def predict_proba(self, X: Any) -> Array:
        return self._search.predict_proba(self._read(X))


def _brier(model: Any, X: Table, y: Array) -> float:
    """Unlike the log loss, it bears a class that the training rows lack."""
    return -float(np.mean((model.predict_proba(X) - (y[:, None] == model.classes_)) ** 2))
