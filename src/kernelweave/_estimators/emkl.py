import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from kernelweave._checks import check_number
from kernelweave._estimators.base import Regressor
from kernelweave._estimators.classifier import Classifier
from kernelweave._estimators.inputs import Training, read_strengths, read_targets
from kernelweave._estimators.scoring import ExpansionEstimator
from kernelweave._fit.emkl.search import Outcome, Search, Settings
from kernelweave._fit.emkl.widths import read_bandwidths
from kernelweave._fit.goals import Classification, Goal, Regression
from kernelweave._outcomes.schemes import Scheme
from kernelweave._runtime.resources import Resources


@dataclass(eq=False, repr=False, kw_only=True)
class EMKLEstimator(ExpansionEstimator):
    """Scores that are sums of Gaussians, each with a training row as centre and its own width."""

    bandwidth: Any = "neighbor"
    alpha: Any = "auto"
    delta: Any = 0.0
    rho: Any = "auto"

    def _settings(self, training: Training, n_given: int, calibrate: bool) -> Settings:
        deltas = list(self.delta) if np.ndim(self.delta) else [self.delta]
        for delta in deltas or [self.delta]:
            check_number("delta", delta, at_least=0)
        rho = None
        if not (isinstance(self.rho, str) and self.rho == "auto"):
            check_number("rho", self.rho, at_least=0)
            rho = float(self.rho)
        return Settings(
            read_bandwidths(
                self.bandwidth, type(self).bandwidth, training.layout, n_given, training.rows
            ),
            read_strengths("alpha", self.alpha, []) or None,
            sorted({float(delta) for delta in deltas}),
            rho,
            self.rank,
            self.scale,
            calibrate,
            self._seed(),
        )

    def _search(
        self, training: Training, goal: Goal, settings: Settings, resources: Resources
    ) -> Outcome:
        """Fit the model, and set the fitted attributes that classifier and regressor share."""
        search = Search(training.layout, training.sample, goal, settings, resources)
        if self.rank == "auto" and search.rank is not None:
            warnings.warn(
                f"An exact fit on {len(training.sample):,} rows would take too long or too much "
                f"memory, so rank='auto' uses {search.rank:,} landmarks (see rank_). Set rank to a "
                "number to choose it and silence this, or to None for the exact fit.",
                stacklevel=3,
            )
        outcome = search.run()
        self._expansion = expansion = outcome.expansion
        names = training.layout.names
        self.weights_, self.kernel_names_ = np.full(len(names), 1 / len(names)), search.kernel_names
        self.view_weights_ = dict.fromkeys(names, 1 / len(names))
        self.support_, self.rank_ = training.rows[outcome.support], search.rank
        self.dual_coef_, self.intercept_ = expansion.coef.T.copy(), expansion.intercept.copy()
        basis = expansion.basis
        self.bandwidth_ = np.where(basis.centres.present, basis.widths, np.nan).T
        self.alpha_, self.delta_, self.rho_ = outcome.alpha, outcome.delta, outcome.rho
        self.objective_ = outcome.objective
        self.duality_gap_ = 0.0  # the coefficients are solved for in closed form
        self.n_iter_, self.converged_ = outcome.steps, outcome.converged
        return outcome

    def _finish(self, training: Training) -> Self:
        self._keep_layout(training)
        if not self.converged_:
            warnings.warn(
                f"The LogDet step stopped short of its optimum after {self.n_iter_} steps. Use a "
                "smaller delta or a larger rho.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class EMKLClassifier(Classifier, EMKLEstimator):
    """Least squares on a Gaussian kernel for each training row (Niu and Duan, 2019).

    With S[j, i] = exp(−‖x_j − x_i‖² / t_i²), averaged over views, and y = ±1 for each class
    against the rest, the coefficients are (S'S + alpha K)⁻¹ S'y. K is (S + S')/2 + rho I, drawn
    towards the rows' distances as strongly as delta says.

    Parameters
    ----------
    views : dict of view name to columns (a slice, positions or names), or None for one view
    bandwidth : the widths t, in the units of the scaled view. "neighbor", the default, is the
        distance to the 7th nearest distinct row; "auto" is the multiple of it that leave-one-out
        prefers; "mean" and "median" are over a row's distances, and "global" is the mean of all.
        Also a number, an array with a width for each training row, or a dict of these by view.
    alpha : "auto", a positive number, or a list to choose from; the paper's γ
    delta : a number of at least 0, or a list to choose from; 0 skips the LogDet step
    rho : "auto", the least that lifts the eigenvalues of K to 0.01, or a number

    The parameters and fitted attributes that all estimators share are in docs/api.md.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to a label for each row. A row of weight k counts k times; groups stay whole."""
        self._require_y(y)
        with self._resources(verbose=True) as resources:
            given = self._read_training(X, y, sample_weight, groups, resources)
            training, classes = self._with_classes(given)
            settings = self._settings(training, len(given.sample), self.calibrate)
            scheme = Scheme(len(classes), pairwise=False)
            goal = Classification(training.y, training.weights, training.groups, scheme)
            outcome = self._search(training, goal, settings, resources)
        self._keep_classes(classes, scheme, outcome.sharpness)
        return self._finish(training)


@dataclass(eq=False, repr=False, kw_only=True)
class EMKLRegressor(Regressor, EMKLEstimator):
    """Least squares on a Gaussian kernel for each training row, for one target or several.

    The model and its parameters are those of `EMKLClassifier`, fitted to the targets less their
    means, which become `intercept_`. All targets share the settings and one factorisation.
    `bandwidth` is "auto" by default, as smooth targets need wider kernels than classes do.
    """

    bandwidth: Any = "auto"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to y, shaped (n_rows,) or (n_rows, n_targets). Tuning keeps groups whole."""
        self._require_y(y)
        with self._resources(verbose=True) as resources:
            given = self._read_training(X, y, sample_weight, groups, resources)
            n_given = len(given.sample)
            training = replace(given, y=read_targets(given.y, n_given)).without_weightless()
            settings = self._settings(training, n_given, calibrate=False)
            targets = training.y.reshape(len(training.y), -1)
            goal = Regression(targets, training.weights, training.groups)
            self._search(training, goal, settings, resources)
        self._flat = training.y.ndim == 1
        return self._finish(training)
