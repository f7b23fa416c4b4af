"""The exact solve on every row, and the held-out scores that follow from it."""

from dataclasses import replace

import numpy as np

from kernelweave._arrays import Array, reciprocal
from kernelweave._data.sampling import assign_folds, rarest_share
from kernelweave._fit.trial import Trial
from kernelweave._outcomes.outcome import HeldOut
from kernelweave.weights._base import LearnedWeights

_FEWEST_CALIBRATION_ROWS = 1000
_MOST_CALIBRATION_ROWS = 5000
_CALIBRATION_ROWS_PER_CLASS = 20
_UNNOTICED_SHARE = 0.1  # of the held-out error, as the largest violation at any row
_MOST_FACTORISED_ROWS = 3000  # past this, a few rough solves of one task cost less than a factor


def unnoticed_violation(trial: Trial, scores: Array) -> float:
    """A tolerance that is lost among the errors of these held-out scores of a trial's rows.

    Under a weak signal the scores vary far less than they err, and their order must still hold.
    """
    sizes = []
    for task, column in zip(trial.solver.tasks, scores.T, strict=True):
        own = column[task.index]
        if len(own):
            error = np.sqrt(np.average((task.target - own) ** 2, weights=task.weights))
            sizes.append(min(error, own.std()))
    return _UNNOTICED_SHARE * float(min(sizes))


class FinalSolve:
    """The `solution` on all rows of a trial. It may stop at a violation of `slack`, above tol."""

    def __init__(self, trial: Trial, learned: LearnedWeights, slack: float) -> None:
        assert learned.strength is not None
        self._trial = trial
        self._weights = learned.weights
        self._strength = learned.strength
        solver = trial.solver
        self._iterates = slack > solver.tol and self._is_too_large_to_factorise()
        solver.tol = max(solver.tol, slack)

        start = learned.coef
        if start is None and self._iterates:  # with a start, a large system is not factorised
            start = np.zeros((len(trial.gram), solver.n_scores))
        trial.gram.resources.announce("Fitting")
        self.solution = solver.fit(self._weights, self._strength, start)
        convergence = self.solution.convergence
        gap = convergence.gap + learned.gap
        self.solution.convergence = replace(convergence, gap=gap, steps=solver.steps)

    def _is_too_large_to_factorise(self) -> bool:
        """Tasks share a factorisation, but each pays for its own iterations."""
        n_tasks = len(self._trial.solver.tasks)
        return bool(len(self._trial.gram) > _MOST_FACTORISED_ROWS * n_tasks**0.5)

    def held_out(self) -> HeldOut:
        """Scores to calibrate on, from models that each lack a tenth of the rows at most."""
        trial = self._trial
        if self._iterates or not trial.has_free_leave_one_out(self._weights):
            return self.without(_calibration_folds(trial))
        scores, _ = trial.held_out(self._weights, self._strength, self.solution.coef)
        return trial.unseen(scores)

    def without(self, folds: Array, start: Array | None = None) -> HeldOut:
        """The scores of each mask's rows, by a model without them. That starts from the solution,
        unless there is a `start` that lacks them already.
        """
        trial = self._trial
        trial.gram.resources.announce("Calibrating")
        solvers = trial.solvers_without(folds, refit=trial.saw_labels(self._weights))
        scores = []
        for fold, solver in zip(folds, solvers, strict=True):
            solver.tol = max(solver.tol, trial.solver.tol)
            first = balanced(self.solution.coef * ~fold[:, None]) if start is None else start
            solution = solver.fit(self._weights, self._strength, first)
            scores.append(solver.scores(solution, np.flatnonzero(fold)))
        _, rows = folds.nonzero()
        return HeldOut(trial.targets, np.vstack(scores), rows)


def balanced(coef: Array) -> Array:
    """The coefficients with those of the heavier sign shrunk, so that each column sums to zero."""
    positive = np.maximum(coef, 0)
    negative = positive - coef
    lighter = np.minimum(positive.sum(axis=0), negative.sum(axis=0))
    positive *= lighter * reciprocal(positive.sum(axis=0))
    negative *= lighter * reciprocal(negative.sum(axis=0))
    return positive - negative


def _calibration_folds(trial: Trial) -> Array:
    """Masks of as many folds as it takes to score enough rows, of the rarest class too."""
    targets = trial.targets
    n_rows = len(trial.gram)
    wanted_rows = np.clip(
        _CALIBRATION_ROWS_PER_CLASS / rarest_share(targets.strata),
        _FEWEST_CALIBRATION_ROWS,
        _MOST_CALIBRATION_ROWS,
    )
    unseen = np.flatnonzero(~trial.seen)
    n_folds = int(np.ceil(max(10, n_rows // 2000) * len(unseen) / n_rows))
    wanted_folds = int(np.ceil(wanted_rows * n_folds / len(unseen)))
    own = targets.take(unseen)
    numbers = np.full(n_rows, -1)
    numbers[unseen] = assign_folds(trial.ranks[unseen], own.strata, own.groups, n_folds)
    return np.unique(numbers[unseen])[:wanted_folds, None] == numbers
