from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from kernelweave._arrays import Array
from kernelweave._estimators.base import Estimator, fitted_model
from kernelweave._fit.fusion import FusionMethod
from kernelweave._outcomes.guess import outcome_of


@dataclass(eq=False, repr=False, kw_only=True)
class KernelFusion(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """The combined kernel between new rows and the training rows, always (n_rows, n_train).

    Put it before `KernelPCA`, `SVC` or any other estimator with ``kernel="precomputed"``,
    or before ``SpectralClustering(affinity="precomputed")``.

    Parameters
    ----------
    views : dict of view name to columns (a slice, positions or names), or None for one view
    kernels : "auto", a name, kernel object or function, a list, a dict by view, or "precomputed"
    normalize : "auto", "trace", "sphere" or None. "auto" is "trace"; without y and with
        kernels="auto" it also adds a constant, so that the kernel can serve `SpectralClustering`
        as an affinity. That changes nothing for `KernelPCA` or an SVM.
    weights : as for the classifiers if `fit` is given y. Without y, "auto" is uniform, and
        "consensus" learns them from the views' agreement.

    The parameters and fitted attributes that all estimators share are in docs/api.md.
    """

    kernels: Any = "auto"
    normalize: str | None = "auto"
    weights: Any = "auto"

    def _method(self) -> FusionMethod:
        return FusionMethod(self.kernels, self.normalize, self.weights)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the kernels' statistics and, from classes or numeric targets y, their weights."""
        return self._fit(outcome_of(y), X, y, sample_weight, groups)

    def transform(self, X: Any) -> Array:
        """Σ weights_[k] K_k between the rows of X and the training rows."""
        return self._scores(X)

    @property
    def _n_features_out(self) -> int:
        return fitted_model(self).record.n_rows
