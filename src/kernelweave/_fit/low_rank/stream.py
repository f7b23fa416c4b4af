"""Learning from batches.

While the reservoir holds every row, the model is made anew from it as it grows. After that the
kernels' statistics, c and the landmarks stay, stochastic steps go on, and the kernel weights are
learned again from the reservoir at ever longer intervals.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.sample import Sample
from kernelweave._fit.goals import Classification, Regression
from kernelweave._fit.low_rank.descent import Descent
from kernelweave._fit.low_rank.features import Features, NystromGram
from kernelweave._fit.low_rank.fit import pool_size
from kernelweave._fit.low_rank.landmarks import choose_landmarks
from kernelweave._fit.low_rank.machine import require_room
from kernelweave._fit.low_rank.reservoir import Reservoir
from kernelweave._fit.low_rank.shards import Shard
from kernelweave._fit.search import Search
from kernelweave._fit.trial import Trial
from kernelweave._model.expansion import Expansion
from kernelweave._outcomes.calibration import fit_sharpness
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.losses import Loss
from kernelweave.weights._base import Weighting
from kernelweave.weights._resolve import Fixed

# By what factor the stream grows before the model is made anew, or its weights are learned again.
_GROWTH, _GROWTH_WITHOUT_NEW_ROWS = 1.5, 3.0
_LEAST_TO_TUNE, _LEAST_TO_CALIBRATE, _MOST_TO_CALIBRATE = 10, 300, 1500


@dataclass
class Stream:
    """All that the next batch needs. `n_rows` counts the rows shown, and `tuned_at` is what it was
    when the weights were last learned. `earlier` is the weight of the rows that `fit` learned
    from. `unseen` has the scores of the latest new rows before they were learned, then the class.
    """

    reservoir: Reservoir
    descent: Descent
    landmarks: Array
    strength: float
    sharpness: float | None
    unseen: Array
    n_rows: int
    tuned_at: int
    earlier: float = 0.0
    seed: int = 0

    @classmethod
    def resuming(
        cls, model: Expansion, landmarks: Array, batch: Shard, mass: float, resources: Resources
    ) -> Self:
        """The state of a low-rank model from `fit`. The caller sets its strength and sharpness."""
        assert model.basis is not None
        features = Features(model.basis, model.weights, [], model.single)
        some = batch.sample.take(batch.sample.spread(pool_size(len(landmarks)), 0))
        descent = _imitate(model, features, some, mass, resources)
        n_rows, unseen = int(batch.rows[0]), np.zeros((0, len(model.intercept) + 1))
        reservoir = Reservoir.empty_like(batch)
        return cls(reservoir, descent, landmarks, 0.0, None, unseen, n_rows, n_rows, mass)


@dataclass
class Learner:
    """An estimator's settings. `trial` builds its kernels and its machine on some rows."""

    trial: Callable[[Shard], Trial]
    loss: Callable[[float], Loss]
    weighting: Weighting
    strengths: list[float]
    rank: int
    calibrate: bool
    seed: int
    resources: Resources

    def learn(self, stream: Stream | None, batch: Shard) -> Stream:
        """The state after a batch. The old one is unchanged, whatever goes wrong."""
        n_rows = int(batch.rows[-1]) + 1
        capacity = pool_size(self.rank)
        while capacity > self.rank and not self.resources.memory.could_hold(16 * capacity**2):
            capacity = capacity * 9 // 10
        before = Reservoir.empty_like(batch) if stream is None else stream.reservoir
        reservoir, entering = before.after(batch, capacity, self.seed)
        if stream is None:
            return self._restart(reservoir, batch, n_rows)

        stream = replace(stream, reservoir=reservoir, n_rows=n_rows)
        if before.is_whole and not stream.earlier:
            grown = reservoir.rows[-1] >= stream.tuned_at
            growth = _GROWTH if grown else _GROWTH_WITHOUT_NEW_ROWS
            if not reservoir.is_whole or n_rows >= growth * stream.tuned_at:
                return self._restart(reservoir, batch, n_rows)
            return self._descend(stream, batch) if grown else stream
        if self.calibrate and len(entering):
            stream = self._recalibrate(stream, batch.take(entering))
        if n_rows >= _GROWTH * stream.tuned_at and len(reservoir) >= capacity / 4:
            stream = self._reweigh(replace(stream, tuned_at=n_rows), batch)
        return self._descend(stream, batch)

    def _restart(self, reservoir: Reservoir, batch: Shard, n_rows: int) -> Stream:
        """On so few rows the dual solver is the faster, also for the approximate kernel."""
        pool, resources = reservoir.shard(batch.goal), self.resources
        trial = self.trial(pool)
        require_room(self.rank, min(self.rank, len(pool)), trial.gram.dtype, resources.memory)
        weighting, strengths, tunes = self.weighting, self.strengths, _can_tune(pool)
        if not tunes:
            weighting = weighting if isinstance(weighting, Fixed) else Fixed()
            strengths = [strengths[len(strengths) // 2]]
        trial, weights, strengths = Search(trial, weighting, strengths, False).weights_alone()
        trial.gram.release()
        chosen = choose_landmarks(trial.gram, weights[0], pool.goal.weights, self.rank, self.seed)
        features = Features.of(trial.gram.take(chosen), weights, intercept=True, every_kernel=True)

        trial = trial.on(NystromGram.of(trial.gram, {weights.tobytes(): (features, 0)}), pool.goal)
        outcome = Search(trial, Fixed(weights[0]), strengths, False).run(self.calibrate and tunes)
        scores = trial.machine.scores(outcome.fit, np.arange(len(pool)))
        trial.gram.release()
        goal = pool.goal
        if isinstance(goal, Classification) and scores.shape[1] > 1 and not goal.scheme.pairwise:
            # For a class that has not come yet, any score below -1 is optimal. It must not win.
            seen = np.isin(np.arange(scores.shape[1]), goal.values)
            scores[:, ~seen] = min(scores[:, seen].max(axis=1).min(), -1) - 1
        mass = float(pool.goal.weights.sum())
        descent = Descent.imitating(features, [pool.sample], scores, mass, resources)
        sharpness = (outcome.sharpness or 1.0) if self.calibrate else None
        unseen, rows = np.zeros((0, scores.shape[1] + 1)), pool.rows[chosen]
        stream = Stream(
            reservoir,
            descent,
            rows,
            outcome.strength,
            sharpness,
            unseen,
            n_rows,
            n_rows,
            0.0,
            self.seed,
        )
        return stream if reservoir.is_whole else self._descend(stream, batch)

    def _descend(self, stream: Stream, batch: Shard) -> Stream:
        strength = self.strengths[0] if len(self.strengths) == 1 else stream.strength
        pool, units = stream.reservoir.shard(batch.goal).goal, np.ones(len(stream.descent.bends))
        if isinstance(pool, Regression):
            units = np.where((spreads := pool.spreads()) > 0, spreads, 1)
        order = np.random.default_rng([self.seed, stream.n_rows]).permutation(len(batch))
        per_pass, loss = stream.reservoir.mass + stream.earlier, self.loss(strength)
        descent = stream.descent.after(batch, order, loss, units, per_pass, self.resources)
        return replace(stream, descent=descent, strength=strength)

    def _recalibrate(self, stream: Stream, new: Shard) -> Stream:
        assert isinstance(new.goal, Classification)
        scores = stream.descent.expansion().scores(new.sample, self.resources)
        latest = np.column_stack([scores, new.goal.values])
        unseen, sharpness = (
            np.vstack([stream.unseen, latest])[-_MOST_TO_CALIBRATE:],
            stream.sharpness,
        )
        if len(unseen) >= _LEAST_TO_CALIBRATE:
            logits, codes = new.goal.scheme.logits(unseen[:, :-1]), unseen[:, -1].astype(int)
            sharpness = fit_sharpness(logits, codes, np.ones(len(codes)))[0]
        return replace(stream, unseen=unseen, sharpness=sharpness)

    def _reweigh(self, stream: Stream, batch: Shard) -> Stream:
        """Halfway to the reservoir's own weights, which are as noisy as the earlier ones."""
        old, pool = stream.descent, stream.reservoir.shard(batch.goal)
        names, mix = old.features.basis.kernels.names, old.features.mixes[0]
        fixed = isinstance(self.weighting, Fixed) or len(names) == 1
        if fixed or not (_can_tune(pool) and pool.sample.present.any(axis=1).all()):
            return stream
        search = Search(self.trial(pool), self.weighting, [stream.strength], False, stream.n_rows)
        trial, weights, _ = search.weights_alone()
        by_name = dict(zip(trial.gram.kernels.names, weights[0], strict=True))
        del search, trial
        if not (learned := np.array([by_name.get(name, 0.0) for name in names])).any():
            return stream
        mixes = (mix + learned * (weights.sum() / learned.sum()))[None] / 2
        features = replace(old.features, mixes=mixes)
        descent = _imitate(old.expansion(), features, pool.sample, old.mass, self.resources)
        return replace(stream, descent=replace(descent, bends=old.bends))


def _can_tune(pool: Shard) -> bool:
    return len(pool) >= _LEAST_TO_TUNE and bool(np.ptp(pool.goal.values, axis=0).any())


def _imitate(
    model: Expansion, features: Features, sample: Sample, mass: float, resources: Resources
) -> Descent:
    """The model in the coordinates of other weights on the same landmarks."""
    landmarks = features.basis.centres
    features.whiten(landmarks, len(landmarks) > 1, resources)
    scores = np.vstack([model.scores(rows, resources) for rows in (sample, landmarks)])
    return Descent.imitating(features, [sample, landmarks], scores, mass, resources)
