"""The figures of held-out predictions, for each kind of outcome."""

from collections.abc import Iterator
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._evaluation.findings import Findings
from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.survival import Survival
from kernelweave._report import figures
from kernelweave._report.page import Panel

_RISK_GROUPS = np.array(["low risk", "medium risk", "high risk"])


@singledispatch
def prediction_panels(outcome: Any, findings: Findings) -> Iterator[Panel]:
    raise NotImplementedError


@prediction_panels.register
def _(outcome: Numbers, findings: Findings) -> Iterator[Panel]:
    truth, prediction = findings.board.pooled(findings.first)
    caption = "Held-out predictions. Perfect ones would lie on the dashed line."
    axes = figures.agreement(truth[:, 0], prediction.values[:, 0])
    yield Panel("agreement", "Predicted against true", caption, axes)


@prediction_panels.register
def _(outcome: Classes, findings: Findings) -> Iterator[Panel]:
    (truth, prediction), classes = findings.board.pooled(findings.first), outcome.labels
    caption = "Held-out predictions of every split, shaded by their share of the true class."
    axes = figures.confusion(truth, prediction.values, classes)
    yield Panel("confusion", "Confusion matrix", caption, axes)
    if not prediction.are_probabilities:
        return
    probabilities, positive = prediction.scores, outcome.positive
    shown = [positive] if len(classes) == 2 else range(len(classes))
    caption = "A class against the rest, over every split. The dashed line is chance."
    yield Panel("roc", "ROC", caption, figures.roc(truth, probabilities, classes, shown))
    which, chosen = "the predicted class", probabilities.argmax(axis=1)
    if len(classes) == 2:
        which, chosen = classes[positive], np.full(len(truth), positive)
    if len(classes) == 2 and (truth == positive).any():
        axes = figures.precision_recall(truth == positive, probabilities[:, positive])
        caption = f"For detecting {which}. The dashed line is chance."
        yield Panel("precision-recall", "Precision and recall", caption, axes)
    caption = f"The probability of {which}. On the dashed line, it can be taken as stated."
    axes = figures.calibration(truth == chosen, probabilities[np.arange(len(truth)), chosen])
    yield Panel("calibration", "Calibration", caption, axes)


@prediction_panels.register
def _(outcome: Survival, findings: Findings) -> Iterator[Panel]:
    board = findings.board
    # The models of different splits have risks on different scales.
    ranks = [
        (pd.Series(p.values).rank() - 0.5) / len(p.values)
        for p in board.predictions[findings.first]
    ]
    tested = np.concatenate([test for _, test in findings.design.splits])
    mean_ranks = pd.Series(np.concatenate(ranks)).groupby(tested).mean()
    values = np.concatenate(board.truths)[np.unique(tested, return_index=True)[1]]
    thirds = (3 * (mean_ranks.rank().to_numpy() - 0.5) / len(values)).astype(int)
    caption = "Kaplan-Meier curves of the thirds of held-out risk. Ticks mark censored samples."
    axes = figures.survival_curves(values, thirds, _RISK_GROUPS)
    yield Panel("risk-groups", "Survival by risk group", caption, axes)


def colouring(outcome: Any, values: Array) -> tuple[Array, Any, str]:
    """For the map: a number for each row, the classes if they are codes, and their title."""
    if isinstance(outcome, Survival):
        times = np.where(values[:, 1] > 0, values[:, 0], np.nan)
        return times, (), "time of the event; grey if censored"
    return values.ravel(), getattr(outcome, "labels", ()), "target"
