"""One set of rows on which models are tried: fitted, and scored on rows held out."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.sampling import fold_numbers
from kernelweave._fit.goals import Goal
from kernelweave._gram.gram import Gram
from kernelweave._solvers.machine import Machine, Task
from kernelweave._solvers.margin_machine import MarginMachine
from kernelweave.weights._base import Problem, Weighting

MakeMachine = Callable[[Gram, list[Task]], Machine]

_FOLDS = 5


class Trial:
    def __init__(self, gram: Gram, goal: Goal, make_machine: MakeMachine, seed: int) -> None:
        self.gram, self.goal, self._make_machine, self.seed = gram, goal, make_machine, seed
        self.machine = make_machine(gram, goal.tasks())
        # How far the last weights learned here are from their optimum.
        self.weights_gap, self.weights_converged = 0.0, True

    @cached_property
    def keys(self) -> Array:
        return self.gram.sample.places(self.seed)

    def on(self, gram: Gram, goal: Goal) -> "Trial":
        """The same model on other rows or kernels."""
        return Trial(gram, goal, self._make_machine, self.seed)

    def without(self, held_out: Array) -> Machine:
        """A machine on the same Gram whose tasks leave out these rows, given as a mask."""
        tasks = []
        for task in self.machine.tasks:
            kept = ~held_out[task.index]
            rows = np.arange(len(held_out))[task.index][kept]
            tasks.append(Task(rows, task.target[kept], task.weights[kept]))
        return self._make_machine(self.gram, tasks)

    def held_out(self, weights: Array, strength: float) -> Array:
        """Each row's scores from a model that neither it nor its group trained."""
        if self.goal.groups is None and self.machine.knows_leave_one_out:
            scores = self.machine.leave_one_out(self.machine.fit(weights, strength), strength)
            if scores is not None:
                return scores
        scores = np.zeros((len(self.gram), len(self.machine.tasks)))
        for rows, machine in self._folds:
            scores[rows] = machine.scores(machine.fit(weights, strength), np.flatnonzero(rows))
        return scores

    @cached_property
    def _folds(self) -> list[tuple[Array, Machine]]:
        # Ranked by the kernel, the folds are the same whether it is precomputed or not.
        matrix, size = self.gram.combine(np.ones(self.gram.n_kernels)), len(self.gram)
        ranks = matrix.diagonal(np.arange(size)) + matrix.dot(np.ones(size)) / size
        numbers = fold_numbers(self.keys, self.goal, _FOLDS, ranks)
        folds = [(numbers == fold, self.without(numbers == fold)) for fold in np.unique(numbers)]
        # A problem that will not converge must not cost the whole limit in every fold.
        for _, machine in folds:
            machine.limit = min(machine.limit, max(10**5, 500 * size))
        return folds

    def problem(self, strength: float, start: Array | None = None) -> Problem:
        def score(weights: Array) -> float:
            return self.goal.merit(self.held_out(np.array([weights], np.float64), strength))

        assert isinstance(self.machine, MarginMachine)
        goal = self.goal
        classes = goal.values if "classes" in goal.offers else None
        return Problem(
            goal.targets(), classes, goal.weights, goal.groups, start, score, self.machine, strength
        )

    def learn(
        self,
        weighting: Weighting,
        strength: float,
        per_task: bool,
        start: Array | None,
        n_rows: int,
    ) -> Array:
        """Kernel weights as (1, n_kernels), or with `per_task` as (n_tasks, n_kernels)."""
        trials = self._task_trials if per_task and len(self.machine.tasks) > 1 else [self]
        self.weights_gap, self.weights_converged = 0.0, True
        learned = np.empty((len(trials), self.gram.n_kernels))
        for k, trial in enumerate(trials):
            problem = trial.problem(strength, None if start is None else start[k])
            problem._training_rows = n_rows
            learned[k] = _checked(weighting.learn(problem), weighting, self.gram.n_kernels)
            self.weights_gap += problem._gap
            self.weights_converged &= problem._converged
            if trial.gram is not self.gram:
                trial.gram.release()
            if trial is not self and trial.machine.start is not None:
                if self.machine.start is None:
                    self.machine.start = np.zeros((len(self.gram), len(trials)))
                self.machine.start[self.machine.tasks[k].index, k] = trial.machine.start[:, 0]
        return learned

    @cached_property
    def _task_trials(self) -> list["Trial"]:
        return [
            self.on(
                self.gram if task.rows is None else self.gram.take(task.rows),
                self.goal.of_task(task),
            )
            for task in self.machine.tasks
        ]


def _checked(weights: Array, weighting: Weighting, n_kernels: int) -> Array:
    weights = np.asarray(weights, np.float64)
    valid = np.isfinite(weights).all() and (weights >= 0).all() and weights.any()
    if weights.shape != (n_kernels,) or not valid:
        raise ValueError(
            f"{type(weighting).__name__}.learn must return {n_kernels} finite, non-negative "
            f"weights that are not all zero, but returned {weights!r}."
        )
    return weights
