"""Choosing the kernel weights and the strength, c or C, by held-out scores; then the exact fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.identity import merge_repeats
from kernelweave._data.sampling import assign_folds, stratified_sample
from kernelweave._fit.trial import Trial
from kernelweave._gram.gram import Gram
from kernelweave._outcomes.outcome import HeldOut
from kernelweave._solvers.machine import Fit
from kernelweave.weights._base import LearnedWeights, Weighting
from kernelweave.weights._resolve import Fixed

# Tuning costs the cube of its rows, so past these sizes it runs on a sample. Weights need fewer
# rows than c does, and tens of factorisations.
TUNING_ROWS, _WEIGHTING_ROWS = 2000, 1200
_CALIBRATION_ROWS, _CALIBRATION_PER_CLASS = (1000, 5000), 20
_LEAST_GAIN = 3e-3  # the share of the loss that a rung of a ladder must save


class Ladder(list[float]):
    """Strengths along which the held-out loss has one valley, so that few need be tried. That
    holds of a squared error, but not of a log loss, which a few rows can decide.
    """


@dataclass
class Selection:
    """What the search has settled so far.

    `learned.coef` is on all of the search's rows, if it is there. `strengths` ascend, and only one
    remains once it is chosen. `scores` are the tuning sample's held-out ones at that strength.
    """

    learned: LearnedWeights
    strengths: list[float]
    scores: Array | None = None

    @property
    def weights(self) -> Array:
        return self.learned.weights


class Search:
    """`n_rows` is the size of the training set, of which `whole` may be only a sample."""

    def __init__(self, whole: Trial, n_rows: int) -> None:
        self.whole, self._n_rows = whole, n_rows
        self._samples: dict[int, Trial] = {}

    @property
    def gram(self) -> Gram:
        return self.whole.gram

    @property
    def rows(self) -> Array:
        return self.whole.rows.rows

    def choose_weights(
        self,
        weighting: Weighting,
        strengths: list[float],
        per_task: bool = False,
        start: Array | None = None,
    ) -> Selection:
        """A weighting that uses the model runs for each strength, and so chooses that too."""
        while weighting.adds_products:
            small, whole = self._sample(_WEIGHTING_ROWS), self.whole
            found, weighting = weighting.choose_products(small.problem(strengths[0], self._n_rows))
            small.gram.release()
            gram = whole.gram.with_products(whole.gram.kernels.products + found)
            self.whole, self._samples = replace(whole, gram=gram), {}
        if self.gram.n_kernels == 1 and not isinstance(weighting, Fixed):
            weighting = Fixed()
        per_task &= not isinstance(weighting, Fixed)

        def learn(trial: Trial, strength: float, start: LearnedWeights) -> LearnedWeights:
            trial.gram.resources.announce("Learning weights")
            repeats = len(self.gram) - len(self._distinct[0]) if weighting.on_sample else 0
            return trial.learn(weighting, strength, self._n_rows - repeats, per_task, start)

        learned = LearnedWeights(np.empty((0, 0)), coef=start)
        choice = Selection(learned, strengths)
        if weighting.uses_model and len(strengths) > 1:
            choice = self._best(choice, learn)
            if weighting.on_sample:
                return choice
        size = TUNING_ROWS if weighting.uses_model else _WEIGHTING_ROWS
        trial = self._sample(size) if weighting.on_sample else self.whole
        learned = learn(trial, choice.strengths[0], self._moved(choice.learned, trial))
        if trial is not self.whole:
            trial.gram.release()
        if (best := learned.strength) is not None:
            choice.strengths = [min(strengths, key=lambda strength: abs(np.log(strength / best)))]
        return replace(choice, learned=self._kept(learned, trial, choice.learned.coef))

    def choose_strength(self, choice: Selection) -> Selection:
        return choice if len(choice.strengths) == 1 else self._best(choice, None)

    def held_out(self, choice: Selection) -> HeldOut | None:
        """Scores for calibration; None if they would be a sample's, whose model is less sure."""
        if len(self.gram) < self._n_rows or self._sample_size(TUNING_ROWS) < len(self._distinct[0]):
            return None
        small = self._sample(TUNING_ROWS)
        if choice.scores is None:
            start = self._moved(choice.learned, small).coef
            choice.scores, coef = small.held_out(choice.weights, choice.strengths[0], start)
            choice.learned = self._kept(
                replace(choice.learned, coef=coef), small, choice.learned.coef
            )
        return HeldOut(small.targets, choice.scores)

    def solve(self, choice: Selection, hold_out: bool) -> tuple[Fit, HeldOut | None]:
        """The exact model, and if asked, scores from models that each lack a tenth at most."""
        whole, (strength,), self._samples = self.whole, choice.strengths, {}
        start, held_out, targets = choice.learned.coef, None, whole.targets
        by_folds = hold_out and not whole.has_free_leave_one_out(choice.weights, strength)
        if by_folds:
            self.gram.resources.announce("Calibrating")
            folds, scores = self._calibration_folds(), []
            machines = whole.without(folds, whole.saw_labels(choice.weights))
            for fold, machine in zip(folds, machines, strict=True):
                fit = machine.fit(choice.weights, strength, None)
                scores.append(machine.scores(fit, np.flatnonzero(fold)))
            held_out = HeldOut(targets, np.vstack(scores), folds.nonzero()[1])
            start = fit.coef if start is None else start
            del machine, machines
        self.gram.resources.announce("Fitting")
        fit = whole.machine.fit(choice.weights, strength, start)
        if hold_out and not by_folds:
            held_out = HeldOut(targets, whole.held_out(choice.weights, strength, fit.coef)[0])
        return replace(fit, gap=fit.gap + choice.learned.gap, steps=whole.machine.steps), held_out

    def _calibration_folds(self) -> Array:
        """Masks of as many folds as it takes to score enough rows, of the rarest class too."""
        targets, size = self.whole.targets, len(self.gram)
        rarest = np.unique(targets.strata, return_counts=True)[1].min() / size
        wanted = np.clip(_CALIBRATION_PER_CLASS / rarest, *_CALIBRATION_ROWS)
        n_folds = max(10, size // 2000)
        numbers = assign_folds(self.whole.ranks, targets.strata, targets.groups, n_folds)
        return np.unique(numbers)[: int(np.ceil(wanted * n_folds / size)), None] == numbers

    def _best(self, choice: Selection, learn: Callable[..., LearnedWeights] | None) -> Selection:
        """Each strength in turn, from the solution of the one before. On a ladder, from the middle
        for as long as the loss falls.
        """
        small, strengths = self._sample(TUNING_ROWS), choice.strengths
        climbs, best = isinstance(strengths, Ladder) and learn is None, None
        first, least = (len(strengths) - 1) // 2 if climbs else 0, np.inf
        learned = self._moved(choice.learned, small)
        for way in (strengths[first:], strengths[:first][::-1]):
            for strength in way:
                learned = learned if learn is None else learn(small, strength, learned)
                small.gram.resources.announce(f"Trying {strength:g}")
                scores, coef = small.held_out(learned.weights, strength, learned.coef)
                learned = replace(learned, coef=coef)
                loss = small.targets.outcome.loss(small.targets, scores)
                if best is None or loss < least * (1 - _LEAST_GAIN * climbs):
                    best, least = Selection(learned, [strength], scores), loss
                elif climbs:
                    break
            assert best is not None
            if best.strengths[0] > strengths[first]:
                break
        assert best is not None
        return replace(best, learned=self._kept(best.learned, small, choice.learned.coef))

    def _moved(self, learned: LearnedWeights, trial: Trial) -> LearnedWeights:
        """For use on this trial. Coefficients belong to the rows that they were solved on."""
        return learned if trial is self.whole else replace(learned, coef=None)

    def _kept(self, learned: LearnedWeights, trial: Trial, coef: Array | None) -> LearnedWeights:
        """What was learned on this trial, with `coef` unless it has its own for all the rows."""
        usable = trial is self.whole and learned.coef is not None
        return learned if usable else replace(learned, coef=coef)

    @cached_property
    def _distinct(self) -> tuple[Array, Array]:
        """A repeat that stayed in would vouch for the row held out. Merging them also makes
        repeating a row the same as weighting it.
        """
        targets = self.whole.targets
        return merge_repeats(targets.identities(self.whole.ranks), targets.weights)

    def _sample_size(self, most: int) -> int:
        size = min(most, len(self._distinct[0]))
        while size > 100 and not self.gram.resources.memory.could_hold(80 * size**2):
            size = size * 9 // 10
        return size

    def _sample(self, most: int) -> Trial:
        """The distinct rows, or a sample of them if they are more than `most` or the budget."""
        whole, (rows, weights), size = self.whole, self._distinct, self._sample_size(most)
        if size == len(whole.gram):
            return whole
        if size not in self._samples:
            if size < len(rows):
                strata = whole.targets.strata[rows]
                chosen, factors = stratified_sample(whole.ranks[rows], strata, size)
                rows, weights = rows[chosen], weights[chosen] * factors
            self._samples[size] = whole.take(rows, weights)
        return self._samples[size]
