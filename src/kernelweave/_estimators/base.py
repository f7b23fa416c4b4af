"""What every estimator shares: views, resources, and reading X."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from kernelweave._arrays import Array
from kernelweave._checks import check_number
from kernelweave._data.join import match_rows
from kernelweave._data.layout import Layout, refuse_empty_rows
from kernelweave._data.sample import Sample
from kernelweave._estimators.inputs import Training, read_groups, read_weights
from kernelweave._estimators.lazy import lazy_on_dask, lazy_r2
from kernelweave._runtime.dask import is_lazy, refuse_lazy
from kernelweave._runtime.devices import MissingDeviceError
from kernelweave._runtime.resources import Resources


# A dataclass writes the constructor that only stores, and lets each subclass add its parameters.
@dataclass(eq=False, repr=False)
class MultiViewEstimator(BaseEstimator):
    views: Mapping[str, Any] | None = None
    _: KW_ONLY
    scale: Any = "auto"
    rank: Any = "auto"
    max_memory: Any = "auto"
    device: str = "cpu"
    n_jobs: int | None = -1
    verbose: int = 0
    random_state: Any = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_layout")

    def _resources(self, *, verbose: bool = False) -> Resources:
        """A fit, which passes `verbose`, needs its device. A fitted model can do without."""
        try:
            return Resources(self.n_jobs, self.max_memory, verbose and self.verbose, self.device)
        except (ImportError, MissingDeviceError):
            if verbose:
                raise
        warnings.warn(
            f"device={self.device!r} is not available here, so the CPU predicts instead. "
            "set_params(device='cpu') silences this.",
            stacklevel=5,
        )
        return Resources(self.n_jobs, self.max_memory)

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer) and self.random_state >= 0:
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _learn_layout(self, X: Any, resources: Resources) -> tuple[Layout, Sample]:
        return Layout.learn(X, self.views)

    def _read_training(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, resources: Resources
    ) -> Training:
        refuse_lazy(X, type(self).__name__)
        self._check_flags()
        X, by_row = match_rows(X, y=y, sample_weight=sample_weight, groups=groups)
        layout, sample = self._learn_layout(X, resources)
        weights = read_weights(by_row["sample_weight"], len(sample))
        groups = read_groups(by_row["groups"], len(sample))
        return Training(layout, sample, by_row["y"], weights, groups, np.arange(len(sample)))

    def _scores(self, X: Any, view: str | None = None) -> Array:
        """Each task's score, as (n_rows, n_tasks)."""
        raise NotImplementedError

    def _contributions(self, sample: Sample) -> Array:
        raise TypeError(f"{type(self).__name__} has no scores to explain.")

    def _check_flags(self) -> None:
        if not (self.rank is None or (isinstance(self.rank, str) and self.rank == "auto")):
            check_number("rank", self.rank, at_least=1, whole=True)
        for name in ("calibrate", "per_class_weights", "warm_start"):
            if not isinstance(value := getattr(self, name, True), bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {value!r}.")

    def _require_y(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )

    def _keep_layout(self, training: Training) -> None:
        """Called last in fit, as it is what marks the estimator as fitted."""
        layout = training.layout
        self.n_features_in_ = layout.width
        self.__dict__.pop("feature_names_in_", None)
        if layout.column_names is not None and layout.textual:
            self.feature_names_in_ = np.array(layout.column_names, dtype=object)
        self._always_present = training.sample.present.all(axis=1)
        self._layout = layout

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")

    def _read(self, X: Any, view: str | None = None) -> Sample:
        """New rows, cut into views; with `view`, as if they had that one alone."""
        self._check_fitted()
        refuse_lazy(X, type(self).__name__)
        layout = self._layout
        if view is not None:
            position = layout.index(view)
            sample = layout.read(X, type(self).__name__, position)
            sample = sample.only(np.flatnonzero(layout.table_views() == position))
            refuse_empty_rows(sample.present, None, f"View {view!r}")
            return sample
        sample = layout.read(X, type(self).__name__)
        if not sample.present[self._always_present].all():
            counts = (~sample.present).sum(axis=1) * self._always_present
            lacking = {
                layout.names[v]: n for v, n in zip(layout.table_views(), counts, strict=True) if n
            }
            told = ", ".join(
                f"{name!r} in {n} of {len(sample)} rows" for name, n in lacking.items()
            )
            warnings.warn(
                f"Views that every training row had are missing: {told}. The other views decide "
                "these rows, whose scores and probabilities are less reliable.",
                stacklevel=5,
            )
        return sample


class Regressor(RegressorMixin):
    _flat: bool  # whether y had one dimension
    _scores: Callable[..., Array]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @lazy_on_dask
    def predict(self, X: Any, view: str | None = None) -> Array:
        """Predictions, shaped as y was; with `view`, from that view alone."""
        scores = self._scores(X, view)
        return scores[:, 0] if self._flat else scores

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions. Targets are matched to rows as in `fit`."""
        if is_lazy(X):
            return lazy_r2(self, X, y, sample_weight)
        X, by_row = match_rows(X, y=y, sample_weight=sample_weight)
        return super().score(X, **by_row)
