"""The whole fit: kernel weights, then c, then the final model and its calibration."""

from dataclasses import dataclass, replace

import numpy as np

from kernelweave._arrays import Array
from kernelweave._gram.gram import Gram
from kernelweave._solvers.machine import Fit
from kernelweave._tuning.goals import Classification
from kernelweave._tuning.splits import distinct_rows, fold_numbers, stratified_sample
from kernelweave._tuning.trial import Trial
from kernelweave.weights._base import Weighting
from kernelweave.weights._nonlinear import Nonlinear
from kernelweave.weights._resolve import Fixed

# Tuning costs the cube of its rows, so past these sizes it runs on a sample. Weights need fewer
# rows than c does, and tens of factorisations.
_TUNING_ROWS, _WEIGHTING_ROWS = 2000, 1200


@dataclass
class Outcome:
    """`sharpness` multiplies the logits, and is None without calibration."""

    gram: Gram
    fit: Fit
    strength: float
    sharpness: float | None


class Search:
    """Chooses among `strengths`, which ascend, so that each fit starts from the one before."""

    def __init__(
        self, whole: Trial, weighting: Weighting, strengths: list[float], per_task: bool
    ) -> None:
        self._whole, self._weighting = whole, weighting
        self._strengths, self._per_task = strengths, per_task
        self._samples: dict[int, Trial] = {}
        self._distinct: tuple[Array, Array] | None = None

    def _sample(self, most: int = _TUNING_ROWS) -> Trial:
        """The distinct rows, or a sample of them if they are more than `most` or the budget."""
        whole = self._whole
        if self._distinct is None:
            self._distinct = distinct_rows(whole.gram.sample.view_keys(whole.seed), whole.goal)
        rows, weights = self._distinct
        size, budget = min(most, len(rows)), whole.gram.resources.memory
        while size > 100 and not budget.could_hold(80 * size**2):
            size = size * 9 // 10
        if size == len(whole.gram):
            return whole
        if size not in self._samples:
            if size < len(rows):
                chosen, factors = stratified_sample(
                    whole.keys[rows], whole.goal.strata()[rows], size
                )
                rows, weights = rows[chosen], weights[chosen] * factors
            goal = replace(whole.goal.take(rows), weights=weights)
            self._samples[size] = whole.on(whole.gram.take(rows), goal)
        return self._samples[size]

    def weights_alone(self) -> tuple[Gram, Array]:
        self._add_products()
        return self._whole.gram, self._choose()[0]

    def run(self, calibrate: bool, start: Array | None = None) -> Outcome:
        self._add_products()
        whole, resources = self._whole, self._whole.gram.resources
        whole.machine.start = start
        weights, strength, scores = self._choose()

        sharpness = None
        if calibrate:
            resources.announce("Calibrating")
            sharpness = self._calibrate(weights, strength, scores)
        self._samples.clear()
        resources.announce("Fitting")
        fit = whole.machine.fit(weights, strength)
        fit.gap += whole.weights_gap
        fit.converged &= whole.weights_converged
        fit.steps = whole.machine.steps
        return Outcome(whole.gram, fit, strength, sharpness)

    def _add_products(self) -> None:
        if not isinstance(nonlinear := self._weighting, Nonlinear):
            return
        for _ in range(nonlinear.degree - 1):
            small, whole = self._sample(_WEIGHTING_ROWS), self._whole
            found = nonlinear._next_products(small.problem(self._strengths[0]))
            products = whole.gram.kernels.products + found
            small.gram.release()
            self._whole = whole.on(whole.gram.with_products(products), whole.goal)
            self._samples.clear()
        self._weighting = nonlinear.weights
        self._weighting._check(self._whole.gram.n_kernels)

    def _choose(self) -> tuple[Array, float, Array | None]:
        """The weights, the strength and, if they were needed on the way, held-out scores."""
        weighting, whole, strengths = self._weighting, self._whole, self._strengths
        resources = whole.gram.resources

        def learn(trial: Trial, strength: float, start: Array | None = None) -> Array:
            if isinstance(weighting, Fixed):
                return weighting.of(trial.gram.kernels)[None]
            resources.announce("Learning weights")
            return trial.learn(weighting, strength, self._per_task, start, len(whole.gram))

        if whole.gram.n_kernels == 1 and not isinstance(weighting, Fixed):
            weighting = Fixed()
        weights = None
        if len(strengths) == 1 or not weighting.uses_model:
            most = _TUNING_ROWS if weighting.uses_model else _WEIGHTING_ROWS
            trial = self._sample(most) if weighting.on_sample else whole
            weights = learn(trial, strengths[0])
            if trial is not whole:
                trial.gram.release()
            if len(strengths) == 1:
                return weights, strengths[0], None

        small, tried = self._sample(), []
        for strength in strengths:
            if weights is None or weighting.uses_model:
                weights = learn(small, strength, weights)
            resources.announce(f"Trying {strength:g}")
            scores = small.held_out(weights, strength)
            tried.append((small.goal.loss(scores), weights, strength, scores, small.machine.start))
        _, weights, strength, scores, small.machine.start = min(tried, key=lambda entry: entry[0])
        if weighting.uses_model and not weighting.on_sample:
            weights = learn(whole, strength, weights)
        return weights, strength, scores

    def _calibrate(self, weights: Array, strength: float, scores: Array | None) -> float:
        whole, small = self._whole, self._sample()
        assert isinstance(whole.goal, Classification)
        assert isinstance(small.goal, Classification)
        assert self._distinct is not None
        if len(small.gram) == len(self._distinct[0]):
            if scores is None:
                scores = small.held_out(weights, strength)
            return small.goal.calibrate(scores)[0]
        # A sample's model is less sure than the real one. This one lacks a tenth of the rows at
        # most, and the final fit starts from it.
        del small
        self._samples.clear()
        held_out = fold_numbers(whole.keys, whole.goal, max(10, len(whole.gram) // 2000)) == 1
        machine = whole.without(held_out)
        fit = machine.fit(weights, strength)
        if whole.machine.start is None:
            whole.machine.start = machine.start
        rows = np.flatnonzero(held_out)
        return whole.goal.calibrate(machine.scores(fit, rows), rows)[0]
