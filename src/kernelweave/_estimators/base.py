"""What every estimator shares. An estimator is its parameters and, once fitted, one `Model`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import (
    BaseEstimator,
    OutlierMixin,
    is_outlier_detector,
)
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from kernelweave._arrays import Array
from kernelweave._checks import check_number, is_auto, warn
from kernelweave._data.frames import as_pandas, is_lazy
from kernelweave._data.join import is_tables
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import learn_layout
from kernelweave._data.sample import Sample
from kernelweave._estimators.parameters import nested_params, with_param
from kernelweave._fit.driver import Method, SomeRoute, Tuned, fit_model
from kernelweave._fit.reading import training_of
from kernelweave._fit.request import Request, refuse_lazy
from kernelweave._kernels.specification import is_precomputed
from kernelweave._model.larger_matrices import with_larger_matrices
from kernelweave._model.model import Model
from kernelweave._outcomes.outcome import Outcome
from kernelweave._runtime.devices import MissingDeviceError
from kernelweave._runtime.resources import Resources
from kernelweave._runtime.sizes import Rank

_BY_VIEW = ("kernels", "transforms")
_FLAGS = ("calibrate", "per_class_weights", "warm_start", "allow_absent_columns")


# A dataclass writes the constructor that only stores, and lets each subclass add its parameters.
@dataclass(eq=False, repr=False)
class Estimator(BaseEstimator):
    """The base of the estimators. A subclass adds parameters, and turns them into a `Method`."""

    views: Mapping[str, Any] | None = None
    _: KW_ONLY
    transforms: Any = None
    scale: Any = "auto"
    allow_absent_columns: bool = False
    rank: Rank = "auto"
    max_memory: int | float | str = "auto"
    device: str = "cpu"
    n_jobs: int | None = -1
    verbose: int = 0
    random_state: int | np.random.RandomState | None = 0

    __metadata_request__fit = {"groups": True}  # noqa: RUF012, scikit-learn reads it by name

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        precomputed = has_precomputed_kernels(self)
        tags.input_tags.sparse = not precomputed
        tags.input_tags.allow_nan = not precomputed
        tags.input_tags.pairwise = precomputed
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the estimator's parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include those of nested objects, which `kernels` and `transforms` give by
            view or by position, as in ``kernels__mrna__gamma``.

        Returns
        -------
        params : dict
            The value of each parameter, by name.
        """
        params = super().get_params(deep)
        for name in _BY_VIEW:
            if deep and isinstance(params.get(name), Mapping | list | tuple):
                params |= nested_params(name, params[name])
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, reaching into `kernels` and `transforms` by view or by position.

        Parameters
        ----------
        **params : dict
            The new values, under names such as ``rank``, ``kernels__mrna__gamma`` or
            ``kernels__0__degree``. A nested kernel or transformer is replaced by a changed copy.
            A fitted model takes up the new `matrix` of a `Similarity` at once.

        Returns
        -------
        self : object
            The estimator.
        """
        prefixes = tuple(f"{name}__" for name in _BY_VIEW if hasattr(self, name))
        nested = {key: params.pop(key) for key in list(params) if key.startswith(prefixes)}
        kernels = getattr(self, "kernels", None)
        super().set_params(**params)
        for key in sorted(nested, key=len):
            name, *path = key.split("__")
            value = getattr(self, name)
            views = self.views or ()
            if not isinstance(value, Mapping) and path[0] in views:
                value = dict.fromkeys(views, value)
            setattr(self, name, with_param(value, path, nested[key], key))
        if hasattr(self, "_model") and kernels is not None:
            self._model: Model = with_larger_matrices(self._model, kernels, self.kernels)
        return self

    def _fit(
        self,
        method: Method[SomeRoute, Tuned],
        outcome: Outcome,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        in_batches: bool = False,
    ) -> Self:
        """Fit the method, and take its model. If that fails, any earlier model stays."""
        name = type(self).__name__
        if y is None and outcome.offers:
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        self._check_shared_parameters()
        on_cluster = is_lazy(X)
        request = Request(
            name=name,
            outcome=outcome,
            views=self.views,
            finds_views=self.views is None and not is_tables(X),
            precomputed=has_precomputed_kernels(self),
            kernels=getattr(self, "kernels", None),
            transforms=self.transforms,
            scale=self.scale,
            rank=self.rank,
            calibrate=bool(getattr(self, "calibrate", False)),
            seed=self._seed(),
            resources=Resources(
                self.n_jobs, self.max_memory, self.verbose, self.device, on_cluster
            ),
            on_cluster=on_cluster,
            in_batches=in_batches,
            earlier=getattr(self, "_model", None),
        )
        by_row = {"y": y, "sample_weight": sample_weight, "groups": groups}
        return with_model(self, fit_model(method, request, X, by_row))

    def _check_shared_parameters(self) -> None:
        if self.rank is not None and not is_auto(self.rank):
            check_number("rank", self.rank, at_least=1, whole=True)
        for flag in _FLAGS:
            value = getattr(self, flag, True)
            if not isinstance(value, bool | np.bool_):
                raise ValueError(f"{flag} must be True or False, not {value!r}.")

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer) and self.random_state >= 0:
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _scores(self, X: Any, view: str | None = None) -> Array:
        sample = read_rows(self, X, view)
        return fitted_model(self).scores(sample, resources_for(self))


# The rest of the package reaches an estimator's model through these functions alone.

Fitted = TypeVar("Fitted", bound=Estimator)


def fitted_model(estimator: BaseEstimator) -> Model:
    """The estimator's model, which it must have been fitted to have."""
    if not hasattr(estimator, "_model"):
        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet; call fit first.")
    return estimator._model


