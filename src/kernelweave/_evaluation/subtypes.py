"""What a fitted clustering found, and how that compares with labels that it never saw."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from kernelweave._arrays import Array
from kernelweave._checks import counted

_INDICES = {"adjusted_rand_index": "adjusted Rand index", "nmi": "normalised mutual information"}
_NO_CLUSTERS = "The data shows no clusters: no division is steadier than in data that has none."


@dataclass
class Subtypes:
    """`known` are the targets of some `labelled` rows, or None."""

    model: Any
    ids: pd.Index
    labelled: Array
    known: Any

    @property
    def table(self) -> pd.DataFrame:
        points = np.pad(self.model.embedding_, ((0, 0), (0, 2)))
        columns = {
            "cluster": self.model.labels_,
            "component1": points[:, 0],
            "component2": points[:, 1],
        }
        return pd.DataFrame({"sample": self.ids, **columns})

    @property
    def is_divided(self) -> bool:
        return self.model.n_clusters_ > 1

    @cached_property
    def agreement(self) -> dict[str, float]:
        """With the known labels: a test of independence, and for classes two indices."""
        clusters = self.model.labels_[self.labelled]
        if self.known is None or len(np.unique(clusters)) < 2:
            return {}
        outcome, values = self.known.outcome, self.known.values
        found = {"p_value": float(outcome.independence(values, clusters))}
        if outcome.has_classes:
            found["adjusted_rand_index"] = adjusted_rand_score(values, clusters)
            found["nmi"] = float(normalized_mutual_info_score(values, clusters))
        return found

    def sizes(self) -> str:
        sizes = ", ".join(f"{size:,}" for size in np.bincount(self.model.labels_))
        if not self.is_divided and len(self.model.stability_):
            return _NO_CLUSTERS
        untested = " That number was given, and not tested." * self.model.stability_.empty
        return f"{counted(self.model.n_clusters_, 'cluster')}, of {sizes} samples.{untested}"

    def against_known(self) -> str:
        if not (found := self.agreement):
            return ""
        parts = [f"{title} {found[name]:.2f}" for name, title in _INDICES.items() if name in found]
        parts.append(
            f"p = {found['p_value']:.2g} in the {self.known.outcome.independence_test} test"
        )
        return f"Against the labels, which the clustering did not see: {', '.join(parts)}."

    def to_dict(self) -> dict[str, Any]:
        model = self.model
        facts = {"n_clusters": model.n_clusters_, "sizes": np.bincount(model.labels_).tolist()}
        facts |= {"view_weights": model.view_weights_, "view_agreement": model.view_agreement_}
        facts["stability"] = model.stability_.reset_index().to_dict("records")
        return facts | self.agreement
