"""The stages of every fit: read, transform, build kernels, weigh, tune, solve and calibrate.

Their order is written here and nowhere else. A `Method` says what the middle stages do for its
kind of model, and its `Route` says on which rows they work.
"""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from kernelweave._fit.reach import reach_of
from kernelweave._fit.request import Request
from kernelweave._fit.routes.base import Pool, Route
from kernelweave._fit.shrinkage import shrunk
from kernelweave._fit.training_data import TrainingData, read
from kernelweave._model.model import Model
from kernelweave._outcomes.outcome import HeldOut
from kernelweave.weights._base import LearnedWeights

SomeRoute = TypeVar("SomeRoute", bound=Route)
Tuned = TypeVar("Tuned")


class Learner(Protocol[Tuned]):
    """The kernels of one fit, with the stages that work on them."""

    def weigh(self) -> LearnedWeights:
        """Learn the weights of the kernels."""

    def tune(self, weights: LearnedWeights) -> Tuned:
        """Choose the remaining settings, such as c."""

    def solve(self, tuned: Tuned) -> tuple[Model, HeldOut | None]:
        """The model on every row, and held-out scores if the request needs them."""


class Method(Protocol[SomeRoute, Tuned]):
    """A kind of model, with the estimator's parameters that belong to it."""

    def check(self, request: Request) -> None:
        """Refuse a request that it cannot meet, before any row is read."""

    def route(self, request: Request, data: TrainingData) -> SomeRoute:
        """The route that suits the request and this much data."""

    def build_kernels(self, route: SomeRoute, pool: Pool) -> Learner[Tuned]:
        """Choose each view's kernels, and learn their statistics from the pool."""


def fit_model(
    method: Method[SomeRoute, Tuned], request: Request, X: Any, by_row: dict[str, Any]
) -> Model:
    """The model of some training data. `by_row` holds y, sample_weight and groups."""
    method.check(request)
    with request.resources, ExitStack() as stack:
        data = read(request, X, by_row, stack)
        route = method.route(request, data)
        model, held_out = learn(method, route)
        return calibrate(model, held_out, request, data)


def learn(method: Method[SomeRoute, Tuned], route: SomeRoute) -> tuple[Model, HeldOut | None]:
    """The stages between reading and calibrating, which a method may run again on a fold."""
    pool = route.transform()
    learner = method.build_kernels(route, pool)
    weights = learner.weigh()
    tuned = learner.tune(weights)
    return learner.solve(tuned)


def calibrate(
    model: Model, held_out: HeldOut | None, request: Request, data: TrainingData
) -> Model:
    """Let the outcome learn what the scores mean: probabilities, intervals or a baseline hazard."""
    if held_out is not None:
        model, held_out = shrunk(model, held_out)
    outcome = model.outcome
    if outcome.needs_training_scores:
        rows = data.rows
        scores = model.predictor.scores(model.transforms(rows.sample), request.resources)
        outcome = outcome.with_training_scores(rows.targets, scores)
    model = replace(model, outcome=outcome.calibrated(held_out, request.calibrate))
    scale = model.outcome.error_scale
    if scale is None:
        return model
    return replace(model, reach=reach_of(model, scale, request, data))
