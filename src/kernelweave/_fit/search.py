"""The whole fit: kernel weights, then c, then the final model and its calibration."""

from dataclasses import dataclass, replace

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.sampling import distinct_rows, fold_numbers, stratified_sample
from kernelweave._fit.goals import Classification
from kernelweave._fit.trial import Trial
from kernelweave._gram.gram import Gram
from kernelweave._solvers.machine import Fit
from kernelweave.weights._base import Weighting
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
        self,
        whole: Trial,
        weighting: Weighting,
        strengths: list[float],
        per_task: bool,
        n_rows: int | None = None,
    ) -> None:
        """`n_rows` is the size of the training set, if `whole` is only a sample of it."""
        self._whole, self._weighting, self._n_rows = whole, weighting, n_rows or len(whole.gram)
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

    def weights_alone(self) -> tuple[Trial, Array, list[float]]:
        """The trial with any product kernels, the weights, and the strengths that remain: one,
        if it had to be chosen together with the weights.
        """
        self._add_products()
        if not self._weighting.uses_model or self._whole.gram.n_kernels == 1:
            return self._whole, self._learn_once(), self._strengths
        weights, strength, _ = self.choose()
        return self._whole, weights, [strength]

    def run(self, calibrate: bool, start: Array | None = None) -> Outcome:
        self._add_products()
        whole, resources = self._whole, self._whole.gram.resources
        whole.machine.start = start
        weights, strength, scores = self.choose()

        sharpness = None
        if calibrate:
            resources.announce("Calibrating")
            sharpness = self.calibrate_on_sample(weights, strength, scores)
            sharpness = sharpness or self._calibrate_on_fold(weights, strength)
        self._samples.clear()
        resources.announce("Fitting")
        fit = whole.machine.fit(weights, strength)
        fit.gap += whole.weights_gap
        fit.converged &= whole.weights_converged
        fit.steps = whole.machine.steps
        return Outcome(whole.gram, fit, strength, sharpness)

    def _add_products(self) -> None:
        while self._weighting._adds_products:
            small, whole = self._sample(_WEIGHTING_ROWS), self._whole
            found, self._weighting = self._weighting._products(small.problem(self._strengths[0]))
            products = whole.gram.kernels.products + found
            small.gram.release()
            self._whole = whole.on(whole.gram.with_products(products), whole.goal)
            self._samples.clear()

    def _learn(self, trial: Trial, strength: float, start: Array | None = None) -> Array:
        weighting, gram = self._weighting, trial.gram
        if isinstance(weighting, Fixed) or gram.n_kernels == 1:
            return (weighting if isinstance(weighting, Fixed) else Fixed()).of(gram.kernels)[None]
        gram.resources.announce("Learning weights")
        return trial.learn(weighting, strength, self._per_task, start, self._n_rows)

    def _learn_once(self) -> Array:
        weighting, trial = self._weighting, self._whole
        if weighting.on_sample and trial.gram.n_kernels > 1:
            trial = self._sample(_TUNING_ROWS if weighting.uses_model else _WEIGHTING_ROWS)
        weights = self._learn(trial, self._strengths[0])
        if trial is not self._whole:
            trial.gram.release()
        return weights

    def choose(self, weights: Array | None = None) -> tuple[Array, float, Array | None]:
        """The weights unless given, the strength and, if needed on the way, held-out scores."""
        weighting, whole, strengths = self._weighting, self._whole, self._strengths
        for_each = weights is None and weighting.uses_model and whole.gram.n_kernels > 1
        if weights is None and (len(strengths) == 1 or not for_each):
            weights = self._learn_once()
        if weights is not None and len(strengths) == 1:
            return weights, strengths[0], None

        small, tried = self._sample(), []
        for strength in strengths:
            if weights is None or for_each:
                weights = self._learn(small, strength, weights)
            whole.gram.resources.announce(f"Trying {strength:g}")
            scores = small.held_out(weights, strength)
            tried.append((small.goal.loss(scores), weights, strength, scores, small.machine.start))
        _, weights, strength, scores, small.machine.start = min(tried, key=lambda entry: entry[0])
        if for_each and not weighting.on_sample:
            weights = self._learn(whole, strength, weights)
        return weights, strength, scores

    def calibrate_on_sample(
        self, weights: Array, strength: float, scores: Array | None
    ) -> float | None:
        """The sharpness, if the rows that tuning uses are all the distinct ones."""
        small = self._sample()
        assert isinstance(small.goal, Classification)
        assert self._distinct is not None
        if len(small.gram) < len(self._distinct[0]):
            return None
        if scores is None:
            scores = small.held_out(weights, strength)
        return small.goal.calibrate(scores)[0]

    def _calibrate_on_fold(self, weights: Array, strength: float) -> float:
        whole = self._whole
        assert isinstance(whole.goal, Classification)
        # A sample's model is less sure than the real one. This one lacks a tenth of the rows at
        # most, and the final fit starts from it.
        self._samples.clear()
        held_out = fold_numbers(whole.keys, whole.goal, max(10, len(whole.gram) // 2000)) == 1
        machine = whole.without(held_out)
        fit = machine.fit(weights, strength)
        if whole.machine.start is None:
            whole.machine.start = machine.start
        rows = np.flatnonzero(held_out)
        return whole.goal.calibrate(machine.scores(fit, rows), rows)[0]
