"""Learning from batches.

While the reservoir holds every row, the model is made anew from it as it grows. After that the
kernels' statistics, c and the landmarks stay, stochastic steps go on, and the kernel weights are
learned again from the reservoir at ever longer intervals.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import representative_rows
from kernelweave._fit.low_rank.descent import Descent
from kernelweave._fit.low_rank.features import Features
from kernelweave._fit.low_rank.pool import pool_size
from kernelweave._fit.low_rank.reservoir import Reservoir
from kernelweave._fit.low_rank.solver import LowRankSolver
from kernelweave._fit.plan import Job, Solution
from kernelweave._fit.search import Search
from kernelweave._fit.shard import Shard
from kernelweave._model.expansion import Expansion
from kernelweave._model.model import FitRecord, Model
from kernelweave._outcomes.outcome import HeldOut, Targets
from kernelweave._runtime.resources import Resources
from kernelweave.weights._resolve import Fixed

if TYPE_CHECKING:
    from kernelweave._fit.kernel_method import KernelMethod

# By what factor the stream grows before the model is made anew, or its weights are learned again.
_GROWTH, _GROWTH_WITHOUT_NEW_ROWS = 1.5, 3.0
_LEAST_TO_TUNE, _LEAST_TO_CALIBRATE, _MOST_TO_CALIBRATE = 10, 300, 1500


@dataclass
class Stream:
    """All that the next batch needs.

    `tuned_at` counts the rows shown when the weights were last learned, and `prior_mass` is the
    weight of those that `fit` learned from. `recent` has the scores that the latest new rows had
    before they were learned, and then their values.
    """

    reservoir: Reservoir
    descent: Descent
    landmarks: Array
    strength: float
    recent: Array
    tuned_at: int
    prior_mass: float
    seed: int


def learn_batch(method: "KernelMethod", job: Job) -> Solution:
    """The earlier model is unchanged, whatever goes wrong."""
    earlier, batch = job.earlier, job.rows
    if any(job.transforms.uses_labels):
        raise ValueError(
            "partial_fit fits transforms once, on the first batch, so it cannot hold labels out "
            "from them. Use transforms that need no labels, or fit."
        )
    transforms = earlier.transforms if earlier else batch.fit_transforms(job.transforms)
    first = earlier.record.n_rows if earlier else 0
    batch = replace(batch.transformed(job.resources, transforms), rows=first + batch.rows)
    stream = (earlier.stream or _resumed(earlier, batch, job)) if earlier else None
    job = replace(job, transforms=transforms.applied())
    job = replace(job, plan=replace(job.plan, seed=stream.seed)) if stream else job
    stream, held_out = _Learner(method, job, batch).learn(stream)

    expansion, kernels = stream.descent.expansion(), stream.descent.features.basis.kernels
    n_views, n_rows = len(job.layout.names), int(batch.rows[-1]) + 1
    record = FitRecord.of(kernels, expansion.weights[0], n_views, n_rows, 0.0)
    record.support, record.dual_coef = stream.landmarks, expansion.coef.T
    record.rank, record.chosen = len(stream.landmarks), method.chosen(stream.strength)
    # The objective is over rows that are gone, and the steps count batches.
    record.objective, record.gap, record.converged = np.nan, np.nan, False
    record.steps = 1 + ((earlier.record.steps or 0) if earlier else 0)
    return Solution(job.outcome, transforms, expansion, record, held_out, stream)


def _resumed(model: Model, batch: Shard, job: Job) -> Stream:
    """The state of a low-rank model from `fit`."""
    expansion, record = model.predictor, model.record
    assert isinstance(expansion, Expansion)
    assert expansion.basis is not None
    features = Features(expansion.basis, expansion.weights, [], expansion.single)
    some = batch.sample.take(representative_rows(batch.sample, pool_size(len(record.support)), 0))
    descent = _imitate(expansion, features, some, record.mass, job.resources)
    (strength,), recent = record.chosen.values(), np.zeros((0, len(expansion.intercept) + 1))
    start = Reservoir.empty_like(batch), descent, record.support, strength, recent
    return Stream(*start, record.n_rows, record.mass, job.plan.seed)


class _Learner:
    """The work on one batch."""

    def __init__(self, method: "KernelMethod", job: Job, batch: Shard) -> None:
        self._method, self._job, self._batch = method, job, batch
        self._weighting = method.weighting(job)
        self._strengths = method.strengths_for(batch.targets)
        self._rank, self._n_rows = method.rank(job), int(batch.rows[-1]) + 1

    def learn(self, stream: Stream | None) -> tuple[Stream, HeldOut | None]:
        job, batch, capacity = self._job, self._batch, pool_size(self._rank)
        while capacity > self._rank and not job.resources.memory.could_hold(16 * capacity**2):
            capacity = capacity * 9 // 10
        before = Reservoir.empty_like(batch) if stream is None else stream.reservoir
        reservoir, entering = before.after(batch, capacity, job.plan.seed)
        if stream is None:
            return self._restart(reservoir)

        stream, held_out = replace(stream, reservoir=reservoir), None
        if before.is_whole and not stream.prior_mass:
            grown = reservoir.rows[-1] >= stream.tuned_at
            growth = _GROWTH if grown else _GROWTH_WITHOUT_NEW_ROWS
            if not reservoir.is_whole or self._n_rows >= growth * stream.tuned_at:
                return self._restart(reservoir)
            return self._descend(stream) if grown else stream, None
        if job.plan.holds_out and len(entering):
            stream, held_out = self._score_before_learning(stream, batch.take(entering))
        if self._n_rows >= _GROWTH * stream.tuned_at and len(reservoir) >= capacity / 4:
            stream = self._reweigh(replace(stream, tuned_at=self._n_rows))
        return self._descend(stream), held_out

    def _restart(self, reservoir: Reservoir) -> tuple[Stream, HeldOut | None]:
        """On so few rows the dual solver is the faster, also for the approximate kernel."""
        job, pool = self._job, reservoir.shard(self._job.outcome)
        weighting, strengths = self._weighting, self._strengths
        search = Search(self._method.trial(job, pool, weighting, strengths), len(pool))
        if not _can_tune(pool):
            weighting = weighting if isinstance(weighting, Fixed) else Fixed()
            strengths = [strengths[len(strengths) // 2]]
        choice = search.choose_weights(weighting, strengths)
        landmarks = LowRankSolver(job, search.whole, choice, self._rank, True, every_kernel=True)

        search = Search(landmarks.approximation(), len(pool))
        choice, held_out = search.choose_strength(choice), None
        if job.plan.holds_out:  # with nothing to tune on, on no rows
            nothing = HeldOut(pool.targets, np.zeros((0, search.whole.machine.n_scores)), slice(0))
            held_out = search.held_out(choice) if _can_tune(pool) else nothing
        fit, fold = search.solve(choice, hold_out=job.plan.holds_out and held_out is None)
        scores = search.whole.machine.scores(fit, np.arange(len(pool)))
        search.whole.gram.release()
        scores, mass = job.outcome.without_absent(pool.targets, scores), pool.targets.weights.sum()
        descent = Descent.imitating(
            landmarks.features[0], [pool.sample], scores, mass, job.resources
        )
        state = reservoir, descent, landmarks.rows, choice.strengths[0]
        recent = np.zeros((0, scores.shape[1] + 1))
        stream = Stream(*state, recent, self._n_rows, 0.0, job.plan.seed)
        return stream if reservoir.is_whole else self._descend(stream), held_out or fold

    def _descend(self, stream: Stream) -> Stream:
        job, batch = self._job, self._batch
        strength = self._strengths[0] if len(self._strengths) == 1 else stream.strength
        scales = job.outcome.scales(stream.reservoir.shard(job.outcome).targets)
        order = np.random.default_rng([stream.seed, self._n_rows]).permutation(len(batch))
        per_pass, loss = stream.reservoir.mass + stream.prior_mass, self._method.loss(strength)
        descent = stream.descent.after(batch, order, loss, scales, per_pass, job.resources)
        return replace(stream, descent=descent, strength=strength)

    def _score_before_learning(self, stream: Stream, new: Shard) -> tuple[Stream, HeldOut | None]:
        scores = stream.descent.expansion().scores(new.sample, self._job.resources)
        latest = np.column_stack([scores, new.targets.values])
        earlier = stream.recent.reshape(-1, latest.shape[1])
        recent = np.vstack([earlier, latest])[-_MOST_TO_CALIBRATE:]
        scores, values = np.split(recent, [scores.shape[1]], axis=1)
        values = values.reshape(-1, *new.targets.values.shape[1:]).astype(new.targets.values.dtype)
        held_out = HeldOut(Targets(self._job.outcome, values, np.ones(len(recent))), scores)
        is_enough = len(recent) >= _LEAST_TO_CALIBRATE
        return replace(stream, recent=recent), held_out if is_enough else None

    def _reweigh(self, stream: Stream) -> Stream:
        """Halfway to the reservoir's own weights, which are as noisy as the earlier ones."""
        job, old, pool = self._job, stream.descent, stream.reservoir.shard(self._job.outcome)
        names, mix = old.features.basis.kernels.names, old.features.mixes[0]
        fixed = isinstance(self._weighting, Fixed) or len(names) == 1
        if fixed or not (_can_tune(pool) and pool.sample.present.any(axis=1).all()):
            return stream
        search = Search(
            self._method.trial(job, pool, self._weighting, self._strengths), self._n_rows
        )
        (weights,) = search.choose_weights(self._weighting, [stream.strength]).weights
        by_name = dict(zip(search.whole.gram.kernels.names, weights, strict=True))
        del search
        if not (learned := np.array([by_name.get(name, 0.0) for name in names])).any():
            return stream
        mixes = (mix + learned * (weights.sum() / learned.sum()))[None] / 2
        features = replace(old.features, mixes=mixes)
        descent = _imitate(old.expansion(), features, pool.sample, old.mass, job.resources)
        return replace(stream, descent=replace(descent, curvatures=old.curvatures))


def _can_tune(pool: Shard) -> bool:
    return len(pool) >= _LEAST_TO_TUNE and bool(np.ptp(pool.targets.values, axis=0).any())


def _imitate(
    model: Expansion, features: Features, sample: Sample, mass: float, resources: Resources
) -> Descent:
    """The model in the coordinates of other weights on the same landmarks."""
    landmarks = features.basis.centres
    features.whiten(landmarks, len(landmarks) > 1, resources)
    scores = np.vstack([model.scores(rows, resources) for rows in (sample, landmarks)])
    return Descent.imitating(features, [sample, landmarks], scores, mass, resources)
