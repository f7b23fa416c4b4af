"""Weights by the marginal likelihood of a Gaussian process."""

from kernelweave._arrays import Array
from kernelweave.weights._base import Problem, Weighting
from kernelweave.weights._gaussian_process import GaussianProcess


class Evidence(Weighting):
    """The weights under which a Gaussian process finds the targets most likely.

    Its name is "evidence". It maximises the marginal likelihood of the centred targets (one-hot for
    classes) under this covariance, and rescales the weights β to sum to 1::

        Σ β_k K_k + σ²I

    That likelihood rewards a kernel for recognising a group, so with `groups` the error on left-out
    groups replaces it.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.MKMEDClassifier(views, kernels="rbf", weights=kw.weights.Evidence())
    >>> model.fit(X, y).weights_.round(1)
    array([0., 1.])
    """

    _phrase = "learned from the evidence of a Gaussian process on the targets"
    uses_model = False
    required_labels = "targets"

    def learn(self, problem: Problem) -> Array:
        """Choose the weights of the kernels.

        Parameters
        ----------
        problem : Problem
            The kernels, the labels and the model to choose them for.

        Returns
        -------
        weights : ndarray of shape (n_kernels,)
            The weights, which sum to 1.
        """
        process = GaussianProcess(problem)
        cost = process.likelihood if problem.groups is None else process.held_out
        weights = process.optimise(cost, steps=20, least_gain=0.01)
        return process.pruned(weights, share=1e-3)
