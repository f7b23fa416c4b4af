"""The output of a clustering."""

from typing import Any

from sklearn.base import BaseEstimator

from kernelweave._arrays import Array
from kernelweave._outcomes.reporters.prediction import Prediction
from kernelweave._outcomes.reporters.reporter import Reporter


class ClusterReporter(Reporter):
    """The reporter of `Clusters`, whose prediction is a cluster's number."""

    def predict(self, estimator: BaseEstimator, X: Any) -> Prediction:
        return Prediction.without_scores(estimator.predict(X))

    def columns(self, prediction: Prediction) -> dict[str, Array]:
        return {"cluster": prediction.values}
