"""The other methods of `baselines=True`, each tuned within its training rows."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn import ensemble
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.linear_model import ElasticNetCV, LogisticRegression
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from kernelweave._arrays import Array, Table, dense
from kernelweave._data.columns import SomeViews
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Lookup, Sample
from kernelweave._estimators.survival import MKLSurvival
from kernelweave._evaluation.baselines import Entry
from kernelweave._evaluation.rows import Features
from kernelweave._evaluation.splits import Split, cross_validation
from kernelweave._fit.reading import training_of
from kernelweave._transforms.stage import Transforms
from kernelweave._transforms.training_view import as_float, column_moments, fill_gaps

_METHODS = ("elastic net", "random forest", "gradient boosting")
_FOLDS = 3
_ROWS_FOR_HISTOGRAMS = 2000
_MOST_DEVIATIONS = 5


class _Rival(BaseEstimator, ABC):
    """One of scikit-learn's `_METHODS`, on these columns of X.

    The columns are encoded as for our estimators, and gaps get the mean.
    """

    forest: ClassVar[type[BaseEstimator]]
    boosting: ClassVar[type[BaseEstimator]]
    histogram_boosting: ClassVar[type[BaseEstimator]]

    def __init__(self, method: str, columns: Array, seed: int) -> None:
        self.method = method
        self.columns = columns
        self.seed = seed

    @classmethod
    def entries(cls, columns: Array, seed: int) -> list[Entry]:
        return [Entry(method, cls(method, columns, seed)) for method in _METHODS]

    def _fit(self, X: Features, y: Array, strata: Array, groups: Array | None) -> Self:
        weights = np.ones(len(y))
        self._layout, sample = Layout.learn(X, SomeViews(all=self.columns), training_of(X, y, None))
        self._encoders = Transforms.of([None], self._layout).fitted(sample, None, weights)
        table = self._encoded(sample)
        self._means, _ = column_moments(table, weights, as_float)
        self._is_sparse = sparse.issparse(table)
        # Standardising sparse columns would make them dense, and blow up rare words.
        self._scaler = MaxAbsScaler() if self._is_sparse else StandardScaler()
        self._scaler.fit(fill_gaps(table, self._means))

        n_units = len(y) if groups is None else len(np.unique(groups))
        n_folds = min(_FOLDS, n_units)
        folds = cross_validation(strata, groups, folds=n_folds, repeats=1, seed=self.seed)
        n_rows, width = table.shape
        self._search = self._search_for(n_rows, width, folds)
        with warnings.catch_warnings():
            # Some of the settings tried are meant to be poor, and a fold may lack a class.
            for category in (ConvergenceWarning, FitFailedWarning, UserWarning):
                warnings.simplefilter("ignore", category)
            self._search.fit(self._scaled(table), y)
        return self

    def _search_for(self, n_rows: int, width: int, folds: list[Split]) -> BaseEstimator:
        """The method as an estimator that tunes itself on these folds."""
        if self.method == "elastic net":
            return self._elastic_net(folds)
        usual_share = 1 / np.sqrt(width)  # of the columns, for each split of a tree
        if self.method == "random forest":
            larger_share = min(4 * usual_share, 1.0)
            if width < 5000:
                larger_share = max(larger_share, 0.1)
            forest = self.forest(n_estimators=200)
            return self._grid_search(forest, {"max_features": [usual_share, larger_share]}, folds)
        if n_rows > _ROWS_FOR_HISTOGRAMS and not self._is_sparse:
            boosting = self.histogram_boosting(max_iter=500, early_stopping=True)
            return self._grid_search(boosting, {"max_leaf_nodes": [8, 31]}, folds)
        share = min(2 * usual_share, 1.0)
        boosting = self.boosting(n_estimators=100, subsample=0.7, max_features=share)
        return self._grid_search(boosting, {"max_depth": [2, 4]}, folds)

    def _grid_search(
        self, model: BaseEstimator, grid: dict[str, list[float]], folds: list[Split]
    ) -> GridSearchCV:
        model.set_params(random_state=self.seed)
        return GridSearchCV(model, grid, scoring=self._merit, cv=folds)

    @abstractmethod
    def _elastic_net(self, folds: list[Split]) -> BaseEstimator: ...

    @staticmethod
    @abstractmethod
    def _merit(model: BaseEstimator, X: Table, y: Array) -> float:
        """The score that tuning maximises."""

    def _scaled(self, table: Table) -> Table:
        if not self._is_sparse:
            scaled = self._scaler.transform(fill_gaps(dense(table), self._means))
            return scaled.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        scaled = self._scaler.transform(fill_gaps(sparse.csr_array(table), self._means))
        # scikit-learn's trees take no indices of 64 bits.
        indices = scaled.indices.astype(np.int32)
        starts = scaled.indptr.astype(np.int32)
        return sparse.csr_array((scaled.data, indices, starts), shape=scaled.shape)

    def _read(self, X: Features) -> Table:
        sample = self._layout.read(X, self.method)
        return self._scaled(self._encoded(sample))

    def _encoded(self, sample: Sample) -> Table:
        (table,) = self._encoders(sample).tables
        assert table is not None
        assert not isinstance(table, Lookup)
        return table


class _RivalRegressor(_Rival):
    forest = ensemble.RandomForestRegressor
    boosting = ensemble.GradientBoostingRegressor
    histogram_boosting = ensemble.HistGradientBoostingRegressor

    def fit(self, X: Features, y: Array, groups: Array | None = None) -> Self:
        return self._fit(X, y, strata=np.zeros(len(y), int), groups=groups)

    def _elastic_net(self, folds: list[Split]) -> BaseEstimator:
        return ElasticNetCV(l1_ratio=[0.05, 0.5, 1], cv=folds, tol=1e-3)

    @staticmethod
    def _merit(model: BaseEstimator, X: Table, y: Array) -> float:
        return -mean_squared_error(y, model.predict(X))

    def predict(self, X: Features) -> Array:
        return self._search.predict(self._read(X))


class _RivalClassifier(_Rival):
    forest = ensemble.RandomForestClassifier
    boosting = ensemble.GradientBoostingClassifier
    histogram_boosting = ensemble.HistGradientBoostingClassifier

    def fit(self, X: Features, y: Array, groups: Array | None = None) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        return self._fit(X, codes, strata=codes, groups=groups)

    def _elastic_net(self, folds: list[Split]) -> BaseEstimator:
        model = LogisticRegression(solver="saga", l1_ratio=0.5, tol=3e-3)
        if model.get_params().get("penalty") == "l2":  # before scikit-learn 1.8
            model.set_params(penalty="elasticnet")
        grid = {"C": [0.02, 0.1, 0.5, 3, 20], "l1_ratio": [0.1, 0.7]}
        return self._grid_search(model, grid, folds)

    @staticmethod
    def _merit(model: BaseEstimator, X: Table, y: Array) -> float:
        """Minus the Brier score, which unlike the log loss bears a class that the model lacks."""
        happened = y[:, None] == model.classes_
        return -float(np.mean((model.predict_proba(X) - happened) ** 2))

    def predict(self, X: Features) -> Array:
        return self.classes_[self._search.predict(self._read(X))]

    def predict_proba(self, X: Features) -> Array:
        return self._search.predict_proba(self._read(X))


class _ForEachLabel(BaseEstimator):
    """A `classifier` for each column of y. A label too rare to tune on gets its share."""

    def __init__(self, classifier: _RivalClassifier) -> None:
        self.classifier = classifier

    @classmethod
    def entries(cls, columns: Array, seed: int) -> list[Entry]:
        return [Entry(name, cls(_RivalClassifier(name, columns, seed))) for name in _METHODS]

    def fit(self, X: Features, y: Array, groups: Array | None = None) -> Self:
        self._shares = y.mean(axis=0, dtype=float)
        can_be_tuned = np.minimum((y == 0).sum(axis=0), (y == 1).sum(axis=0)) >= _FOLDS
        self._models = {
            label: clone(self.classifier).fit(X, y[:, label], groups)
            for label in np.flatnonzero(can_be_tuned)
        }
        return self

    def predict(self, X: Features) -> Array:
        return self.predict_proba(X) > 0.5

    def predict_proba(self, X: Features) -> Array:
        probabilities = np.tile(self._shares, (X.shape[0], 1))
        for label, model in self._models.items():
            probabilities[:, label] = model.predict_proba(X)[:, 1]
        return probabilities


def _ridge_cox(columns: Array, seed: int) -> list[Entry]:
    """The one rival for survival, for which scikit-learn has nothing."""
    cox = MKLSurvival(SomeViews(all=columns), kernels="linear", random_state=seed)
    return [Entry("ridge Cox", cox)]


# A scorer names its rivals. Each function takes the columns of X that they may use, and a seed.
RIVALS: dict[str, Callable[[Array, int], list[Entry]]] = {
    "classifiers": _RivalClassifier.entries,
    "classifiers for each label": _ForEachLabel.entries,
    "regressors": _RivalRegressor.entries,
    "ridge Cox": _ridge_cox,
}
