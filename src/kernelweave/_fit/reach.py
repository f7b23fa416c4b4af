"""The last step of a regression's calibration: how far its held-out errors reach."""

import numpy as np

from kernelweave._arrays import Array
from kernelweave._fit.later_rows import later_errors, moved_on
from kernelweave._fit.request import Request
from kernelweave._fit.shard import Shard
from kernelweave._fit.training_data import TrainingData
from kernelweave._model.model import Model
from kernelweave._model.reach import Reach
from kernelweave._outcomes.error_scale import ErrorScale
from kernelweave._runtime.resources import Resources


def reach_of(model: Model, scale: ErrorScale, request: Request, data: TrainingData) -> Reach:
    """A batch is too few rows to try forecasts on, so it keeps what the first fit found."""
    earlier = request.continued
    if earlier is None:
        return Reach(_kept_groups(model, data), later_errors(model, scale, request, data))
    known = earlier.reach.later if earlier.reach else []
    return Reach(None, [moved_on(later, data) for later in known])


def _kept_groups(model: Model, data: TrainingData) -> Array | None:
    """The group of each row that the model compares new rows with. A process keeps them all."""
    if model.process is not None:
        return data.rows.targets.groups
    support = model.record.support
    groups = dict(data.shards.total(_groups_by_row, support))
    return np.array([groups[row] for row in support.tolist()]) if groups else None


def _groups_by_row(shard: Shard, resources: Resources, rows: Array) -> list[tuple[int, int]]:
    if shard.targets.groups is None:
        return []
    is_wanted = np.isin(shard.rows, rows)
    pairs = shard.rows[is_wanted].tolist(), shard.targets.groups[is_wanted].tolist()
    return list(zip(*pairs, strict=True))