def with_model(estimator: Fitted, model: Model) -> Fitted:
    """Give the estimator this model, and the public attributes that describe it."""
    state = estimator.__dict__
    state.pop("feature_names_in_", None)
    state["_model"] = model
    state.update(fitted_attributes(estimator))
    return estimator


def fitted_attributes(estimator: BaseEstimator) -> dict[str, object]:
    """The public attributes that describe the estimator's model, by name."""
    found = fitted_model(estimator).attributes()
    if is_outlier_detector(estimator):
        found["offset_"] = -np.asarray(found["intercept_"])
    return found


def method_sentences(estimator: BaseEstimator) -> list[str]:
    """How the estimator's method weighed, tuned and solved its model, for a methods paragraph."""
    return list(estimator._method().sentences(fitted_model(estimator)))


def has_precomputed_kernels(estimator: BaseEstimator) -> bool:
    return is_precomputed(getattr(estimator, "kernels", None))


def layout_for(estimator: BaseEstimator, X: Any, y: Any = None) -> tuple[Layout, Sample]:
    """How the estimator would cut this training data into views, leaving out copies of y."""
    X = as_pandas(X)
    training = training_of(X, y, estimator.transforms, getattr(estimator, "kernels", None))
    precomputed = has_precomputed_kernels(estimator)
    with resources_for(estimator) as resources:
        return learn_layout(X, estimator.views, precomputed, resources, training)


def read_rows(estimator: BaseEstimator, X: Any, view: str | None = None) -> Sample:
    """New rows, cut into the model's views, with a warning if they look unlike its own."""
    model = fitted_model(estimator)
    if is_lazy(X):
        refuse_lazy(type(estimator).__name__)
    sample = model.read(X, type(estimator).__name__, view, estimator.allow_absent_columns)
    if not isinstance(estimator, OutlierMixin):  # whose purpose is to meet unusual rows
        model.warn_of_drift(sample)
    return sample


def resources_for(estimator: BaseEstimator) -> Resources:
    """The resources for work other than a fit, which can do without the estimator's device."""
    try:
        return Resources(estimator.n_jobs, estimator.max_memory, 0, estimator.device)
    except (ImportError, MissingDeviceError):
        warn(
            f"device={estimator.device!r} is not available here, so the CPU predicts instead. "
            "set_params(device='cpu') silences this."
        )
        return Resources(estimator.n_jobs, estimator.max_memory)
