"""The output, scores and figures of a regression."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import stats
from sklearn.base import BaseEstimator

from kernelweave._arrays import Array
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.reporters.effects import SLOPE
from kernelweave._outcomes.reporters.metric import Metric
from kernelweave._outcomes.reporters.prediction import Prediction
from kernelweave._outcomes.reporters.reporter import Chart, Colouring, Scorer


@dataclass
class NumberScorer(Scorer):
    """The reporter of `Numbers`. It writes any number of targets, and scores one."""

    metrics: ClassVar[dict[str, Metric]] = {
        "r2": Metric("R²", is_share=False),
        "rmse": Metric(
            "RMSE", best=0, is_share=False, scikit_learn_names=("neg_root_mean_squared_error",)
        ),
        "mae": Metric(
            "MAE", best=0, is_share=False, scikit_learn_names=("neg_mean_absolute_error",)
        ),
    }
    independence_test = "Kruskal-Wallis"
    default_estimator = "kernelweave._estimators.mkl:MKLRegressor"
    rivals = "regressors"
    effect = SLOPE

    outcome: Numbers

    def predict(self, estimator: BaseEstimator, X: Any) -> Prediction:
        values = estimator.predict(X)
        return Prediction.without_scores(values.reshape(len(values), -1))

    def columns(self, prediction: Prediction) -> dict[str, Array]:
        if self.outcome.flat:
            return {"prediction": prediction.values[:, 0]}
        return {f"prediction{k}": values for k, values in enumerate(prediction.values.T, 1)}

    def for_evaluation(self, values: Array) -> Self:
        _check_one_target(values)
        return self

    def read_test_labels(self, y: Any, n_rows: int) -> Array:
        values = super().read_test_labels(y, n_rows)
        _check_one_target(values)
        return values

    def scores(self, truth: Array, prediction: Prediction) -> dict[str, float]:
        errors = truth - prediction.values
        return {
            "r2": self.scores_by_row(truth, prediction).mean(),
            "rmse": np.sqrt(np.mean(errors**2)),
            "mae": np.abs(errors).mean(),
        }

    def scores_by_row(self, truth: Array, prediction: Prediction) -> Array:
        """Each row's part in R², which a constant target does not define."""
        variance = truth.var()
        if variance == 0:
            return np.full(len(truth), np.nan)
        errors = truth[:, 0] - prediction.values[:, 0]
        return 1 - errors**2 / variance

    def guess(self, values: Array, n_rows: int) -> Prediction:
        return Prediction.without_scores(np.tile(values.mean(axis=0), (n_rows, 1)))

    def chance(self, values: Array) -> dict[str, float]:
        return {"r2": 0.0}

    def independence(self, values: Array, categories: Array) -> float:
        samples = [values[categories == category, 0] for category in np.unique(categories)]
        return stats.kruskal(*samples).pvalue

    def association(self, column: int) -> str:
        return f" with target {column}" if self.outcome.n_targets > 1 else ""

    def colouring(self, values: Array) -> Colouring:
        return Colouring(values[:, 0], title="target")

    def charts(
        self,
        values: Array,
        tested: Sequence[Array],
        predictions: Sequence[Prediction],
        groups: Array | None,
    ) -> Iterator[Chart]:
        from kernelweave._outcomes.reporters import plots  # Matplotlib is optional

        truth = values[np.concatenate(tested), 0]
        predicted = Prediction.joined(predictions).values[:, 0]
        caption = "Held-out predictions. Perfect ones would lie on the dashed line."
        axes = plots.predicted_against_true(truth, predicted)
        yield Chart("agreement", "Predicted against true", caption, axes)


def _check_one_target(values: Array) -> None:
    if values.shape[1] != 1:
        raise ValueError(f"evaluate takes one target, but y is {values.shape}. Pass one column.")
