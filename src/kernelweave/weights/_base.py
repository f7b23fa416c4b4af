"""What a weighting is, what it is handed, and what it returns."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from kernelweave._arrays import Array
from kernelweave._gram.gram import Gram
from kernelweave._kernels.formulas import Linear
from kernelweave._solvers.base import ExactSolver
from kernelweave._solvers.dual import DualSolver
from kernelweave._solvers.losses import SquaredHinge
from kernelweave._solvers.pairs import step_limit


class Optimum:
    """A solver's solution at fixed kernel weights, as `Problem.solve` shows it to a weighting.

    Attributes
    ----------
    weights : (n_kernels,)
    coef : (n_rows, n_tasks), the dual coefficients a
    objective : J(weights), the dual value summed over tasks, which is convex in the weights
    gap : by how much the true J can exceed `objective`
    converged : whether the solver met its tolerance
    stalled : whether it gave up after as many steps as any solvable problem takes
    """

    def __init__(
        self, solver: ExactSolver, weights: Array, strength: float, start: Array | None, tol: float
    ) -> None:
        self.weights = np.array(weights, float)
        self._solver = solver
        self._strength = strength
        solver.gram.keep()
        self._solution = solver.fit(self.weights[None], strength, start, tol)

        convergence = self._solution.convergence
        self.coef = self._solution.coef
        self.objective = convergence.objective
        self.gap = max(convergence.gap, 0.0)
        self.converged = convergence.converged
        is_past_any_need = convergence.steps >= step_limit(None, len(solver.gram))
        self.stalled = not convergence.converged and is_past_any_need

    @cached_property
    def squares(self) -> Array:
        """a'K_k a for each kernel, summed over tasks. The gradient of J is −½ of this."""
        return np.maximum(self._solver.gram.quadratic(self.coef), 0)

    def curvature(self, kernels: Array) -> Array | None:
        """The Hessian of J among these kernels; None if there are too many rows for one."""
        return self._solver.hessian(self._solution, self._strength, kernels)


