"""The outcome of clustering: there is no `y`, and a prediction is a cluster's number."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelweave._arrays import Array
from kernelweave._outcomes.outcome import Outcome, Prediction


@dataclass
class Clusters(Outcome):
    """The model has a score for each of `n_clusters`, and the highest wins."""

    n_clusters: int = 1

    @property
    def n_tasks(self) -> int:
        return self.n_clusters

    def attributes(self) -> dict[str, Any]:
        return {"n_clusters_": self.n_clusters}

    def predicted_by(self, estimator: Any, X: Any) -> Prediction:
        labels = estimator.predict(X)
        return Prediction(labels, np.empty((len(labels), 0)))

    def columns(self, prediction: Prediction) -> dict[str, Array]:
        return {"cluster": prediction.values}
