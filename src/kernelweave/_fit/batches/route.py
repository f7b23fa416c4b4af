"""The route of one batch: its pool is the stream's reservoir, and its solver takes small steps."""

from dataclasses import replace

import numpy as np

from kernelweave._arrays import Array
from kernelweave._fit.batches.reservoir import admit, empty_reservoir, rows_of
from kernelweave._fit.batches.resume import imitate_scores, resumed
from kernelweave._fit.objective import RegularisationPath
from kernelweave._fit.routes.base import KernelRoute, Pool
from kernelweave._fit.routes.landmarks import Nystrom
from kernelweave._fit.search import Search
from kernelweave._fit.shard import Shard
from kernelweave._model.expansion import Expansion
from kernelweave._model.model import FitRecord, Model
from kernelweave._model.planes import Planes
from kernelweave._model.stream import Reservoir, Stream
from kernelweave._outcomes.outcome import HeldOut
from kernelweave._runtime import sizes
from kernelweave._solvers import table
from kernelweave._transforms.stage import Transforms
from kernelweave.weights._base import LearnedWeights

_LEAST_TO_TUNE = 10


class Batches(KernelRoute):
    """The route of `partial_fit`. The earlier model is unchanged, whatever goes wrong."""

    screens = False

    # `transform` sets these.
    batch: Shard  # transformed, and numbered on from the earlier rows
    before: Stream | None  # the stream before this batch
    reservoir: Reservoir  # once it has met the batch
    entering: Array  # the positions in the batch of the rows that the reservoir let in
    _transforms: Transforms
    _nystrom: Nystrom  # from `approximate` on

    def transform(self) -> Pool:
        """Put the batch through the first batch's transforms, and offer it to the reservoir."""
        if any(self.data.transforms.uses_labels):
            raise ValueError(
                "partial_fit fits transforms once, on the first batch, so it cannot hold labels "
                "out from them. Use transforms that need no labels, or fit."
            )
        earlier = self.request.continued
        resources = self.request.resources
        self._transforms = super().transform().transforms if earlier is None else earlier.transforms
        self.batch = self.data.rows.transformed(resources, self._transforms)
        self.before = None
        reservoir = empty_reservoir(self.batch)
        if earlier is not None:
            self.batch = replace(self.batch, rows=earlier.record.n_rows + self.batch.rows)
            self.before = earlier.stream
            if self.before is None:
                self.before = resumed(earlier, self.batch, self.rank, self.request.seed, resources)
            self.request = replace(self.request, seed=self.before.seed)
            reservoir = self.before.reservoir
        self.reservoir, self.entering = admit(
            reservoir, self.batch, self.capacity, self.request.seed
        )
        return Pool(rows_of(self.reservoir, self.data.outcome), self._transforms.applied())

    @property
    def capacity(self) -> int:
        """The most rows that the reservoir holds."""
        return sizes.reservoir_rows(self.rank, self.request.resources.memory)

    @property
    def n_shown(self) -> int:
        """The number of rows so far, with those of this batch."""
        return int(self.batch.rows[-1]) + 1

    @property
    def path(self) -> RegularisationPath:
        return self.objective.path.for_targets(self.batch.targets)

    @property
    def planes(self) -> Planes | None:
        """The linear part of an exact model that the stream took up, which it does not change."""
        earlier = self.request.continued
        if earlier is None or not isinstance(earlier.predictor, Expansion):
            return None
        return earlier.predictor.planes

    # A model that is made anew from the reservoir

    def approximate(self, search: Search, learned: LearnedWeights) -> Search:
        # Every kernel is kept, as later batches may give weight to one that has none now.
        self._nystrom = Nystrom(
            search.whole, learned.weights, self.rank, intercept=True, every_kernel=True
        )
        return search.moved_to(self._nystrom.approximation())

    def solve(
        self, pool: Pool, search: Search, tuned: LearnedWeights
    ) -> tuple[Model, HeldOut | None]:
        """Solve on the reservoir, where the dual is the quicker, and start a stream from there."""
        strength = tuned.strength
        assert strength is not None
        rows = pool.rows
        solver = search.whole.solver
        held_out = None
        if self.request.holds_out and can_tune(rows):
            held_out, tuned = search.held_out(tuned)
        elif self.request.holds_out:
            held_out = HeldOut(rows.targets, np.zeros((0, solver.n_scores)), slice(0))
        solution, by_folds = search.solve(tuned, self.request.holds_out and held_out is None)
        scores = solver.scores(solution, np.arange(len(rows)))
        search.whole.gram.release()

        scores = pool.outcome.without_absent(rows.targets, scores)
        (features,) = self._nystrom.features
        mass = rows.weights.sum()
        stream = Stream(
            reservoir=self.reservoir,
            descent=imitate_scores(features, [rows.sample], scores, mass, self.request.resources),
            landmarks=self._nystrom.rows,
            strength=strength,
            recent=np.zeros((0, solver.n_scores + 1)),
            tuned_at=self.n_shown,
            prior_mass=0.0,
            seed=self.request.seed,
        )
        if not self.reservoir.is_whole:  # some of the batch's rows are yet to be learned
            stream = self.descend(stream)
        return self.model_of(stream), held_out or by_folds

    # A model that goes on

    def descend(self, stream: Stream) -> Stream:
        """The stream after a pass of stochastic steps over the batch."""
        strengths = self.path.strengths
        strength = strengths[0] if len(strengths) == 1 else stream.strength
        outcome = self.data.outcome
        solver = table.BATCHES.select(self.objective.loss, self.request.name)(
            features=stream.descent.features,
            loss=self.objective.loss.at(strength),
            units=outcome.scales(rows_of(stream.reservoir, outcome).targets),
            per_pass=stream.reservoir.mass + stream.prior_mass,
            resources=self.request.resources,
        )
        order = np.random.default_rng([stream.seed, self.n_shown]).permutation(len(self.batch))
        offsets = np.zeros((len(self.batch), outcome.n_tasks))
        if self.planes is not None:
            for _, part in self.planes.parts(self.batch.sample):
                offsets += part
        descent = solver.after(stream.descent, self.batch, order, offsets)
        return replace(stream, descent=descent, strength=strength)

    def predictor(self, stream: Stream) -> Expansion:
        return replace(stream.descent.expansion(), planes=self.planes)

    def model_of(self, stream: Stream) -> Model:
        """The model that the stream stands at, which stores it for the next batch."""
        expansion = self.predictor(stream)
        record = self._record(stream, expansion)
        model = self.model(self._transforms, self.data.outcome, expansion, record)
        model.stream = stream
        earlier = self.request.continued
        if earlier is not None:
            model.always_present = model.always_present & earlier.always_present
            model.ranges = None
            if earlier.ranges is not None:
                model.ranges = earlier.ranges + self.data.summary.ranges
        return model

    def _record(self, stream: Stream, expansion: Expansion) -> FitRecord:
        earlier = self.request.continued
        if earlier is not None and self.planes is not None:
            record = earlier.record  # beside planes, the kernel weights stay
        else:
            record = self.record(stream.descent.features.basis.kernels, expansion.weights[0])
        earlier_steps = 0
        if earlier is not None and earlier.record.rank is not None:
            earlier_steps = earlier.record.steps or 0
        # The objective is over rows that are gone, and the steps count batches.
        return replace(
            record,
            n_rows=self.n_shown,
            mass=0.0,
            rank=len(stream.landmarks),
            chosen=self.objective.chosen(stream.strength),
            support=stream.landmarks,
            dual_coef=expansion.coef.T,
            objective=np.nan,
            gap=np.nan,
            steps=earlier_steps + 1,
            converged=False,
        )


def can_tune(rows: Shard) -> bool:
    """Whether the rows are enough to choose anything by, and not all of one label."""
    return len(rows) >= _LEAST_TO_TUNE and bool(np.ptp(rows.targets.values, axis=0).any())