@dataclass
class Problem:
    """What a weighting may use to choose its weights.

    The estimator makes it, and hands it to `Weighting.learn`. The built-in weightings use nothing
    else. Its rows may be a sample of the training rows. A base kernel is one that is not a product
    of others.

    Attributes
    ----------
    targets : ndarray of shape (n_rows, n_outputs) or None
        One-hot classes or standardised targets. It is None without labels.
    classes : ndarray of shape (n_rows,) or None
        The code of each row's class, if the labels are classes.
    row_weights : ndarray of shape (n_rows,)
        The weight of each row.
    groups : ndarray of shape (n_rows,) or None
        The integer code of each row's group, if there are groups.
    start : ndarray of shape (n_kernels,) or None
        The weights that were chosen for a neighbouring c, if any.
    held_out_score : callable
        A function of the kernel weights that gives the model's held-out score, where higher is
        better. It respects groups, and fits transforms again.
    folds : callable
        A function of no arguments that gives a pair for each fold: its held-out rows, and a `gram`,
        on all the rows, of the kernels in `uses_labels` as learned without that fold's labels.
    n_training_rows : int
        The number of rows in the final fit.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> class Inspect(kw.weights.Weighting):
    ...     uses_model = False
    ...
    ...     def learn(self, problem):
    ...         print(problem.kernel_names, problem.is_linear)
    ...         return problem.is_linear / problem.is_linear.sum()
    >>> kernels = {"sepal": "rbf", "petal": "linear"}
    >>> model = kw.MKMEDClassifier(views, kernels=kernels, weights=Inspect()).fit(X, y)
    ['sepal:rbf', 'petal:linear'] [False  True]
    """

    targets: Array | None
    classes: Array | None
    row_weights: Array
    groups: Array | None
    start: Array | None
    held_out_score: Callable[[Array], float]
    folds: Callable[[], list[tuple[Array, Gram]]]
    n_training_rows: int
    _solver: ExactSolver
    _strength: float
    _coef: Array | None

    @property
    def gram(self) -> Gram:
        """The kernel matrices K_k between the rows.

        Only the following parts of this object are public.

        ``len(gram)``, ``gram.n_kernels``, ``gram.dtype``
            The number of rows, the number of kernels, and their precision.
        ``gram.matrix(weights)``
            The weighted sum of the kernels, as a square array that must not be changed.
        ``gram.times(A, kernels=None)``
            The product K_k A for each kernel, or for those at the given positions.
        ``gram.inner(M)``
            The inner product of each kernel with a symmetric matrix.
        ``gram.quadratic(A)``
            For each kernel, the sum of a'K_k a over the columns a of A.
        ``gram.total(term)``
            The sum of ``term(stack, rows, columns)`` over the tiles of all kernels. The term must
            be the same for a tile and its mirror image.
        ``gram.keep()``
            Stores the kernels if the budget allows, which speeds up many mixes of them.
        """
        return self._solver.gram

    @property
    def tol(self) -> float:
        """The estimator's tolerance."""
        return self._solver.tol

    @property
    def kernel_names(self) -> list[str]:
        """The name of each kernel, in the order of the weights."""
        return self.gram.kernels.names

    @property
    def view_shares(self) -> Array:
        """An (n_kernels, n_views) array of each kernel's views, in parts that sum to 1."""
        kernels = self.gram.kernels
        return kernels.view_shares(1 + max(one.view for one in kernels.representations))

    @property
    def present(self) -> Array:
        """A mask, with a row for each base kernel, of the training rows that have its view."""
        return self.gram.sample.present[self.gram.kernels.sources]

    @property
    def widths(self) -> Array:
        """The number of columns that each base kernel compares; infinity if it is precomputed."""
        kernels = self.gram.kernels
        compared = [kernels.representations[base.representation] for base in kernels.base_kernels]
        means = [representation.column_means for representation in compared]
        return np.array([np.inf if one is None else len(one) for one in means])

    @property
    def units(self) -> Array:
        """An (n_units, n_kernels) array of the mixes that count as one kernel.

        Each kernel is a unit, but a view's automatic kernels form one, in equal parts.
        """
        return self.gram.kernels.units()

    @property
    def factors(self) -> list[list[int]]:
        """The base kernels that each kernel is the product of. A base kernel lists itself."""
        return self.gram.kernels.parts

    @property
    def cost_groups(self) -> list[list[int]]:
        """Base kernels that share their distances, and so cost together about what one does."""
        return [group.positions for group in self.gram.kernels.groups]

    @property
    def uses_labels(self) -> Array:
        """A mask of the kernels whose transforms saw the labels, which only `folds` can judge."""
        return self.gram.uses_labels

    @property
    def is_linear(self) -> Array:
        """A mask of the linear kernels."""
        kernels = self.gram.kernels
        bases = [isinstance(base.formula, Linear) for base in kernels.base_kernels]
        return np.array(bases + [False] * len(kernels.products))

    @property
    def varying(self) -> Array:
        """A mask of the kernels that tell any two rows apart; all of them, if none does."""
        gram = self.gram
        kernels = gram.kernels
        if kernels.centred:
            varying = np.array([kernels.factors[part].all() for part in kernels.parts])
        else:
            sums = gram.times(np.random.default_rng(0).uniform(1, 2, (len(gram), 1)))[:, :, 0]
            rounding = 30 * np.finfo(gram.dtype).eps * np.abs(sums).max(axis=1)
            varying = np.ptp(sums, axis=1) > rounding
        return varying if varying.any() else np.ones_like(varying)

    def solve(self, weights: Array, tol: float = np.inf) -> Optimum:
        """Fit the model at given kernel weights.

        Parameters
        ----------
        weights : ndarray of shape (n_kernels,)
            The non-negative weight of each kernel.
        tol : float, default=inf
            The solver's tolerance, if it is tighter than the estimator's.

        Returns
        -------
        optimum : object
            The best model at these weights, which has the following.

            ``weights``, ``coef``
                The weights, and the dual coefficients a, of shape (n_rows, n_tasks).
            ``objective``, ``gap``
                J(weights), the dual value summed over tasks, which is convex in the weights; and
                the most by which the true J can exceed it.
            ``squares``
                For each kernel, a'K_k a summed over tasks. The gradient of J is −½ of this.
            ``curvature(kernels)``
                The Hessian of J among these kernels, or None if there are too many rows.
            ``converged``, ``stalled``
                Whether the solver met its tolerance, and whether it gave up after as many steps as
                any solvable problem takes.
        """
        optimum = Optimum(self._solver, weights, self._strength, self._coef, tol)
        self._coef = optimum.coef
        return optimum

    def solve_svm(self, weights: Array, C: float) -> Optimum:
        """Fit an SVM with the squared hinge, whatever the estimator's own loss.

        Parameters
        ----------
        weights : ndarray of shape (n_kernels,)
            The non-negative weight of each kernel.
        C : float
            The weight of the loss.

        Returns
        -------
        optimum : object
            The best model at these weights, as from `solve`.
        """
        own = self._solver
        svm = DualSolver(own.gram, own.tasks, SquaredHinge(), tol=own.tol, max_iter=own.limit)
        return Optimum(svm, weights, strength=C, start=None, tol=np.inf)

    def working_response(self, variances: Array) -> tuple[Array, Array]:
        """For survival, find the least squares problem that matches the loss at its optimum.

        Parameters
        ----------
        variances : ndarray of shape (n_kernels,)
            The scores have the covariance ``Σ variances[k] K_k``.

        Returns
        -------
        targets : ndarray
            Each row's target in that problem.
        row_weights : ndarray
            Each row's weight in it.
        """
        solution = self._solver.fit(variances[None], 1.0, self._coef)
        self._coef = solution.coef
        return self._solver.working_response(solution)

    def reserve(self, n_bytes: int) -> object:
        """Count some memory against the estimator's `max_memory`.

        Parameters
        ----------
        n_bytes : int
            The size of the arrays that the weighting is about to make.

        Returns
        -------
        claim : object
            The memory is counted for as long as this object lives.

        Raises
        ------
        MemoryBudgetError
            If the budget has no room for it.
        """
        return self.gram.resources.memory.reserve(n_bytes, "Learning weights")

    def threaded_blas(self) -> AbstractContextManager[None]:
        """Let BLAS use the estimator's threads, where it otherwise has one.

        Returns
        -------
        context : context manager
            The threads are available inside it.
        """
        return self.gram.resources.threaded_blas(len(self.gram))


