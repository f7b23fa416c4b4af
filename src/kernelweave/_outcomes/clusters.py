"""The outcome of clustering: there is no `y`, and a prediction is a cluster's number."""

from dataclasses import dataclass

from kernelweave._arrays import Array
from kernelweave._outcomes.outcome import Outcome


@dataclass
class Clusters(Outcome):
    """A division into `n_clusters`. The model has a score for each, and the highest wins."""

    n_clusters: int = 1

    @property
    def n_tasks(self) -> int:
        return self.n_clusters

    def attributes(self) -> dict[str, Array | int]:
        return {"n_clusters_": self.n_clusters}
