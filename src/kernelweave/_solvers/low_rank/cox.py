"""Cox's model on low-rank features."""

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._solvers.base import Solution
from kernelweave._solvers.cox import Cox, PartialLikelihood
from kernelweave._solvers.low_rank.base import LowRankSolver, TrainingRows
from kernelweave._solvers.pairs import step_limit

_ROWS_AT_ONCE = 4000


class LowRankCoxSolver(LowRankSolver):
    """Solves Cox's model with every row's features in memory, as its loss ties them together."""

    loss: Cox

    def fit(self, left_out: Array | None = None) -> Solution:
        rows = self.shards.total(lambda shard, resources: shard)
        if left_out is not None:
            rows = rows.take(np.flatnonzero(~np.isin(rows.units, left_out)))
        table = self._features_of(rows)
        means = np.einsum("i,ij", rows.weights / rows.weights.sum(), table)
        table -= means.astype(table.dtype)  # the loss ignores a constant, and float32 keeps digits

        def feature_weights(coef: Array) -> Array:
            return coef.astype(table.dtype) @ table

        def times_kernel(coef: Array) -> Array:
            return table @ feature_weights(coef)

        (task,) = rows.tasks()
        with self.resources.threaded_blas(len(rows)):
            coef, convergence = self.loss.minimise(
                PartialLikelihood(task.target, task.weights),
                times_kernel,
                start=np.zeros(len(rows)),
                tol=self.tol * np.sqrt(len(rows)),
                limit=step_limit(self.max_iter, len(rows)),
            )
        weights = feature_weights(coef)[:, None]
        intercept = -means @ weights if self.features.centred else np.zeros(1)
        (whitener,) = self.features.whiteners
        return Solution(self.features.mixes, whitener @ weights, intercept, convergence)

    def _features_of(self, rows: TrainingRows) -> Array:
        (whitener,) = self.features.whiteners
        shape = (len(rows), whitener.shape[1])
        table = self.resources.memory.empty(shape, self.features.dtype, "The low-rank features")
        for part in spans(len(rows), _ROWS_AT_ONCE):
            (values,) = self.features.transform(rows.sample.take(part), self.resources)
            table[part] = values
        return table
