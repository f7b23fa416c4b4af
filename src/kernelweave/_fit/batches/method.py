"""The stages of a kernel machine on one batch.

While the reservoir holds every row, the model is made anew from it as it grows, by the same stages
as any other fit. After that the kernels' statistics, c and the landmarks stay, stochastic steps go
on, and the kernel weights are learned again from the reservoir at ever longer intervals.
"""

from dataclasses import dataclass, replace

import numpy as np

from kernelweave._arrays import Array
from kernelweave._fit.batches.resume import imitate_model
from kernelweave._fit.batches.route import Batches, can_tune
from kernelweave._fit.kernel_method import KernelLearner, KernelMethod
from kernelweave._fit.objective import RegularisationPath
from kernelweave._fit.request import Request, refuse_lazy
from kernelweave._fit.routes.base import Pool
from kernelweave._fit.training_data import TrainingData
from kernelweave._model.model import Model
from kernelweave._model.stream import Stream
from kernelweave._outcomes.outcome import HeldOut, Targets
from kernelweave._solvers import table
from kernelweave.weights._base import LearnedWeights, Weighting
from kernelweave.weights._fixed import Fixed, Uniform

# By what factor the stream grows before the model is made anew, or its weights are learned again.
_GROWTH = 1.5
_GROWTH_WITHOUT_NEW_ROWS = 3.0
_LEAST_TO_CALIBRATE = 300
_MOST_TO_CALIBRATE = 1500


@dataclass(frozen=True)
class BatchMethod:
    """A kernel machine that learns from one more batch."""

    machine: KernelMethod

    def check(self, request: Request) -> None:
        objective = self.machine.objective
        if request.on_cluster:
            refuse_lazy("partial_fit")
        table.BATCHES.select(objective.loss, request.name)
        if request.rank is None or objective.per_class_weights:
            raise ValueError(
                "partial_fit learns one low-rank model for all tasks, so it needs a number or "
                "'auto' as rank, and per_class_weights=False."
            )

    def route(self, request: Request, data: TrainingData) -> Batches:
        return Batches(request, data, self.machine.objective)

    def build_kernels(self, route: Batches, pool: Pool) -> "KernelLearner | Continuation":
        weighting = self.machine.weighting(route)
        if route.before is not None and not _has_outgrown(route.before, route):
            return Continuation(self.machine, route, pool, weighting, route.before)
        learner = KernelLearner(self.machine, route, pool, weighting, route.path, len(pool.rows))
        if not can_tune(pool.rows):
            strengths = route.path.strengths
            learner.path = RegularisationPath([strengths[len(strengths) // 2]])
            if not isinstance(weighting, Fixed):
                learner.weighting = Uniform()
        return learner


def _has_new_rows(stream: Stream, route: Batches) -> bool:
    """Whether the reservoir has rows that came after the weights were last learned."""
    return bool(route.reservoir.rows[-1] >= stream.tuned_at)


def _has_outgrown(stream: Stream, route: Batches) -> bool:
    """Whether this batch makes it worth fitting a young stream's model anew."""
    if not stream.has_every_row:
        return False
    if not route.reservoir.is_whole:  # this is the last chance
        return True
    growth = _GROWTH if _has_new_rows(stream, route) else _GROWTH_WITHOUT_NEW_ROWS
    return route.n_shown >= growth * stream.tuned_at


class Continuation:
    """The stages of a batch that adds to the model so far. Most batches only solve."""

    def __init__(
        self,
        machine: KernelMethod,
        route: Batches,
        pool: Pool,
        weighting: Weighting,
        before: Stream,
    ) -> None:
        self._route = route
        self._pool = pool
        self._before = before
        self._mixes = before.descent.features.mixes
        self._is_due = (
            not before.has_every_row
            and route.n_shown >= _GROWTH * before.tuned_at
            and len(route.reservoir) >= route.capacity / 4
        )
        self._kernels = None
        if self._is_due and self._can_reweigh(weighting):
            self._kernels = KernelLearner(
                machine, route, pool, weighting, route.path, route.n_shown
            )
            self._kernels.path = RegularisationPath([before.strength])

    def _can_reweigh(self, weighting: Weighting) -> bool:
        rows = self._pool.rows
        if isinstance(weighting, Fixed) or self._mixes.size == 1 or self._route.planes is not None:
            return False
        has_every_view = bool(rows.sample.present.any(axis=1).all())
        return has_every_view and can_tune(rows)

    def weigh(self) -> LearnedWeights:
        """Go halfway to the reservoir's own weights, which are as noisy as the earlier ones."""
        if self._kernels is None:
            return LearnedWeights(self._mixes)
        (weights,) = self._kernels.weigh().weights
        by_name = dict(zip(self._kernels.search.whole.gram.kernels.names, weights, strict=True))
        self._kernels = None  # frees the reservoir's matrices
        names = self._before.descent.features.basis.kernels.names
        learned = np.array([by_name.get(name, 0.0) for name in names])
        if not learned.any():
            return LearnedWeights(self._mixes)
        return LearnedWeights((self._mixes + learned * (weights.sum() / learned.sum())) / 2)

    def tune(self, weights: LearnedWeights) -> LearnedWeights:
        return weights  # the stream keeps its strength

    def solve(self, tuned: LearnedWeights) -> tuple[Model, HeldOut | None]:
        route = self._route
        stream = replace(self._before, reservoir=route.reservoir)
        if self._before.has_every_row:  # so it was solved, and calibrated, on all earlier rows
            if _has_new_rows(self._before, route):
                stream = route.descend(stream)
            return route.model_of(stream), None

        held_out = None
        if route.request.holds_out and len(route.entering):
            stream, held_out = self._score_before_learning(stream)
        if self._is_due:
            stream = replace(stream, tuned_at=route.n_shown)
        if tuned.weights is not self._mixes:
            stream = self._with_mixes(stream, tuned.weights)
        return route.model_of(route.descend(stream)), held_out

    def _score_before_learning(self, stream: Stream) -> tuple[Stream, HeldOut | None]:
        """Add the new rows' scores to the recent ones, which calibrate once they are enough."""
        route = self._route
        new = route.batch.take(route.entering)
        scores = route.predictor(stream).scores(new.sample, route.request.resources)
        latest = np.column_stack([scores, new.targets.values])
        earlier = stream.recent.reshape(-1, latest.shape[1])
        recent = np.vstack([earlier, latest])[-_MOST_TO_CALIBRATE:]
        stream = replace(stream, recent=recent)
        if len(recent) < _LEAST_TO_CALIBRATE:
            return stream, None
        scores, values = np.split(recent, [scores.shape[1]], axis=1)
        like = new.targets.values
        values = values.reshape(len(recent), *like.shape[1:]).astype(like.dtype)
        return stream, HeldOut(Targets(route.data.outcome, values, np.ones(len(recent))), scores)

    def _with_mixes(self, stream: Stream, mixes: Array) -> Stream:
        """The stream under other kernel weights, with scores as near as can be to its own."""
        old = stream.descent
        descent = imitate_model(
            model=old.expansion(),
            features=replace(old.features, mixes=mixes),
            sample=self._pool.rows.sample,
            mass=old.mass,
            resources=self._route.request.resources,
        )
        return replace(stream, descent=replace(descent, curvatures=old.curvatures))
