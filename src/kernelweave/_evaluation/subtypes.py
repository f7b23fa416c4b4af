"""What a fitted clustering found, and how that compares with labels that it never saw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import counted
from kernelweave._estimators.clustering import MKLClustering
from kernelweave._outcomes.kinds import scorer_for
from kernelweave._outcomes.outcome import Targets

_INDICES = {"adjusted_rand_index": "adjusted Rand index", "nmi": "normalised mutual information"}
_NO_CLUSTERS = "The data shows no clusters: no division is steadier than in data that has none."


@dataclass
class Subtypes:
    """A fitted clustering of samples with these `ids`, and any `known` labels of some of them.

    `labelled` holds the positions of the samples that have a label.
    """

    model: MKLClustering
    ids: pd.Index
    labelled: Array
    known: Targets | None

    @property
    def points(self) -> Array:
        """The samples on the first two axes of the embedding, with zeros for an axis it lacks."""
        return np.pad(self.model.embedding_, ((0, 0), (0, 2)))[:, :2]

    @property
    def table(self) -> pd.DataFrame:
        table = pd.DataFrame({"sample": self.ids, "cluster": self.model.labels_})
        table[["component1", "component2"]] = self.points
        return table

    @property
    def is_divided(self) -> bool:
        return self.model.n_clusters_ > 1

    @cached_property
    def agreement(self) -> dict[str, float]:
        """The p-value of a test against the known labels, and any indices of agreement."""
        clusters = self.model.labels_[self.labelled]
        if self.known is None or len(np.unique(clusters)) < 2:
            return {}
        scorer = scorer_for(self.known.outcome)
        p_value = float(scorer.independence(self.known.values, clusters))
        return {"p_value": p_value} | scorer.cluster_indices(self.known.values, clusters)

    def sizes(self) -> str:
        """The number of clusters and their sizes, in words."""
        was_tested = not self.model.stability_.empty
        if was_tested and not self.is_divided:
            return _NO_CLUSTERS
        sizes = ", ".join(f"{size:,}" for size in np.bincount(self.model.labels_))
        text = f"{counted(self.model.n_clusters_, 'cluster')}, of {sizes} samples."
        if not was_tested:
            text += " That number was given, and not tested."
        return text

    def against_known(self) -> str:
        """The agreement in words, which are none without labels."""
        found = self.agreement
        if self.known is None or not found:
            return ""
        parts = [f"{title} {found[name]:.2f}" for name, title in _INDICES.items() if name in found]
        test = scorer_for(self.known.outcome).independence_test
        parts.append(f"p = {found['p_value']:.2g} in the {test} test")
        return f"Against the labels, which the clustering did not see: {', '.join(parts)}."

    def to_dict(self) -> dict[str, object]:
        """The findings as JSON data."""
        model = self.model
        return {
            "n_clusters": model.n_clusters_,
            "sizes": np.bincount(model.labels_).tolist(),
            "view_weights": model.view_weights_,
            "view_agreement": model.view_agreement_,
            "stability": model.stability_.reset_index().to_dict("records"),
            **self.agreement,
        }
