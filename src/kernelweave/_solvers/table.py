"""Every solver, by the route that it serves. A loss names those that it can use in `solvers`."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from kernelweave._solvers.base import ExactSolver
from kernelweave._solvers.coupled import CoupledSolver
from kernelweave._solvers.cox import CoxSolver
from kernelweave._solvers.dual import DualSolver
from kernelweave._solvers.losses import BaseLoss
from kernelweave._solvers.low_rank.base import LowRankSolver
from kernelweave._solvers.low_rank.cox import LowRankCoxSolver
from kernelweave._solvers.low_rank.primal import PrimalSolver
from kernelweave._solvers.low_rank.stochastic import StochasticSolver

Solver = TypeVar("Solver")


@dataclass(frozen=True)
class Solvers(Generic[Solver]):
    """The solvers of one route, by name, and what to say of an estimator that can use none."""

    by_name: dict[str, type[Solver]]
    refusal: str

    def select(self, loss: BaseLoss, estimator: str) -> type[Solver]:
        """The first of these that the loss names. This is where a bad pair is refused."""
        for name in loss.solvers:
            if name in self.by_name:
                return self.by_name[name]
        raise ValueError(f"{estimator} {self.refusal}")


EXACT = Solvers[ExactSolver](
    {"dual": DualSolver, "coupled dual": CoupledSolver, "cox": CoxSolver},
    refusal="has no exact solver for its loss. Set rank to a number.",
)
LOW_RANK = Solvers[LowRankSolver](
    {"primal": PrimalSolver, "low-rank cox": LowRankCoxSolver},
    refusal="has no low-rank solver for its loss. Set rank to None.",
)
CLUSTER = Solvers[LowRankSolver](
    {"primal": PrimalSolver},
    refusal=(
        "takes no Dask input here, as no solver of its loss runs on a cluster. If the rows fit in "
        "memory, pass X.compute()."
    ),
)
BATCHES = Solvers[StochasticSolver](
    {"stochastic": StochasticSolver},
    refusal="cannot learn its loss from batches. Use fit.",
)
