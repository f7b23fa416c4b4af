"""Which route a kernel machine takes. It is decided here once, and nothing asks afterwards."""

from kernelweave._fit.objective import Objective
from kernelweave._fit.request import Request
from kernelweave._fit.routes.adaptive import Adaptive
from kernelweave._fit.routes.exact import Exact
from kernelweave._fit.routes.low_rank import LowRank, OnCluster
from kernelweave._fit.training_data import TrainingData
from kernelweave._solvers.losses import BaseLoss, Loss


def check_request(request: Request, loss: BaseLoss) -> None:
    """Refuse Dask input that no route can take, before any of it is read."""
    if not request.on_cluster:
        return
    OnCluster.solvers.select(loss, request.name)
    if request.rank is None or request.precomputed:
        raise ValueError(
            "Dask input gets a low-rank fit on features, so rank=None and precomputed kernels do "
            "not apply. Set rank to a number or 'auto'; or pass X.compute(), if it fits in memory."
        )


def choose_route(
    request: Request, data: TrainingData, objective: Objective, most_exact_rows: float
) -> Exact | LowRank:
    """The route of `fit`. With rank="auto" it is exact up to `most_exact_rows`."""
    if request.on_cluster:
        return OnCluster(request, data, objective)
    if request.rank == "auto":
        is_exact = request.precomputed or data.shards.n_rows <= most_exact_rows
    else:
        is_exact = request.rank is None
    if is_exact:
        return Exact(request, data, objective)
    can_be_checked = isinstance(objective.loss, Loss) and bool(data.outcome.offers)
    if request.rank == "auto" and can_be_checked:
        return Adaptive(request, data, objective)
    return LowRank(request, data, objective)
