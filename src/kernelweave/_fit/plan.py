"""What an estimator asks the driver for, and what a method hands back to it."""

from dataclasses import dataclass
from typing import Any, Protocol

from kernelweave._data.layout import Layout
from kernelweave._fit.shard import Shard
from kernelweave._model.model import FitRecord, Model, Predictor
from kernelweave._outcomes.outcome import HeldOut, Outcome
from kernelweave._runtime.resources import Resources
from kernelweave._runtime.shards import Shards
from kernelweave._transforms.stage import Transforms


class Method(Protocol):
    """A way to learn scores. `family` is its row in the table of routes."""

    @property
    def family(self) -> str: ...

    def solve(self, job: "Job") -> "Solution": ...


@dataclass
class Plan:
    """An estimator's parameters, checked. `name` is for messages."""

    name: str
    method: Method
    outcome: Outcome
    views: Any
    precomputed: bool
    transforms: Any
    scale: Any
    rank: Any
    calibrate: bool
    seed: int

    @property
    def holds_out(self) -> bool:
        """Whether the method must give held-out scores."""
        return self.calibrate or self.outcome.needs_held_out


@dataclass
class Job:
    """One fit, once its data has been read.

    The `shards` hold the rows of nonzero weight, which weigh `mass` in all; `n_given` counts the
    others too. `earlier` is the estimator's model so far, if it has one that this fit may use.
    """

    plan: Plan
    route: str
    layout: Layout
    outcome: Outcome
    shards: Shards[Shard]
    n_strata: int
    n_given: int
    mass: float
    transforms: Transforms
    earlier: Model | None
    resources: Resources
    given: Shard | None  # every row, unless they lie on a cluster

    @property
    def rows(self) -> Shard:
        """The one shard of a fit in this process."""
        return self.shards.total(lambda shard, resources: shard)


@dataclass
class Solution:
    """`held_out` is None unless the plan asks for it. `stream` is for the next batch."""

    outcome: Outcome
    transforms: Transforms
    predictor: Predictor
    record: FitRecord
    held_out: HeldOut | None = None
    stream: Any = None
