"""The learned metric: how much each column counts in the distance between two rows.

A column enters as a blend of its standard scores and its ranks, times a scale. A Gaussian process
on that one distance stands in for the model, and Adam lowers its leave-one-out loss, on a new
sample of rows at each step. The gradient in all columns costs one product with the gradient in the
distances.

The metric sees the labels of at most half of the rows. Every held-out score of the fit is then
taken on the other rows, so that none is flattered, and the metric is learned only once.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError
from scipy.special import expit

from kernelweave._arrays import Array, dense, reciprocal
from kernelweave._data.by_row import group_codes
from kernelweave._data.identity import merge_repeats, row_ranks
from kernelweave._data.sampling import assign_folds, stratified_sample
from kernelweave._fit.shard import Shard
from kernelweave._outcomes.outcome import Targets
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.dense import inverse_root, product
from kernelweave._transforms.scaling import Relevant
from kernelweave._transforms.training_view import Relevance, TrainingView
from kernelweave.weights._costs import Quadratic, ScaledTargets, held_out_cost

_STEPS = 24
_AT_ONCE = 2  # gradients are taken at one point, so that threads can share them
_STEP_LENGTH = 0.4  # in logarithms
_MOMENTUM = 0.6
_MEMORY = 0.9  # of the squared gradients
_PRIOR_WIDTH = 1.5  # of a column's log relevance, and of the log odds of its blend
_MOST_SEEN_ROWS = 4000
_FEWEST_GROUPS = 20
_LEAST_GAIN = 4.0  # in nats, over equal columns, on rows that the metric did not see
# The weights of the three kernels, the widths of the first two, and the noise.
_FIRST_SETTINGS = np.array([0.5, 0.5, 0.2, 0.5, 0.7, 0.2])
_LEAST_NOISE = 1e-3
_SMOOTHING = 1e-3  # keeps the slope of a distance finite at 0


class MetricLearner:
    """Learns the relevance of some views' columns, on the rows of a pool that are not `reserved`.

    `seen` marks the rows whose labels went into the result, with their repeats and groups.
    """

    def __init__(self, rows: Shard, reserved: Array, resources: Resources, seed: int) -> None:
        self._rows = rows
        self._reserved = reserved
        self._resources = resources
        self._seed = seed
        self._learned: dict[int, Relevance] | None = None
        self.seen = np.zeros(len(rows), bool)

    def __call__(self, views: dict[int, TrainingView], is_required: bool) -> dict[int, Relevance]:
        """Each view's relevance; or none, unless it `is_required` or beats equal columns."""
        if self._learned is None:  # the kernels may be built again, more precisely
            self._learned = self._learn(views, is_required)
        return self._learned

    def _learn(self, views: dict[int, TrainingView], is_required: bool) -> dict[int, Relevance]:
        targets = self._rows.targets
        if targets.groups is not None and len(np.unique(targets.groups)) < _FEWEST_GROUPS:
            return {}
        ranks = row_ranks(self._rows.sample, self._seed)
        distinct, weights = merge_repeats(targets.identities(ranks), targets.weights)
        views = _narrowest(views, sizes.metric_columns(len(distinct)))
        if not views:
            return {}

        n_folds = max(len(distinct) // _MOST_SEEN_ROWS, 2)
        # Distinct rows are dealt out, so that k copies fall where a row of weight k would.
        groups = None if targets.groups is None else targets.groups[distinct]
        folds = assign_folds(ranks[distinct], targets.strata[distinct], groups, n_folds)
        units = ranks if targets.groups is None else targets.groups
        seen = np.isin(units, units[distinct[folds == 0]]) & ~self._reserved
        size = sizes.tuning_rows(sizes.METRIC_ROWS, len(distinct), self._resources.memory)

        def observe(mask: Array, most: int) -> _Observed:
            """Distinct rows of the mask, in an order that follows from their content."""
            places = np.flatnonzero(mask[distinct])
            places = places[np.argsort(ranks[distinct[places]], kind="stable")]
            strata = targets.strata[distinct[places]]
            places = places[_sample(np.arange(len(places)), strata, most)]
            rows = distinct[places]
            own = targets.take(rows)
            own.weights = weights[places]
            return _Observed.of(list(views.values()), rows, own)

        self._resources.announce("Learning the metric")
        training = observe(seen, _MOST_SEEN_ROWS)
        metric = _descend(training, size, self._resources, self._seed)
        if not is_required:
            gain = _gain(metric, training, observe(~seen, size), self._resources)
            if not gain > _LEAST_GAIN:
                return {}
        self.seen = seen
        ends = np.cumsum([view.width for view in views.values()])
        parts = np.split(np.array(metric.factors()), ends[:-1], axis=1)
        return {position: Relevance(*part) for position, part in zip(views, parts, strict=True)}


def _narrowest(views: dict[int, TrainingView], most_columns: int) -> dict[int, TrainingView]:
    """As many views as have this many columns in all."""
    ordered = sorted(views, key=lambda position: (views[position].width, views[position].name))
    totals = np.cumsum([views[position].width for position in ordered])
    return {position: views[position] for position in ordered[: (totals <= most_columns).sum()]}


def _sample(order: Array, strata: Array, most: int) -> Array:
    """At most about this many rows, among which a rare class has more than its share."""
    if len(order) <= most:
        return np.arange(len(order))
    rows, _ = stratified_sample(order, strata, most)
    return rows


@dataclass
class _Observed:
    """Rows with their targets. Their columns are centred standard `scores`, and `ranks` alike."""

    scores: Array
    ranks: Array
    targets: Targets

    @classmethod
    def of(cls, views: list[TrainingView], rows: Array, targets: Targets) -> "_Observed":
        def columns(on_scores: float, on_ranks: float) -> Array:
            blocks = []
            for view in views:
                relevance = Relevance(np.full(view.width, on_scores), np.full(view.width, on_ranks))
                block = Relevant.of(view, relevance)(dense(view.filled(view.table[rows])))
                blocks.append(block * (view.weights[rows, None] > 0))
            return np.hstack(blocks, dtype=np.float32)

        return cls(columns(1, 0), columns(0, 1), targets)

    def take(self, rows: Array) -> "_Observed":
        return _Observed(self.scores[rows], self.ranks[rows], self.targets.take(rows))


@dataclass
class _Metric:
    """A point of the search: each column's log relevance, then the log odds of ranks in each
    column's blend, and then the logarithms of the process's settings.

    `unit` scales the columns so that, at equal relevance, their variances sum to 1.
    """

    point: Array
    unit: float

    @classmethod
    def even(cls, rows: _Observed) -> "_Metric":
        width = rows.scores.shape[1]
        point = np.append(np.zeros(2 * width), np.log(_FIRST_SETTINGS))
        return cls(point, float(reciprocal(np.sqrt(rows.scores.var(axis=0).sum(keepdims=True)))[0]))

    @property
    def by_column(self) -> Array:
        """The log relevances and the log odds, as a view of shape (2, n_columns)."""
        return self.point[: -len(_FIRST_SETTINGS)].reshape(2, -1)

    @property
    def settings(self) -> list[float]:
        return np.exp(self.point[-len(_FIRST_SETTINGS) :]).tolist()

    def factors(self) -> tuple[Array, Array]:
        """What multiplies each column's standard scores, and its ranks."""
        log_relevance, log_odds = self.by_column
        scales = self.unit * np.exp(log_relevance / 2)
        return scales * expit(-log_odds), scales * expit(log_odds)

    def embed(self, rows: _Observed) -> Array:
        on_scores, on_ranks = self.factors()
        return (rows.scores * on_scores + rows.ranks * on_ranks).astype(np.float32)


class _Process:
    """The process under one metric, on a few rows. With d the distance, its covariance is

    a exp(−γ d²) + b exp(−δ d) + c x·z + 1 + noise

    `loss` is None if that is too near to singular.
    """

    def __init__(self, metric: _Metric, rows: _Observed, resources: Resources) -> None:
        self._metric = metric
        self._rows = rows
        self._resources = resources
        gaussian, exponential, linear, gamma, delta, noise = metric.settings
        self._points = metric.embed(rows)
        dots = product(self._points, self._points.T, resources)
        norms = dots.diagonal()
        self._squares = np.maximum(norms[:, None] + norms - 2 * dots, 0)
        self._distances = np.sqrt(self._squares + _SMOOTHING)
        self._gaussian = gaussian * np.exp(-gamma * self._squares)
        self._exponential = exponential * np.exp(-delta * self._distances)
        self._linear = linear * dots
        covariance = self._gaussian + self._exponential + self._linear + 1
        covariance[np.diag_indices(len(dots))] += noise + _LEAST_NOISE

        targets = rows.targets
        scaled = ScaledTargets.of(
            targets.outcome.standardised(targets),
            targets.weights,
            targets.outcome.class_codes(targets.values),
            np.dtype(np.float32),
        )
        cost = held_out_cost(scaled, group_codes(targets.groups), resources)
        self.loss: Quadratic | None
        try:
            self.loss = cost(inverse_root(covariance, resources))
        except LinAlgError:
            self.loss = None

    def gradient(self) -> Array:
        """The slopes of the loss at the metric's point."""
        assert self.loss is not None
        _, _, linear, gamma, delta, noise = self._metric.settings
        points = self._points
        in_covariance = self.loss.gradient()
        in_gaussian = in_covariance * self._gaussian
        in_exponential = in_covariance * self._exponential
        in_settings = [
            in_gaussian.sum(),
            in_exponential.sum(),
            np.vdot(in_covariance, self._linear),
            -gamma * np.vdot(in_gaussian, self._squares),
            -delta * np.vdot(in_exponential, self._distances),
            noise * in_covariance.trace(),
        ]

        in_squares = -gamma * in_gaussian - delta / 2 * in_exponential / self._distances
        np.fill_diagonal(in_squares, 0)
        in_dots = linear * in_covariance - 2 * in_squares
        in_points = 2 * product(in_dots, points, self._resources)
        in_points += 4 * in_squares.sum(axis=1)[:, None] * points

        on_scores, on_ranks = self._metric.factors()
        _, log_odds = self._metric.by_column
        in_log_scores = on_scores * np.vecdot(in_points.T, self._rows.scores.T)
        in_log_ranks = on_ranks * np.vecdot(in_points.T, self._rows.ranks.T)
        in_log_relevance = (in_log_scores + in_log_ranks) / 2
        in_log_odds = in_log_ranks * expit(-log_odds) - in_log_scores * expit(log_odds)
        return np.concatenate([in_log_relevance, in_log_odds, in_settings])


def _descend(rows: _Observed, size: int, resources: Resources, seed: int) -> _Metric:
    """The metric after Adam's steps, each on `size` of the rows."""
    random = np.random.default_rng(seed)
    n_rows, width = rows.scores.shape
    # The prior is narrower where the rows are few for the columns, and a sample bears a part of it.
    precision = max(4 * width / n_rows, 1) / _PRIOR_WIDTH**2 * np.sqrt(min(size / n_rows, 1))
    metric = _Metric.even(rows)
    mean = np.zeros(len(metric.point))
    square = np.zeros(len(metric.point))

    def slopes_on(order: Array) -> Array | None:
        process = _Process(metric, rows.take(_sample(order, rows.targets.strata, size)), resources)
        return None if process.loss is None else process.gradient()

    def gradients() -> Iterator[Array | None]:
        for _ in range(_STEPS // _AT_ONCE):
            orders = [random.permutation(n_rows) for _ in range(_AT_ONCE)]
            yield from resources.map(slopes_on, orders, threads=_has_room(size, resources))

    for step, gradient in enumerate(gradients(), 1):
        if gradient is None:
            metric.point[-1] += 1  # more noise
            continue
        log_relevance, log_odds = metric.by_column
        gradient[: 2 * width] += precision * np.append(
            log_relevance - log_relevance.mean(), log_odds
        )

        mean += (1 - _MOMENTUM) * (gradient - mean)
        square += (1 - _MEMORY) * (gradient**2 - square)
        variances = square / (1 - _MEMORY**step)
        # Without a share in the typical variance, a column with no say would wander at full speed.
        variances[:width] += np.median(variances[:width])
        length = _STEP_LENGTH * min(2 * (1 - step / (_STEPS + 1)), 1)
        metric.point -= length * mean / (1 - _MOMENTUM**step) / (np.sqrt(variances) + 1e-3)
    return metric


def _gain(metric: _Metric, seen: _Observed, unseen: _Observed, resources: Resources) -> float:
    """The nats that the metric saves on unseen rows, over equal columns as far apart."""
    even = _Metric.even(seen)
    spreads = [one.embed(seen).var(axis=0).sum() for one in (metric, even)]
    even.unit *= float(np.sqrt(spreads[0] / spreads[1])) if spreads[1] else 1.0
    even.point[-len(_FIRST_SETTINGS) :] = np.log(metric.settings)

    def cost(one: _Metric) -> float:
        loss = _Process(one, unseen, resources).loss
        return np.inf if loss is None else float(loss.value)

    threads = _has_room(len(unseen.scores), resources)
    before, after = resources.map(cost, [even, metric], threads=threads)
    return before - after


def _has_room(n_rows: int, resources: Resources) -> bool:
    """Whether several processes on this many rows fit at once."""
    return resources.memory.allows(_AT_ONCE * sizes.TUNING_BYTES * n_rows**2)
