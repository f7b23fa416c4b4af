from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.multiclass import type_of_target

from kernelweave._arrays import Array
from kernelweave._estimators.inputs import Training, read_labels, read_targets
from kernelweave._estimators.kernel_estimator import KernelEstimator
from kernelweave._fit.goals import Classification, Goal, Regression
from kernelweave._fit.low_rank.features import Features
from kernelweave._fit.low_rank.fit import draw_pool
from kernelweave._fit.low_rank.landmarks import choose_landmarks
from kernelweave._fit.low_rank.shards import LocalShards, Shard
from kernelweave._fit.search import Search
from kernelweave._fit.trial import Trial
from kernelweave._gram.gram import Gram
from kernelweave._model.basis import Basis
from kernelweave._outcomes.schemes import Scheme
from kernelweave._solvers.losses import MED, SquaredError
from kernelweave._solvers.margin_machine import MarginMachine
from kernelweave.weights._resolve import resolve_weighting

# The model behind weightings that need one, such as LpNorm and Grid.
_STRENGTH, _TOL = 4.0, 1e-3


@dataclass(eq=False, repr=False, kw_only=True)
class KernelFusion(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    """The combined kernel between new rows and the training rows, always (n_rows, n_train).

    Put it before `KernelPCA`, `SVC` or any other estimator with ``kernel="precomputed"``.

    Parameters
    ----------
    views : dict of view name to columns (a slice, positions or names), or None for one view
    kernels : "auto", a name, kernel object or function, a list, a dict by view, or "precomputed"
    weights : as for the classifiers if `fit` is given y; without y, "auto" is uniform

    The parameters and fitted attributes that all estimators share are in docs/api.md.
    """

    weights: Any = "auto"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the kernels' statistics and, from classes or numeric targets y, their weights."""
        with self._resources(verbose=True) as resources:
            everyone = self._read_training(X, y, sample_weight, groups, resources)
            training, goal = _goal(everyone)
            weighting = resolve_weighting(self.weights, training.layout.names, goal.offers)
            if weighting.uses_model and not goal.offers and weighting._needs is None:
                raise ValueError(f"{type(weighting).__name__} needs y. Use weights='uniform'.")
            seed, rank = self._seed(), None if isinstance(self.rank, str) else self.rank
            pool = Shard(training.sample, goal, training.rows)
            if rank is not None:
                pool = draw_pool(LocalShards(pool, len(pool), resources), rank, seed)[1]
            gram = self._build_gram(training.layout, pool, 0.0, seed, resources)
            loss = MED if isinstance(goal, Classification) else SquaredError
            machine = partial(MarginMachine, loss=loss, tol=_TOL, max_iter=None)
            search = Search(Trial(gram, pool.goal, machine, seed), weighting, [_STRENGTH], False)
            trial, weights, _ = search.weights_alone()
            trial.gram.release()
            if rank is None:
                self._keep_rows(trial.gram, weights[0], everyone)
            else:
                self._keep_landmarks(trial, weights[0], rank, everyone)
        self._n_features_out = len(everyone.rows)
        self._keep_weights(trial.gram.kernels, weights, training.layout)
        self._keep_layout(training)
        return self

    def _keep_rows(self, gram: Gram, mix: Array, everyone: Training) -> None:
        if len(gram) < len(everyone.rows):  # rows of weight 0 keep their columns
            gram = Gram(gram.kernels, everyone.sample, gram.reference, gram.dtype, gram.resources)
        gram.rows(mix != 0)
        self._basis, kept = Basis.of(gram, everyone.rows, mix != 0, cancels=False)
        self._mix = mix[kept]
        self._onto: Array | None = None
        self.rank_: int | None = None

    def _keep_landmarks(self, trial: Trial, mix: Array, rank: int, everyone: Training) -> None:
        chosen = choose_landmarks(trial.gram, mix, trial.goal.weights, rank, trial.seed)
        features = Features.of(trial.gram.take(chosen), mix[None], intercept=False)
        self._onto = features.onto(everyone.sample, trial.gram.resources)
        self._basis, self._mix, self.rank_ = features.basis, features.mixes[0], len(chosen)

    def transform(self, X: Any) -> Array:
        """Σ weights_[k] K_k between the rows of X and the training rows."""
        sample = self._read(X)
        with self._resources() as resources:
            values = self._basis.combined(sample, self._mix, resources)
            if self._onto is None:
                return values
            shape = (len(sample), self._n_features_out)
            out = resources.memory.empty(shape, np.float64, "The combined kernel")
        return np.matmul(values, self._onto, out=out)


def _goal(training: Training) -> tuple[Training, Goal]:
    n_rows, y = len(training.sample), training.y
    if y is None:
        training = training.without_weightless()
        return training, Goal(np.zeros(len(training.weights)), training.weights, None)
    values = np.asarray(y)
    numeric = values.dtype.kind in "fiu"
    # Whole numbers that seldom repeat, such as ages, are a quantity too.
    many = numeric and len(np.unique(values)) > max(n_rows / 2, 20)
    if numeric and (many or type_of_target(values) not in ("binary", "multiclass")):
        training = replace(training, y=read_targets(y, n_rows).reshape(n_rows, -1))
        training = training.without_weightless()
        return training, Regression(training.y, training.weights, training.groups)
    training = replace(training, y=read_labels(y, n_rows)).without_weightless()
    classes, codes = np.unique(training.y, return_inverse=True)
    return training, Classification(
        codes, training.weights, training.groups, Scheme(len(classes), False)
    )
