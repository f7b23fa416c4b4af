"""EasyMKL: weights from one margin problem."""

import numpy as np

from kernelweave._arrays import reciprocal
from kernelweave._checks import check_number
from kernelweave.weights._base import LearnedWeights, Problem, Weighting, summing_to_one


class EasyMKL(Weighting):
    """Weights from one margin problem on the sum of the kernels (Aiolli and Donini 2015).

    Its name is "easymkl", and it is for classification only. With Q_k = diag(y) K_k diag(y) it
    solves the following, and makes each weight proportional to g'Q_k g::

        min  (1 − lam) g'(Σ Q_k)g + lam ‖g‖²      g ≥ 0, summing to 1 in each class

    Parameters
    ----------
    lam : float, default=0.1
        The regularisation, from 0 to 1. At 1, g picks the two class means, and towards 0 the
        nearest points of their convex hulls.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.MKMEDClassifier(views, kernels="rbf", weights=kw.weights.EasyMKL(lam=0.5))
    >>> max(model.fit(X, y).view_weights_, key=model.view_weights_.get)
    'petal'
    """

    uses_model = False
    on_sample = False
    required_labels = "classes"

    def __init__(self, lam: float = 0.1) -> None:
        self.lam = lam

    @property
    def _phrase(self) -> str:
        return f"learned by EasyMKL with λ = {self.lam:g} (Aiolli and Donini, 2015)"

    def check_parameters(self, n_units: int) -> None:
        check_number("EasyMKL's lam", self.lam, at_least=0, at_most=1)

    def learn(self, problem: Problem) -> LearnedWeights:
        """Choose the weights of the kernels.

        Parameters
        ----------
        problem : Problem
            The kernels, the labels and the model to choose them for.

        Returns
        -------
        learned : LearnedWeights
            The weights, which sum to 1, and whether the margin problem was solved.
        """
        # g is the squared hinge's solution, rescaled. The two ends of lam are limits of it.
        lam = np.clip(self.lam, 1e-5, 1 - 1e-12)
        optimum = problem.solve_svm(np.ones(problem.gram.n_kernels), C=(1 - lam) / (2 * lam))
        sizes = np.abs(optimum.coef).sum(axis=0) / 2  # 0 for a class that these rows lack
        squares = problem.gram.quadratic(optimum.coef * reciprocal(sizes))
        return LearnedWeights(summing_to_one(np.maximum(squares, 0)), converged=optimum.converged)
