"""The jobs of an evaluation. Each fits on training rows alone, and may run in another process."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from kernelweave._arrays import Array
from kernelweave._data.sample import Sample
from kernelweave._estimators.base import Estimator, fitted_model
from kernelweave._evaluation.baselines import Entry, last_step
from kernelweave._evaluation.design import Design
from kernelweave._evaluation.features import StudyFeatures
from kernelweave._evaluation.rows import Rows
from kernelweave._evaluation.scoreboard import Scores
from kernelweave._fit.signature.features import EncodedColumns
from kernelweave._outcomes.kinds import reporter_for
from kernelweave._outcomes.reporters.prediction import Prediction
from kernelweave._outcomes.reporters.reporter import Scorer

PANEL_SIZES = (1, 2, 5, 10, 20, 50)

Result_co = TypeVar("Result_co", covariant=True)


class Job(Protocol[Result_co]):
    """Some fits that belong together."""

    @property
    def n_fits(self) -> int: ...

    def __call__(self) -> Result_co: ...


@dataclass
class Tested:
    """What one fit predicted for the test rows, with the `model` itself where that is kept."""

    prediction: Prediction
    view_weights: dict[str, float] = field(default_factory=dict)
    model: BaseEstimator | None = None
    threshold: float = np.nan  # on the probability of the second class


def train_and_test(entry: Entry, scorer: Scorer, train: Rows, test: Rows) -> Tested:
    """Fit an entry, and predict. A sample that lacks all of its views gets the plain guess."""
    guess = scorer.guess(train.targets.values, len(test))
    trainable = _rows_with_views(train, entry.views)
    testable = _rows_with_views(test, entry.views)
    if len(trainable) < len(train) or len(testable) < len(test):
        train = train.take(trainable, training=trainable)
        test = test.take(testable, training=trainable)
    if not len(test) or not scorer.can_learn(train.targets.values):
        return Tested(guess)

    model = _fitted(clone(entry.estimator), train)
    predicted = scorer.predict(model, test.X)
    values = guess.values
    # The guess's scores are probabilities, which would mean nothing beside scores that are not.
    scores = guess.scores if predicted.are_probabilities else np.zeros_like(guess.scores)
    values[testable] = predicted.values
    scores[testable] = predicted.scores
    prediction = Prediction(values, scores, predicted.are_probabilities)
    return Tested(prediction, getattr(last_step(model), "view_weights_", {}), model)


def _rows_with_views(rows: Rows, views: list[int] | None) -> Array:
    if views is None:
        return np.arange(len(rows))
    return np.flatnonzero(rows.present[views].any(axis=0))


def _fitted(model: BaseEstimator, rows: Rows) -> BaseEstimator:
    groups = rows.targets.groups
    options = {}
    if groups is not None and rows.groups_reach_fit and np.ptp(groups) > 0:
        options = dict.fromkeys(_group_parameters(model), groups)
    with config_context(enable_metadata_routing=False):
        return model.fit(rows.X, rows.targets.y, **options)


def _group_parameters(model: BaseEstimator) -> list[str]:
    """The parameters of `fit` that give the groups to whichever steps can keep them whole."""
    if isinstance(model, Pipeline):
        return [f"{name}__{own}" for name, step in model.steps for own in _group_parameters(step)]
    splitter = getattr(model, "cv", None)
    takes_groups = "Group" in type(splitter).__name__ or has_fit_parameter(model, "groups")
    return ["groups"] if takes_groups else []


@dataclass
class SplitFit:
    """One entry on one split. With a `target`, it also finds the threshold that meets it."""

    design: Design
    scorer: Scorer
    entry: Entry
    split: int
    target: Mapping[str, float] | None = None
    keeps_model: bool = False
    n_fits = 1

    def __call__(self) -> Tested:
        train, test = self.design.part(self.split)
        tested = train_and_test(self.entry, self.scorer, train, test)
        if self.target is not None:
            tested.threshold = self._threshold(tested.model)
        return tested if self.keeps_model else replace(tested, model=None)

    def _threshold(self, model: BaseEstimator) -> float:
        assert self.scorer.detection is not None
        calibrated = reporter_for(fitted_model(model).outcome)
        detection = calibrated.detecting(self.scorer.detection.label).detection
        assert detection is not None
        return detection.threshold_for(self.target)


@dataclass
class SignaturePlan:
    """How a signature is chosen and scored.

    The `selector`'s views and transforms say which features may be chosen, given the `reference`,
    and the `entry` is fitted to those that are. A `size` of None is automatic. `table` describes
    the signature of all rows, which may call for `cautions`.
    """

    selector: Estimator
    entry: Entry
    reference: str | list[str] | None
    size: int | None
    seed: int
    table: pd.DataFrame
    cautions: list[str]


def _on_panel(rows: Rows, sample: Sample, encoded: EncodedColumns, panel: pd.DataFrame) -> Rows:
    """The rows with only what a panel holds, as its `sample` has it after the transforms.

    Of a text that is the chosen words, and of categories or dates the whole column.
    """
    whole = np.sort(panel.loc[panel["is_level"], "column"])
    features = panel[~panel["is_level"]].sort_values("column", kind="stable")
    return rows.on_columns(whole, encoded.values_in(sample, features))


@dataclass
class PanelPredictions:
    """One split's predictions from its own signature, which has a `size`, and from other panels."""

    signature: Prediction
    size: int
    by_size: dict[int, Prediction]


@dataclass
class PanelFits:
    """The signature of one split's training rows, and their panels of the `PANEL_SIZES`."""

    design: Design
    scorer: Scorer
    plan: SignaturePlan
    split: int
    n_fits = len(PANEL_SIZES) + 1

    def __call__(self) -> PanelPredictions:
        train, test = self.design.part(self.split)
        plan = self.plan
        candidates = StudyFeatures.of(train, plan.selector, plan.reference).candidates(plan.seed)
        encoded = candidates.encoded
        train_sample = encoded.read(train.X)
        test_sample = encoded.read(test.X)

        def predict(panel: pd.DataFrame) -> Prediction:
            narrow_train = _on_panel(train, train_sample, encoded, panel)
            narrow_test = _on_panel(test, test_sample, encoded, panel)
            with warnings.catch_warnings(action="ignore"):  # the model of all columns raises them
                return train_and_test(plan.entry, self.scorer, narrow_train, narrow_test).prediction

        signature = candidates.panel(plan.size, plan.seed)
        sizes = [size for size in PANEL_SIZES if size <= len(candidates.table)]
        by_size = {size: predict(candidates.panel(size, plan.seed)) for size in sizes}
        return PanelPredictions(predict(signature), len(signature), by_size)


@dataclass
class PermutedFits:
    """The whole procedure under one permutation of the labels, which gives its mean scores."""

    design: Design
    scorer: Scorer
    entry: Entry
    seed: int
    number: int

    @property
    def n_fits(self) -> int:
        return len(self.design.splits)

    def __call__(self) -> dict[str, float]:
        design = self.design.permuted(self.seed, self.number)
        predictions = []
        with warnings.catch_warnings(action="ignore"):  # the true labels have raised them
            for split in range(len(design.splits)):
                train, test = design.part(split)
                predictions.append(train_and_test(self.entry, self.scorer, train, test).prediction)
        scores = Scores(self.entry.name, design.scoreboard(self.scorer), predictions)
        return scores.means.to_dict()
