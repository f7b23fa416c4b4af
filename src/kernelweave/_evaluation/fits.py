"""The jobs of an evaluation. Each fits on training rows alone, and may run in another process."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from kernelweave._estimators.base import fitted_model, layout_for
from kernelweave._evaluation.baselines import Entry
from kernelweave._evaluation.design import Design
from kernelweave._evaluation.rows import Rows
from kernelweave._fit.panel import Candidates
from kernelweave._outcomes.outcome import Prediction

PANEL_SIZES = 1, 2, 5, 10, 20, 50


@dataclass
class Tested:
    """`threshold` is on the positive class's probability. Few `model`s are kept."""

    prediction: Prediction
    view_weights: dict[str, float] = field(default_factory=dict)
    threshold: float = np.nan
    model: Any = None


def train_and_test(entry: Entry, train: Rows, test: Rows) -> Tested:
    """A sample that lacks all of the entry's views gets the plain guess."""
    outcome: Any = train.targets.outcome
    guess, tested = outcome.guess(train.targets.values, len(test)), np.arange(len(test))
    if entry.views is not None:
        has = [rows.present[entry.views].any(axis=0) for rows in (train, test)]
        if not all(map(np.all, has)):
            trained, tested = map(np.flatnonzero, has)
            train, test = train.take(trained, trained), test.take(tested, trained)
    if not (len(tested) and outcome.can_learn(train.targets.values)):
        return Tested(guess)
    model = _fitted(clone(entry.estimator), train)
    prediction = outcome.predicted_by(model, test.X)
    guess.scores *= prediction.are_probabilities
    guess.values[tested], guess.scores[tested] = prediction.values, prediction.scores
    last = model[-1] if isinstance(model, Pipeline) else model
    guess = replace(guess, are_probabilities=prediction.are_probabilities)
    return Tested(guess, getattr(last, "view_weights_", {}), model=model)


def _fitted(model: Any, rows: Rows) -> Any:
    """Whichever steps can keep groups whole are given them."""
    groups, options = rows.targets.groups, {}
    steps = (
        {f"{name}__": step for name, step in model.steps}
        if isinstance(model, Pipeline)
        else {"": model}
    )
    for prefix, step in steps.items() if groups is not None and np.ptp(groups) else ():
        splits_groups = "Group" in type(getattr(step, "cv", None)).__name__
        if splits_groups or has_fit_parameter(step, "groups"):
            options[f"{prefix}groups"] = groups
    with config_context(enable_metadata_routing=False):
        return model.fit(rows.X, rows.targets.y, **options)


@dataclass
class SplitFit:
    """`recall` is a class's code and the share of it that a threshold must find."""

    design: Design
    entry: Entry
    split: int
    recall: tuple[int, float] | None = None
    keeps_model: bool = False
    n_fits = 1

    def __call__(self) -> Tested:
        tested = train_and_test(self.entry, *self.design.part(self.split))
        if self.recall is not None:
            outcome: Any = fitted_model(tested.model).outcome
            tested.threshold = outcome.threshold(*self.recall)
        return tested if self.keeps_model else replace(tested, model=None)


@dataclass
class PanelFits:
    """`entry` on the signature of the training rows, under None, and on panels of other sizes."""

    design: Design
    entry: Entry
    split: int
    selector: Any  # an estimator whose views say which columns may be chosen
    size: int | None
    seed: int
    n_fits = len(PANEL_SIZES) + 1

    def __call__(self) -> dict[int | None, Prediction]:
        train, test = self.design.part(self.split)
        candidates = Candidates.of(*layout_for(self.selector, train.X), train.targets, self.seed)
        sizes: dict[int | None, int | None] = {None: self.size}
        sizes |= {size: size for size in PANEL_SIZES if size <= len(candidates.table)}
        found = {}
        for key, size in sizes.items():
            columns = np.sort(candidates.panel(size, self.seed)["column"])
            parts = (rows.on_columns(columns) for rows in (train, test))
            found[key] = train_and_test(self.entry, *parts).prediction
        return found


@dataclass
class PermutedFits:
    """The mean scores of the whole procedure, under one permutation of the labels."""

    design: Design
    entry: Entry
    seed: int
    number: int

    @property
    def n_fits(self) -> int:
        return len(self.design.splits)

    def __call__(self) -> dict[str, float]:
        design = self.design.permuted(self.seed, self.number)
        board, parts = design.scoreboard(), map(design.part, range(len(design.splits)))
        with warnings.catch_warnings(action="ignore"):  # the true labels have raised them
            board.predictions[0] = [train_and_test(self.entry, *part).prediction for part in parts]
        return board.means(0).to_dict()
