"""The combined kernel, for other estimators to use."""

from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from kernelweave._arrays import Array
from kernelweave._estimators.base import Estimator, fitted_model
from kernelweave._estimators.docstrings import MIXTURE, PREDICTING, SETTINGS, TRAINING, documented
from kernelweave._fit.fusion import FusionMethod
from kernelweave._outcomes.guess import outcome_of


@documented(SETTINGS, MIXTURE)
@dataclass(eq=False, repr=False, kw_only=True)
class KernelFusion(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A transformer that gives the combined kernel between new rows and the training rows.

    Put it before `KernelPCA`, `SVC` or any other estimator with ``kernel="precomputed"``, or before
    ``SpectralClustering(affinity="precomputed")``.

    Parameters
    ----------
    rank : "auto", int or None, default="auto"
        The number of landmarks on which the kernel is approximated. The result keeps its shape.
        "auto" and None give the exact kernel at any size.
    normalize : {"auto", "trace", "sphere"} or None, default="auto"
        How the kernels are made comparable. "trace" centres each in feature space and gives it unit
        variance, "sphere" centres it and gives each row unit length, and None leaves it as it is.
        "auto" is "trace", but without y and with ``kernels="auto"`` it also adds a constant, so
        that no value is negative and the kernel can serve as an affinity. That changes nothing for
        `KernelPCA` or an SVM.
    weights : str, Weighting, array-like or dict, default="auto"
        The weights of the kernels, or the way to learn them. If `fit` is given y, the choices are
        those of `MKMEDClassifier`. Without y, "auto" is uniform, and "consensus" learns them from
        the views' agreement.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.svm import SVC
    >>> X, y = load_iris(return_X_y=True)
    >>> fusion = kw.KernelFusion({"sepal": [0, 1], "petal": [2, 3]}, kernels="rbf")
    >>> fusion.fit(X, y).transform(X[:5]).shape
    (5, 150)
    >>> make_pipeline(fusion, SVC(kernel="precomputed")).fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    kernels: Any = "auto"
    normalize: str | None = "auto"
    weights: Any = "auto"

    def _method(self) -> FusionMethod:
        return FusionMethod(self.kernels, self.normalize, self.weights)

    @documented(TRAINING)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the kernels' statistics and their weights.

        Parameters
        ----------
        y : array-like, default=None
            Classes, numeric targets or a survival outcome to learn the weights from. Numbers are
            classes if they are whole and take few values, by the command line's rule.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        return self._fit(self._method(), outcome_of(y), X, y, sample_weight, groups)

    @documented(PREDICTING)
    def transform(self, X: Any) -> Array:
        """Compute the combined kernel between the rows of X and the training rows.

        Returns
        -------
        kernel : ndarray of shape (n_rows, n_train)
            The sum of the kernels under `weights_`, plus any constant that `normalize` adds.
        """
        return self._scores(X)

    @property
    def _n_features_out(self) -> int:
        return fitted_model(self).record.n_rows
