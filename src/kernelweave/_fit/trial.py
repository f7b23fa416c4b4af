"""One set of rows on which models are tried: fitted, and scored on rows held out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.by_row import group_codes
from kernelweave._data.identity import row_ranks
from kernelweave._data.sampling import assign_folds
from kernelweave._fit.shard import Shard
from kernelweave._gram.build import GramBuilder
from kernelweave._gram.gram import FoldGram, Gram
from kernelweave._outcomes.outcome import HeldOut
from kernelweave._solvers.base import ExactSolver, Task
from kernelweave.weights._base import LearnedWeights, Problem, Weighting

_FOLDS = 5


@dataclass
class Trial:
    """Some rows, with their kernels and a solver of their tasks.

    `rows` are as they were given, and `gram` holds their kernels, which `builder` made. `seen`
    marks the rows that a metric was learned on, whose held-out scores would flatter it.
    """

    rows: Shard
    gram: Gram
    builder: GramBuilder
    make_solver: Callable[[Gram, list[Task]], ExactSolver]
    seed: int
    seen: Array

    def __post_init__(self) -> None:
        self.targets = self.rows.targets
        self.solver = self.make_solver(self.gram, self.targets.tasks())
        # The last coefficients of each solver here, from which its next fit starts.
        self._starts: dict[ExactSolver, Array] = {}

    @cached_property
    def ranks(self) -> Array:
        """Each row's place in an order that follows from its content. Repeats share one."""
        return row_ranks(self.rows.sample, self.seed)

    def take(self, rows: Array, weights: Array | None = None) -> Self:
        """The trial on some of the rows, with other row weights if those are given."""
        taken = self.rows.take(rows, weights)
        # Without transforms the kernels have the same tables, and one copy of them will do.
        pairs = zip(self.rows.sample.tables, self.gram.sample.tables, strict=True)
        shares_tables = all(given is transformed for given, transformed in pairs)
        gram = self.gram.take(rows, taken.sample if shares_tables else None)
        return replace(self, rows=taken, gram=gram, seen=self.seen[rows])

    # Held-out scores

    def unseen(self, scores: Array) -> HeldOut:
        """Of held-out scores for every row, those that are fair."""
        if not self.seen.any():
            return HeldOut(self.targets, scores)
        rows = np.flatnonzero(~self.seen)
        return HeldOut(self.targets, scores[rows], rows)

    def saw_labels(self, weights: Array) -> bool:
        """Whether any kernel in use comes from a transform that was fitted to the labels."""
        return bool(weights[:, self.gram.uses_labels].any())

    def _can_leave_one_out(self, weights: Array) -> bool:
        """Whether a row left out of the solve is held out: from its group and transforms too."""
        return self.targets.groups is None and not self.saw_labels(weights)

    def has_free_leave_one_out(self, weights: Array) -> bool:
        """Whether the fit's own factorisation gives every row's score, as in ridge regression."""
        if not self._can_leave_one_out(weights):
            return False
        has_repeats = self.ranks.max() < len(self.gram) - 1
        return not has_repeats and self.solver.factorises()

    def held_out(
        self, weights: Array, strength: float, start: Array | None = None
    ) -> tuple[Array, Array | None]:
        """Each row's scores from a model that neither it nor its group trained.

        Also returns the coefficients of the model on all the rows, if that was fitted on the way,
        and otherwise `start`.
        """
        coef = start
        if self._can_leave_one_out(weights) and self.solver.knows_leave_one_out:
            first = self._starts.get(self.solver) if start is None else start
            solution = self.solver.fit(weights, strength, first)
            coef = solution.coef
            self._starts[self.solver] = coef
            scores = self.solver.leave_one_out(solution, strength)
            if scores is not None:
                return scores, coef
        scores = np.zeros((len(self.gram), len(self.solver.tasks)))
        for rows, solver in self._folds:
            solution = solver.fit(weights, strength, self._starts.get(solver))
            self._starts[solver] = solution.coef
            scores[rows] = solver.scores(solution, rows)
        return scores, coef

    def solvers_without(self, folds: Array, refit: bool) -> Iterator[ExactSolver]:
        """For each mask of held-out rows, a solver whose tasks leave them out.

        With `refit`, so do the transforms and the screening.
        """
        grams: Iterator[Gram] = repeat(self.gram)
        if refit:
            labels = self.rows.labels(self.ranks, ~folds)
            refitted = self.builder.for_folds(
                self.gram, self.rows.sample, self.targets.weights, self.targets.y, labels
            )
            grams = (FoldGram(self.gram, gram) for gram in refitted)
        for held_out, gram in zip(folds, grams, strict=False):
            yield self.make_solver(gram, [_without(task, held_out) for task in self.solver.tasks])

    @cached_property
    def _folds(self) -> list[tuple[Array, ExactSolver]]:
        """Each fold's rows, and a solver without them or anything learned from their labels."""
        n_rows = len(self.gram)
        unsupervised = ~self.gram.uses_labels
        order = None
        if unsupervised.any():
            # Ordered by the kernel, the folds are the same whether it is precomputed or not.
            matrix = self.gram.combine(unsupervised.astype(float))
            order = matrix.diagonal(np.arange(n_rows)) + matrix.dot(np.ones(n_rows)) / n_rows
        numbers = assign_folds(self.ranks, self.targets.strata, self.targets.groups, _FOLDS, order)
        masks = np.unique(numbers)[:, None] == numbers
        solvers = list(self.solvers_without(masks, refit=not unsupervised.all()))
        for solver in solvers:  # what will not converge must not cost the whole limit each time
            solver.limit = min(solver.limit, max(10**5, 500 * n_rows))
        return [(np.flatnonzero(mask), solver) for mask, solver in zip(masks, solvers, strict=True)]

    # Kernel weights

    def problem(self, strength: float, n_rows: int, start: LearnedWeights) -> Problem:
        """The trial as a weighting sees it. It stands for `n_rows` training rows."""
        targets = self.targets

        def held_out_score(mix: Array) -> float:
            scores, _ = self.held_out(np.array([mix], float), strength)
            return targets.outcome.merit(targets, scores)

        def folds() -> list[tuple[Array, Gram]]:
            return [
                (rows, solver.gram.refitted if isinstance(solver.gram, FoldGram) else self.gram)
                for rows, solver in self._folds
            ]

        return Problem(
            targets=targets.outcome.standardised(targets),
            classes=targets.outcome.class_codes(targets.values),
            row_weights=targets.weights,
            groups=group_codes(targets.groups),
            start=start.weights[0] if len(start.weights) else None,
            held_out_score=held_out_score,
            folds=folds,
            n_training_rows=n_rows,
            _solver=self.solver,
            _strength=strength,
            _coef=start.coef,
        )

    def learn(
        self, weighting: Weighting, strength: float, n_rows: int, start: LearnedWeights
    ) -> LearnedWeights:
        """Kernel weights that all tasks share, as (1, n_kernels).

        `start` has those of a neighbouring strength, or no rows of weights.
        """
        result = weighting.learn(self.problem(strength, n_rows, start))
        return _checked(result, weighting, self.gram.n_kernels)

    def learn_by_task(
        self, weighting: Weighting, strength: float, n_rows: int, start: LearnedWeights
    ) -> LearnedWeights:
        """Kernel weights for each task, as (n_tasks, n_kernels). `start` is as for `learn`."""
        tasks = self.solver.tasks
        parts = []
        coef = np.zeros((len(self.gram), len(tasks)))
        for k, (task, trial) in enumerate(zip(tasks, self._by_task, strict=True)):
            own = slice(k, k + 1)
            own_coef = None if start.coef is None else start.coef[task.index, own]
            own_start = LearnedWeights(start.weights[own], coef=own_coef)
            learned = trial.learn(weighting, strength, n_rows, own_start)
            parts.append(learned)
            if learned.coef is not None:
                coef[task.index, own] = learned.coef
            if trial.gram is not self.gram:
                trial.gram.release()
        return LearnedWeights(
            weights=np.vstack([part.weights for part in parts]),
            gap=sum(part.gap for part in parts),
            converged=all(part.converged for part in parts),
            coef=coef,
        )

    @cached_property
    def _by_task(self) -> list[Self]:
        """Each task as a trial of its own."""
        trials = []
        for task in self.solver.tasks:
            trial = self if task.rows is None else self.take(task.rows)
            targets = self.targets.outcome.of_task(self.targets, task)
            trials.append(replace(trial, rows=replace(trial.rows, targets=targets)))
        return trials


def _without(task: Task, held_out: Array) -> Task:
    """The task without the rows that this mask marks."""
    kept = ~held_out[task.index]
    rows = np.arange(len(held_out))[task.index][kept]
    return Task(rows, task.target[kept], task.weights[kept])


def _checked(result: Array | LearnedWeights, weighting: Weighting, count: int) -> LearnedWeights:
    """What a weighting returned, with its weights as one row."""
    learned = result if isinstance(result, LearnedWeights) else LearnedWeights(result)
    weights = np.array(learned.weights, np.float64)
    is_valid = np.isfinite(weights).all() and (weights >= 0).all() and weights.any()
    if weights.shape != (count,) or not is_valid:
        raise ValueError(
            f"{type(weighting).__name__}.learn must return {count} finite, non-negative "
            f"weights that are not all zero, but returned {weights!r}."
        )
    return replace(learned, weights=weights[None])