@dataclass
class LearnedWeights:
    """What `Weighting.learn` may return in place of the weights alone.

    Each parameter is kept as an attribute of the same name.

    Parameters
    ----------
    weights : ndarray of shape (n_kernels,)
        The non-negative weight of each kernel.
    gap : float, default=0.0
        How far the model's objective at these weights is above its least value over all weights. It
        is added to the duality gap.
    converged : bool, default=True
        Whether the search for the weights converged. False makes the estimator warn.
    coef : ndarray of shape (n_rows, n_tasks) or None, default=None
        The model's coefficients at these weights, from which its fit will start.
    strength : float or None, default=None
        The c or C that suits these weights. The nearest of the estimator's candidates is taken,
        if the weighting has ``uses_model = False`` and the estimator no `per_class_weights`.

    Examples
    --------
    >>> import kernelweave as kw
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> class Even(kw.weights.Weighting):
    ...     uses_model = False
    ...
    ...     def learn(self, problem):
    ...         count = problem.gram.n_kernels
    ...         return kw.weights.LearnedWeights(np.full(count, 1 / count), strength=7.0)
    >>> model = kw.MKMEDClassifier(kernels=["linear", "rbf"], weights=Even())
    >>> model.fit(*load_iris(return_X_y=True)).c_
    8.0
    """

    weights: Array
    gap: float = 0.0
    converged: bool = True
    coef: Array | None = None
    strength: float | None = None


class Weighting(BaseEstimator):
    """The base of all weightings.

    A subclass implements `learn`. The other methods, and these class attributes, are optional. As
    in any scikit-learn estimator, its constructor should only store its parameters.

    Attributes
    ----------
    uses_model : bool
        Whether `learn` calls `Problem.solve` or `held_out_score`, and so must run again for each c.
        It is True by default.
    on_sample : bool
        Whether a sample of a few thousand distinct rows may stand in for a larger training set. It
        is True by default.
    required_labels : {"targets", "classes"} or None
        The kind of labels without which the weighting is refused. It is None by default.
    adds_products : bool
        Whether `choose_products` is called in place of `learn`. It is False by default.

    Examples
    --------
    >>> import kernelweave as kw
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> class BestAlone(kw.weights.Weighting):
    ...     def learn(self, problem):
    ...         return max(np.eye(problem.gram.n_kernels), key=problem.held_out_score)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.MKMEDClassifier(views, kernels="rbf", weights=BestAlone())
    >>> model.fit(*load_iris(return_X_y=True)).view_weights_
    {'sepal': 0.0, 'petal': 1.0}
    """

    uses_model: ClassVar[bool] = True
    on_sample: ClassVar[bool] = True
    required_labels: ClassVar[str | None] = None
    adds_products: ClassVar[bool] = False

    def learn(self, problem: Problem) -> Array | LearnedWeights:
        """Choose the weights of the kernels.

        It is not called if there is only one kernel, whose weight is then 1.

        Parameters
        ----------
        problem : Problem
            The kernels, the labels and the model to choose them for.

        Returns
        -------
        weights : ndarray of shape (n_kernels,) or LearnedWeights
            One non-negative weight for each kernel.
        """
        raise NotImplementedError

    def choose_products(self, problem: Problem) -> tuple[list[list[int]], "Weighting"]:
        """Choose products of base kernels to add, if `adds_products` is set.

        Parameters
        ----------
        problem : Problem
            The kernels so far, and the labels.

        Returns
        -------
        products : list of list of int
            The positions of the base kernels in each new product.
        successor : Weighting
            The weighting that takes over once they are added.
        """
        raise NotImplementedError

    def check_parameters(self, n_units: int) -> None:
        """Refuse bad parameters with a ValueError, before any kernel is computed.

        Parameters
        ----------
        n_units : int
            A lower bound on the number of weights to choose.
        """

    def tightest_tol(self) -> float:
        """Say how precisely the kernels must be computed.

        Returns
        -------
        tol : float
            The least `tol` that `learn` will pass to `Problem.solve`, or infinity if it passes
            none.
        """
        return np.inf


def summing_to_one(weights: Array) -> Array:
    """The weights with a sum of 1, so that c keeps its meaning; uniform if all are zero."""
    total = weights.sum()
    return weights / total if total > 0 else np.full(len(weights), 1 / len(weights))
