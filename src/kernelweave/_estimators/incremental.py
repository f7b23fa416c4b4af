"""`partial_fit`, for the estimators with one loss on one combined kernel."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if

from kernelweave._arrays import Array
from kernelweave._checks import check_choice, listing
from kernelweave._data.join import match_rows
from kernelweave._data.sample import Sample
from kernelweave._estimators.classifier import KernelClassifier
from kernelweave._estimators.inputs import Training, class_factors, read_labels, read_weights
from kernelweave._estimators.kernel_machine import KernelMachine
from kernelweave._fit.goals import Classification, Goal
from kernelweave._fit.low_rank.shards import Shard
from kernelweave._fit.low_rank.stream import Learner, Stream
from kernelweave._fit.search import Outcome
from kernelweave._fit.trial import Trial
from kernelweave._gram.gram import Gram
from kernelweave._kernels.specification import is_precomputed
from kernelweave._outcomes.schemes import Scheme
from kernelweave._runtime.dask import refuse_lazy
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.losses import Loss
from kernelweave._solvers.machine import Machine, Task
from kernelweave._solvers.margin_machine import MarginMachine


def takes_batches(estimator: Any) -> bool:
    if is_precomputed(estimator.kernels):
        raise AttributeError("partial_fit cannot use precomputed kernels: their width is fixed.")
    return True


@dataclass(eq=False, repr=False, kw_only=True)
class IncrementalMachine(KernelMachine):
    def _loss(self, strength: float) -> Loss:
        raise NotImplementedError

    def _machine(self, gram: Gram, tasks: list[Task]) -> Machine:
        return MarginMachine(gram, tasks, self._loss, self.tol, self.max_iter)

    def _search(self, training: Training, goal: Goal, *args: Any, **kwargs: Any) -> Outcome:
        outcome = super()._search(training, goal, *args, **kwargs)
        self._stream: Stream | None = None
        here = int(training.rows[-1]) + 1, float(goal.weights.sum())
        self._n_rows, self._mass = training.extent or here
        return outcome

    def _goes_on(self) -> bool:
        """Whether the next batch adds to a model, which must be one on landmarks."""
        if not self.__sklearn_is_fitted__():
            return False
        expansion = self._expansion
        return (
            self.rank_ is not None and expansion.basis is not None and len(expansion.weights) == 1
        )

    def _read_batch(self, X: Any, y: Any, sample_weight: Any, resources: Resources) -> Training:
        self._require_y(y)
        refuse_lazy(X, "partial_fit")
        if self.rank is None or getattr(self, "per_class_weights", False):
            raise ValueError(
                "partial_fit learns one low-rank model for all tasks, so it needs a number or "
                "'auto' as rank, and per_class_weights=False."
            )
        if not self.__sklearn_is_fitted__():
            return self._read_training(X, y, sample_weight, None, resources)
        X, by_row = match_rows(X, y=y, sample_weight=sample_weight)
        sample = self._layout.read(X, type(self).__name__)
        # A view that a whole batch lacks must still line up with those of other batches.
        widths = [len(self._layout.feature_names(view)) for view in range(len(sample.tables))]
        tables = [
            np.full((len(sample), width), np.nan, np.float32) if table is None else table
            for table, width in zip(sample.tables, widths, strict=True)
        ]
        weights, rows = read_weights(by_row["sample_weight"], len(sample)), np.arange(len(sample))
        sample = Sample(tables, sample.present)
        return Training(self._layout, sample, by_row["y"], weights, None, rows)

    def _learn_batch(
        self,
        training: Training,
        goal: Goal,
        strengths: list[float],
        resources: Resources,
        calibrate: bool = False,
    ) -> Stream:
        """Update the model, and every fitted attribute that all kernel machines have."""
        weighting, goes_on = self._checked_weighting(training.layout, goal)[0], self._goes_on()
        stream, first = (self._stream, self._n_rows) if goes_on else (None, 0)
        batch = Shard(training.sample, goal, first + training.rows)
        if goes_on and stream is None:
            stream = Stream.resuming(self._expansion, self.support_, batch, self._mass, resources)
            strength = getattr(self, "c_", None) or self.C_
            stream = replace(stream, strength=strength, sharpness=getattr(self, "_sharpness", None))
        elif self.__sklearn_is_fitted__() and not goes_on:
            warnings.warn(
                "partial_fit starts afresh, and forgets what fit learned: it can only go on from "
                "a low-rank model with shared kernel weights. Set rank to a number before fit.",
                stacklevel=4,
            )
        seed = self._seed() if stream is None else stream.seed

        def trial(pool: Shard) -> Trial:
            precision = self._precision(weighting, strengths, pool.goal)
            gram = self._build_gram(training.layout, pool, precision, seed, resources)
            return Trial(gram, pool.goal, self._machine, seed)

        rank = self._rank(training.layout, resources)
        learner = Learner(trial, self._loss, weighting, strengths, rank, calibrate, seed, resources)
        stream = learner.learn(stream, batch)

        self._stream, self._n_rows = stream, stream.n_rows
        self._expansion = expansion = stream.descent.expansion()
        self._keep_weights(
            stream.descent.features.basis.kernels, expansion.weights, training.layout
        )
        self.support_, self.rank_ = stream.landmarks, len(stream.landmarks)
        self.dual_coef_, self.intercept_ = expansion.coef.T, expansion.intercept.copy()
        # The objective is over rows that are gone.
        self.objective_, self.duality_gap_, self.converged_ = np.nan, np.nan, False
        self.n_iter_ = (self.n_iter_ if goes_on else 0) + 1
        always = self._always_present if goes_on else True
        self._keep_layout(training)
        self._always_present: Array = self._always_present & always
        return stream


@dataclass(eq=False, repr=False, kw_only=True)
class IncrementalClassifier(KernelClassifier, IncrementalMachine):
    @available_if(takes_batches)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows, which should come in random order.

        The model has `rank` landmarks. It goes on from a low-rank `fit`, and after `load`.

        Parameters
        ----------
        X, y, sample_weight : as in `fit`
        classes : every class that any batch has; needed with the first batch
        """
        check_choice("multiclass", self.multiclass, ("auto", "ovr", "ovo"))
        strengths = self._strengths()
        with self._resources(verbose=True) as resources:
            training = self._read_batch(X, y, sample_weight, resources)
            classes, labels = (
                self._all_classes(classes),
                read_labels(training.y, len(training.rows)),
            )
            codes = pd.Index(classes).get_indexer(labels)
            if (codes < 0).any():
                raise ValueError(
                    f"y has the labels {listing(pd.unique(labels[codes < 0]))}, which are not "
                    f"among the classes {listing(classes, 20)}."
                )
            weights = training.weights * self._class_factors(classes)[codes]
            training = replace(training, y=codes, weights=weights).without_weightless()
            own = Scheme(len(classes), self.multiclass == "ovo")
            scheme = self._scheme if self._goes_on() else own
            goal = Classification(training.y, training.weights, None, scheme)
            stream = self._learn_batch(training, goal, strengths, resources, self.calibrate)
        self._keep_classes(classes, scheme, stream.sharpness)
        self._keep_strength(stream.strength)
        return self

    def _all_classes(self, given: Any) -> Array:
        known = getattr(self, "classes_", None)
        if given is None:
            if known is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            return known
        classes = np.unique(read_labels(given, len(given)))
        if known is not None and classes.tolist() != known.tolist():
            raise ValueError(
                f"classes is {listing(classes, 20)}, but the model has {listing(known, 20)}. "
                "Clone the estimator to start afresh."
            )
        if len(classes) < 2:
            raise ValueError("classes has only one class, and a classifier needs at least two.")
        return classes

    def _class_factors(self, classes: Array) -> Array:
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs the counts of all rows, which partial_fit never "
                "has. Pass a dict, for example from sklearn.utils.compute_class_weight."
            )
        ones = np.ones(len(classes))
        return (
            ones if self.class_weight is None else class_factors(self.class_weight, classes, ones)
        )
