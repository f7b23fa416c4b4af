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
from kernelweave._solvers.machine import Machine, Task
from kernelweave.weights._base import LearnedWeights, Problem, Weighting

_FOLDS = 5


@dataclass
class Trial:
    """`rows` are as they were given, and `gram` holds their kernels, which `builder` made."""

    rows: Shard
    gram: Gram
    builder: GramBuilder
    make_machine: Callable[[Gram, list[Task]], Machine]
    seed: int

    def __post_init__(self) -> None:
        self.targets = self.rows.targets
        self.machine = self.make_machine(self.gram, self.targets.tasks())
        # The last solution of each machine here, from which its next fit starts.
        self._starts: dict[Machine, Array] = {}

    @cached_property
    def ranks(self) -> Array:
        return row_ranks(self.rows.sample, self.seed)

    def take(self, rows: Array, weights: Array | None = None) -> Self:
        taken, pairs = self.rows.take(rows, weights), (self.rows.sample, self.gram.sample)
        # Without transforms the kernels have the same tables, and one copy of them will do.
        is_same = all(a is b for a, b in zip(*(one.tables for one in pairs), strict=True))
        gram = self.gram.take(rows, taken.sample if is_same else None)
        return replace(self, rows=taken, gram=gram)

    def without(self, folds: Array, refit: bool) -> Iterator[Machine]:
        """For each mask of held-out rows, a machine whose tasks leave them out. With `refit`, so do
        the transforms and the screening.
        """
        grams: Iterator[Gram] = repeat(self.gram)
        if refit:
            labels, targets = self.rows.labels(self.ranks, ~folds), self.targets
            refitted = self.builder.for_folds(
                self.gram, self.rows.sample, targets.weights, targets.y, labels
            )
            grams = (FoldGram(self.gram, gram) for gram in refitted)
        for held_out, gram in zip(folds, grams, strict=False):
            tasks = []
            for task in self.machine.tasks:
                kept = ~held_out[task.index]
                rows = np.arange(len(held_out))[task.index][kept]
                tasks.append(Task(rows, task.target[kept], task.weights[kept]))
            yield self.make_machine(gram, tasks)

    def saw_labels(self, weights: Array) -> bool:
        """Whether any kernel in use comes from a transform that was fitted to the labels."""
        return bool(weights[:, self.gram.uses_labels].any())

    def has_free_leave_one_out(self, weights: Array, strength: float) -> bool:
        """Whether the fit's own factorisation gives every row's score, as in ridge regression."""
        plain = self.targets.groups is None and not self.saw_labels(weights)
        return (
            plain and self.ranks.max() == len(self.gram) - 1 and self.machine.factorises(strength)
        )

    def held_out(
        self, weights: Array, strength: float, start: Array | None = None
    ) -> tuple[Array, Array | None]:
        """Each row's scores from a model that neither it nor its group trained, and the
        coefficients of the model on all the rows, if that was fitted on the way.
        """
        machine, starts = self.machine, self._starts
        plain = self.targets.groups is None and not self.saw_labels(weights)
        if plain and machine.knows_leave_one_out:
            fit = machine.fit(weights, strength, starts.get(machine) if start is None else start)
            starts[machine] = start = fit.coef
            if (scores := machine.leave_one_out(fit, strength)) is not None:
                return scores, start
        scores = np.zeros((len(self.gram), len(machine.tasks)))
        for rows, machine in self._folds:
            fit = machine.fit(weights, strength, starts.get(machine))
            starts[machine], scores[rows] = fit.coef, machine.scores(fit, rows)
        return scores, start

    @cached_property
    def _folds(self) -> list[tuple[Array, Machine]]:
        """Each fold's rows, and a machine without them or anything learned from their labels."""
        gram, targets, size = self.gram, self.targets, len(self.gram)
        order = None
        if (unsupervised := ~gram.uses_labels).any():
            # Ordered by the kernel, the folds are the same whether it is precomputed or not.
            matrix = gram.combine(unsupervised.astype(float))
            order = matrix.diagonal(np.arange(size)) + matrix.dot(np.ones(size)) / size
        numbers = assign_folds(self.ranks, targets.strata, targets.groups, _FOLDS, order)
        masks = np.unique(numbers)[:, None] == numbers
        machines = list(self.without(masks, not unsupervised.all()))
        for machine in machines:  # what will not converge must not cost the whole limit each time
            machine.limit = min(machine.limit, max(10**5, 500 * size))
        return list(zip(map(np.flatnonzero, masks), machines, strict=True))

    def problem(
        self, strength: float, n_rows: int, weights: Array | None = None, coef: Array | None = None
    ) -> Problem:
        """`weights` and `coef` are where a weighting may start."""
        targets, outcome = self.targets, self.targets.outcome

        def score(mix: Array) -> float:
            return outcome.merit(targets, self.held_out(np.array([mix], float), strength)[0])

        def folds() -> list[tuple[Array, Gram]]:
            return [
                (rows, getattr(machine.gram, "refitted", self.gram))
                for rows, machine in self._folds
            ]

        classes = targets.values if outcome.has_classes else None
        groups = group_codes(targets.groups)
        labels = outcome.standardised(targets), classes, targets.weights, groups
        return Problem(*labels, weights, score, folds, n_rows, self.machine, strength, coef)

    def learn(
        self,
        weighting: Weighting,
        strength: float,
        n_rows: int,
        per_task: bool,
        start: LearnedWeights,
    ) -> LearnedWeights:
        """Kernel weights as (1, n_kernels), or with `per_task` as (n_tasks, n_kernels).

        `start` has those of a neighbouring strength, or no rows of weights.
        """
        if not (per_task and len(self.machine.tasks) > 1):
            problem = self.problem(strength, n_rows, next(iter(start.weights), None), start.coef)
            return _checked(weighting.learn(problem), weighting, self.gram.n_kernels)
        parts, coef = [], np.zeros((len(self.gram), len(self.machine.tasks)))
        for k, (task, trial) in enumerate(zip(self.machine.tasks, self._by_task, strict=True)):
            first = None if start.coef is None else start.coef[task.index, k : k + 1]
            begin = LearnedWeights(start.weights[k : k + 1], coef=first)
            parts.append(learned := trial.learn(weighting, strength, n_rows, False, begin))
            coef[task.index, k : k + 1] = 0 if learned.coef is None else learned.coef
            if trial.gram is not self.gram:
                trial.gram.release()
        weights, gap = np.vstack([part.weights for part in parts]), sum(part.gap for part in parts)
        return LearnedWeights(weights, gap, all(part.converged for part in parts), coef)

    @cached_property
    def _by_task(self) -> list[Self]:
        trials = []
        for task in self.machine.tasks:
            trial = self if task.rows is None else self.take(task.rows)
            targets = self.targets.outcome.of_task(self.targets, task)
            trials.append(replace(trial, rows=replace(trial.rows, targets=targets)))
        return trials


def _checked(result: Array | LearnedWeights, weighting: Weighting, count: int) -> LearnedWeights:
    learned = result if isinstance(result, LearnedWeights) else LearnedWeights(result)
    weights = np.array(learned.weights, np.float64)
    valid = np.isfinite(weights).all() and (weights >= 0).all() and weights.any()
    if weights.shape != (count,) or not valid:
        raise ValueError(
            f"{type(weighting).__name__}.learn must return {count} finite, non-negative "
            f"weights that are not all zero, but returned {weights!r}."
        )
    return replace(learned, weights=weights[None])
