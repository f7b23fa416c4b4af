"""The search for the kernel weights and the strength, c or C, by held-out scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.clumps import clump_priorities
from kernelweave._data.identity import merge_repeats
from kernelweave._data.sampling import rarest_share, stratified_sample
from kernelweave._fit.final_solve import FinalSolve, unnoticed_violation
from kernelweave._fit.objective import RegularisationPath
from kernelweave._fit.trial import Trial
from kernelweave._outcomes.outcome import HeldOut
from kernelweave._runtime import sizes
from kernelweave._solvers.base import Solution
from kernelweave.weights._base import LearnedWeights, Weighting
from kernelweave.weights._fixed import Fixed, Uniform

_LEAST_GAIN = 1e-3  # the share of the loss that a step up a unimodal path must save

# Learns kernel weights on a trial at a strength, starting from those of a neighbouring one.
Learn: TypeAlias = Callable[[Trial, float, LearnedWeights], LearnedWeights]


@dataclass
class _Candidate:
    """Weights at one strength, with their held-out scores on the tuning sample and their loss."""

    learned: LearnedWeights
    scores: Array
    loss: float


class Search:
    """The choices on one trial, `whole`, which may be only a sample of `n_rows` training rows.

    Costly choices are made on smaller samples of it. In the `LearnedWeights` that pass through
    here, `weights` has a row for all tasks or one for each, `coef` is on the rows of `whole`, and
    `strength` is None until it has been chosen. `may_stop_early` is as in `Objective`.
    """

    def __init__(self, whole: Trial, n_rows: int, may_stop_early: bool) -> None:
        self.whole = whole
        self._n_rows = n_rows
        self._may_stop_early = may_stop_early
        self._samples: dict[int, Trial] = {}
        self._scores: Array | None = None  # the tuning sample's, at the chosen strength

    def moved_to(self, trial: Trial) -> Self:
        """The search as it stands, on other kernels between the same rows."""
        moved = type(self)(trial, self._n_rows, self._may_stop_early)
        moved._scores = self._scores
        return moved

    def close(self) -> None:
        """Give up the trials, so that their matrices make room for what follows."""
        del self.whole
        self._samples.clear()

    # The weights

    def choose_weights(
        self, weighting: Weighting, path: RegularisationPath, per_task: bool, coef: Array | None
    ) -> LearnedWeights:
        """The kernel weights. `coef` is where the solver may start.

        A weighting that uses the model runs for each strength, and so chooses that too.
        """
        learned = LearnedWeights(np.empty((0, 0)), coef=coef)
        weighting = self._add_products(weighting, path.strengths[0])
        if self.whole.gram.n_kernels == 1 and not isinstance(weighting, Fixed):
            weighting = Uniform()
        learn = self._learning(weighting, per_task)

        strength = None
        if weighting.uses_model and len(path.strengths) > 1:
            learned = self._best_on_path(learned, path, learn)
            if weighting.on_sample:
                return learned
            strength = learned.strength

        trial = self.whole
        if weighting.on_sample:
            size = sizes.TUNING_ROWS if weighting.uses_model else sizes.WEIGHTING_ROWS
            trial = self._sample(size, only_unseen=True)
        found = learn(trial, strength or path.strengths[0], self._for_trial(learned, trial))
        if trial is not self.whole:
            trial.gram.release()
        if found.strength is not None:
            strength = path.nearest(found.strength)
        return replace(self._for_whole(found, trial, learned.coef), strength=strength)

    def _add_products(self, weighting: Weighting, strength: float) -> Weighting:
        """Add the products of kernels that a weighting asks for, and return its successor."""
        while weighting.adds_products:
            sample = self._sample(sizes.WEIGHTING_ROWS)
            problem = sample.problem(strength, self._n_rows, LearnedWeights(np.empty((0, 0))))
            products, weighting = weighting.choose_products(problem)
            sample.gram.release()
            gram = self.whole.gram
            extended = gram.with_products(gram.kernels.products + products)
            self.whole = replace(self.whole, gram=extended)
            self._samples.clear()
        return weighting

    def _learning(self, weighting: Weighting, per_task: bool) -> Learn:
        """The weighting, as a function of a trial, a strength and a start."""
        n_rows = self._n_merged_rows if weighting.on_sample else self._n_rows
        has_tasks = len(self.whole.solver.tasks) > 1
        by_task = per_task and has_tasks and not isinstance(weighting, Fixed)

        def learn(trial: Trial, strength: float, start: LearnedWeights) -> LearnedWeights:
            trial.gram.resources.announce("Learning weights")
            if by_task:
                return trial.learn_by_task(weighting, strength, n_rows, start)
            return trial.learn(weighting, strength, n_rows, start)

        return learn

    # The strength

    def choose_strength(self, learned: LearnedWeights, path: RegularisationPath) -> LearnedWeights:
        """The weights with the strength that suits them, unless they have one already."""
        if learned.strength is not None:
            return learned
        if len(path.strengths) == 1:
            return replace(learned, strength=path.strengths[0])
        return self._best_on_path(learned, path, None)

    def _best_on_path(
        self, learned: LearnedWeights, path: RegularisationPath, learn: Learn | None
    ) -> LearnedWeights:
        """The strength of least held-out loss. With `learn`, each has weights of its own."""
        sample = self._sample(sizes.TUNING_ROWS)
        latest = self._for_trial(learned, sample)

        def attempt(strength: float) -> _Candidate:
            """Each attempt starts from the solution of the one before."""
            nonlocal latest
            if learn is not None:
                latest = learn(sample, strength, latest)
            sample.gram.resources.announce(f"Trying {strength:g}")
            scores, coef = sample.held_out(latest.weights, strength, latest.coef)
            latest = replace(latest, coef=coef, strength=strength)
            return _Candidate(latest, scores, sample.unseen(scores).loss())

        if path.is_unimodal and learn is None:
            best = _descend_from_middle(path.strengths, attempt, self._n_merged_rows)
        else:
            best = min(map(attempt, path.strengths), key=lambda candidate: candidate.loss)
        self._scores = best.scores
        return self._for_whole(best.learned, sample, learned.coef)

    # The scores to calibrate on, and the final solve

    def held_out(self, learned: LearnedWeights) -> tuple[HeldOut | None, LearnedWeights]:
        """Every row's held-out scores, and the weights with any coefficients found on the way.

        There are no scores if the tuning ran on a sample, whose model is less sure than the last.
        """
        is_a_pool = len(self.whole.gram) < self._n_rows
        if is_a_pool or self._sample_size(sizes.TUNING_ROWS) < self._n_distinct:
            return None, learned
        sample = self._sample(sizes.TUNING_ROWS)
        if self._scores is None:
            assert learned.strength is not None
            start = self._for_trial(learned, sample).coef
            self._scores, coef = sample.held_out(learned.weights, learned.strength, start)
            learned = self._for_whole(replace(learned, coef=coef), sample, learned.coef)
        return sample.unseen(self._scores), learned

    def solve(self, learned: LearnedWeights, hold_out: bool) -> tuple[Solution, HeldOut | None]:
        """The exact solution on `whole`, and if asked, scores from models that lack some rows."""
        final = FinalSolve(self.whole, learned, self.finish())
        return final.solution, final.held_out() if hold_out else None

    def finish(self) -> float:
        """Give up the samples, and return the violation at which the final solve may stop."""
        slack = 0.0
        is_tall = self._n_distinct > sizes.TUNING_ROWS
        if self._may_stop_early and is_tall and self._scores is not None:
            slack = unnoticed_violation(self._sample(sizes.TUNING_ROWS), self._scores)
        self._samples.clear()
        return slack

    # The samples

    @cached_property
    def _distinct(self) -> tuple[Array, Array]:
        """The distinct rows, and the total weight of each.

        A repeat that stayed in would vouch for the row held out. Merging them also makes repeating
        a row the same as weighting it.
        """
        targets = self.whole.targets
        return merge_repeats(targets.identities(self.whole.ranks), targets.weights)

    @property
    def _n_distinct(self) -> int:
        rows, _ = self._distinct
        return len(rows)

    @property
    def _n_merged_rows(self) -> int:
        """The training rows, less the repeats that a sample merges."""
        return self._n_rows - (len(self.whole.gram) - self._n_distinct)

    def _sample_size(self, most: int) -> int:
        gram = self.whole.gram
        rows, _ = self._distinct
        rarest = rarest_share(self.whole.targets.strata[rows])
        worth = sizes.search_rows(most, self._n_merged_rows, gram.n_kernels, rarest)
        return sizes.tuning_rows(worth, self._n_distinct, gram.resources.memory)

    def _sample(self, most: int, only_unseen: bool = False) -> Trial:
        """The distinct rows, or a sample of them if they are more than `most` or the budget.

        A sample has no room to waste on rows that the metric has seen.
        """
        whole = self.whole
        rows, weights = self._distinct
        size = self._sample_size(most)
        if only_unseen or size < len(rows):
            is_unseen = ~whole.seen[rows]
            rows = rows[is_unseen]
            weights = weights[is_unseen]
            size = min(size, len(rows))
        if size == len(whole.gram):
            return whole
        if size not in self._samples:
            if size < len(rows):
                strata = whole.targets.strata[rows]
                clumps = clump_priorities(whole.rows.sample, rows, whole.ranks, size, whole.seed)
                chosen, factors = stratified_sample(whole.ranks[rows], strata, size, clumps)
                rows = rows[chosen]
                weights = weights[chosen] * factors
            self._samples[size] = whole.take(rows, weights)
        return self._samples[size]

    def _for_trial(self, learned: LearnedWeights, trial: Trial) -> LearnedWeights:
        """The weights as a start on this trial. Coefficients suit only the rows of `whole`."""
        return learned if trial is self.whole else replace(learned, coef=None)

    def _for_whole(
        self, learned: LearnedWeights, trial: Trial, earlier_coef: Array | None
    ) -> LearnedWeights:
        """What was learned on a trial, with the earlier coefficients unless it has all rows'."""
        if trial is self.whole and learned.coef is not None:
            return learned
        return replace(learned, coef=earlier_coef)


def _descend_from_middle(
    strengths: list[float], attempt: Callable[[float], _Candidate], n_rows: int
) -> _Candidate:
    """Go up from the middle strength for as long as the loss falls, or else down.

    A step down must save more than chance would. But on a small share of the `n_rows`, few have
    close neighbours whose noise they could take on, so too high a strength shows less there.
    """
    middle = (len(strengths) - 1) // 2
    first = attempt(strengths[middle])
    best = first
    n_scored = len(first.scores)
    chance = 2 / n_scored  # about one nat, as a share of the loss
    ways = [
        (strengths[middle + 1 :], _LEAST_GAIN),
        (strengths[:middle][::-1], chance * (n_scored / n_rows) ** 2),
    ]
    for way, least_gain in ways:
        for strength in way:
            candidate = attempt(strength)
            if not candidate.loss < best.loss * (1 - least_gain):
                break
            best = candidate
        if best is not first:
            break
    return best
