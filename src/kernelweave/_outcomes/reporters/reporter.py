"""What reports need of an outcome.

A `Reporter` turns any outcome's predictions into columns. A `Scorer` also compares them with the
truth. `values` and `truth` are labels as the outcome encodes them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from kernelweave._arrays import Array, Index
from kernelweave._outcomes.outcome import Outcome, Targets
from kernelweave._outcomes.reporters.detection import Detection
from kernelweave._outcomes.reporters.effects import Effect
from kernelweave._outcomes.reporters.metric import Metric
from kernelweave._outcomes.reporters.prediction import Prediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass
class Chart:
    """A figure for a report. Its `name` is that of the file it can be saved as."""

    name: str
    title: str
    caption: str
    axes: "Axes"


@dataclass
class Colouring:
    """The colours of a map: a number for each sample, where NaN is grey.

    The numbers are positions in `names` if there are any, and otherwise a quantity with a `title`.
    """

    values: Array
    names: Array | None = None
    title: str = ""


@dataclass
class Reporter:
    """The output of a model of this `outcome`. The base class serves novelty detection."""

    outcome: Outcome

    def predict(self, estimator: BaseEstimator, X: Any) -> Prediction:
        """The estimator's answer, through its public methods alone."""
        return Prediction(estimator.predict(X), estimator.decision_function(X))

    def columns(self, prediction: Prediction) -> dict[str, Array]:
        """A prediction as the columns of a table."""
        return {"prediction": prediction.values, "score": prediction.scores}

    def explained(self, prediction: Prediction) -> dict[object, Index]:
        """Which of the outcome's contrasts to explain by default, each with its rows."""
        return dict.fromkeys(self.outcome.contrasts(), slice(None))

    def sentences(self) -> Iterator[str]:
        """How the fitted outcome turns scores into predictions, for a methods paragraph."""
        return iter(())

    @property
    def detection(self) -> Detection | None:
        """The class that is to be detected, if there are two."""
        return None

    def detecting(self, positive: object) -> Self:
        """The reporter that detects the class with this label. None keeps the default."""
        if positive is not None:
            raise ValueError("positive names one of two classes, and this task has none.")
        return self

    def at_times(self, times: Array) -> Self:
        """The reporter whose predictions include the survival at these times."""
        raise ValueError("Only a survival model predicts at given times.")


@dataclass
class Scorer(Reporter, ABC):
    """The reporter of an outcome with labels, which `evaluate` can score."""

    # Every metric that `scores` may give, by name.
    metrics: ClassVar[dict[str, Metric]]
    # What the methods paragraph says of the metrics, if they need a word.
    metrics_sentence: ClassVar[str] = ""
    # The name of the test in `independence`.
    independence_test: ClassVar[str]
    # The estimator for this outcome where the user's cannot serve, as "module:class".
    default_estimator: ClassVar[str]
    # The other methods that `baselines=True` scores, by their key in `_evaluation/rivals.py`.
    rivals: ClassVar[str]
    # How the size of a marker's effect is given.
    effect: ClassVar[Effect]

    # Preparing an evaluation

    def for_evaluation(self, values: Array) -> Self:
        """The scorer with what its metrics need to know of all the rows."""
        return self

    def check_training_rows(self, values: Array, by_split: Sequence[Array]) -> None:
        """Refuse or warn of whatever the training rows of some split lack."""

    def check_test_rows(self, values: Array, by_split: Sequence[Array]) -> None:
        """Warn of whatever the test rows of some split lack."""

    def read_test_labels(self, y: Any, n_rows: int) -> Array:
        """The y of a separate test set, encoded as that of the training set was."""
        y = self.outcome.read(y, n_rows)
        return self.outcome.encode(y, np.ones(n_rows)).values

    def can_learn(self, values: Array) -> bool:
        """Whether a model can be fitted to these labels."""
        return len(np.unique(values)) > 1

    # Scores

    @abstractmethod
    def scores(self, truth: Array, prediction: Prediction) -> dict[str, float]:
        """The metrics of a prediction by name, with the default one first.

        The jackknife calls this up to 100 times for each method. scikit-learn's metrics check
        their input each time, and would take several times as long as the fits of a small study.
        """

    def scores_by_row(self, truth: Array, prediction: Prediction) -> Array | None:
        """Each row's part in the default metric, if that is a mean over rows."""
        return None

    def fairer_metric(self, values: Array) -> str | None:
        """What to lead with, if the default metric would flatter a model of these labels."""
        return None

    def effective_size(self, truth: Array, metric: str) -> float:
        """The most independent rows that a share, such as accuracy, can be worth."""
        return len(truth)

    # Chance

    @abstractmethod
    def guess(self, values: Array, n_rows: int) -> Prediction:
        """The best prediction for `n_rows` from the training labels alone."""

    @abstractmethod
    def chance(self, values: Array) -> dict[str, float]:
        """Some metrics of the best model that ignores X. The first is the keenest test."""

    @abstractmethod
    def independence(self, values: Array, categories: Array) -> float:
        """The p-value of a test that the labels do not depend on these categories."""

    # Words, tables and figures

    def form(self, metric: str) -> Metric:
        """How the metric of this name is read and written where it stands alone."""
        return self.metrics[metric]

    def summary(self, values: Array) -> str:
        """These labels in a few words, if there is anything to count."""
        return ""

    def label_columns(self, values: Array) -> dict[str, Array]:
        """The labels as the columns of a table."""
        return {"label": self.outcome.decode(values)}

    def unambiguous_labels(self, values: Array) -> Array:
        """The y for a transformer, which must tell the kind of outcome from y alone."""
        return self.outcome.decode(values)

    def marked(self, targets: Targets) -> Array:
        """The labels as the columns that a marker may go up or down with."""
        columns = self.outcome.standardised(targets)
        assert columns is not None
        return columns

    def association(self, column: int) -> str:
        """What follows "up" or "down" for a feature that goes with a column of `marked`."""
        return ""

    @abstractmethod
    def colouring(self, values: Array) -> Colouring:
        """How a map shows these labels."""

    @abstractmethod
    def charts(
        self,
        values: Array,
        tested: Sequence[Array],
        predictions: Sequence[Prediction],
        groups: Array | None,
    ) -> Iterator[Chart]:
        """Figures of each split's predictions for the rows that it `tested`, of all `values`."""

    def cluster_indices(self, values: Array, clusters: Array) -> dict[str, float]:
        """Indices of how well clusters agree with labels that the clustering did not see."""
        return {}

    def cluster_table(self, values: Array, clusters: Array, names: Array) -> pd.DataFrame | None:
        """The labels in each cluster, as a table."""
        return None

    def cluster_charts(self, values: Array, clusters: Array, names: Array) -> list[Chart]:
        """The labels in each cluster, as figures."""
        return []
