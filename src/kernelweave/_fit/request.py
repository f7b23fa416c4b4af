"""What an estimator asks the driver for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from kernelweave._model.model import Model
from kernelweave._outcomes.outcome import Outcome
from kernelweave._runtime.resources import Resources
from kernelweave._runtime.sizes import Rank


@dataclass(frozen=True, kw_only=True)
class Request:
    """The settings of one fit that every method shares. `name` is the estimator's, for messages.

    `views`, `kernels`, `transforms` and `scale` are as the user gave them, for the data to check.
    `finds_views` says that the views are left to the columns' types, and `on_cluster` that X is
    Dask's. `earlier` is the estimator's model so far, if it has one: a fit may start from it, and
    a fit `in_batches` adds to it.
    """

    name: str
    outcome: Outcome
    views: Mapping[str, Any] | None
    finds_views: bool
    precomputed: bool
    kernels: Any
    transforms: Any
    scale: Any
    rank: Rank
    calibrate: bool
    seed: int
    resources: Resources
    on_cluster: bool
    in_batches: bool
    earlier: Model | None

    @property
    def holds_out(self) -> bool:
        """Whether the fit must give held-out scores."""
        return self.calibrate or self.outcome.needs_held_out

    @property
    def continued(self) -> Model | None:
        """The model that this batch adds to, if there is one."""
        return self.earlier if self.in_batches else None


def refuse_lazy(reader: str) -> NoReturn:
    """Refuse Dask input on behalf of something that needs all its rows in this process."""
    raise ValueError(
        f"{reader} takes no Dask input here, as it would load every row. If the rows fit in "
        "memory, pass X.compute(). The fit of MKMED, MVMED, SVM-2K and the MKL estimators "
        "for classes, numbers and novelty runs on a cluster."
    )
