"""What a fitted clustering found, and how that compares with labels that it never saw."""

from dataclasses import asdict, dataclass
from functools import cached_property
from shlex import quote

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

from kernelweave._arrays import Array
from kernelweave._checks import counted
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Sample
from kernelweave._estimators.base import fitted_model
from kernelweave._estimators.clustering import MKLClustering
from kernelweave._evaluation.rows import Features
from kernelweave._inspection.confounding import categories_in
from kernelweave._outcomes.kinds import scorer_for
from kernelweave._outcomes.outcome import Targets
from kernelweave._transforms.reference import reference_views

_INDICES = {"adjusted_rand_index": "adjusted Rand index", "nmi": "normalised mutual information"}
_NO_CLUSTERS = "The data shows no clusters: no division is steadier than in data that has none."
_MOSTLY = 0.5  # as adjusted mutual information
_AS_CLOSELY = 0.8  # of the labels' adjusted Rand index
_LEAST_INDEX = 0.1
_LEVEL = 0.001


@dataclass
class Followed:
    """A `column` of categories in a `view`, and how well the clusters agree with it."""

    view: str
    column: str
    adjusted_rand_index: float


@dataclass
class Subtypes:
    """A fitted clustering of samples with these `ids`, and any `known` labels of some of them.

    `X` holds the samples, and `labelled` the positions of those that have a label.
    """

    model: MKLClustering
    X: Features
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

    @cached_property
    def views(self) -> tuple[Layout, Sample]:
        """The samples, cut into views as the model cuts them."""
        layout = fitted_model(self.model).layout
        return layout, layout.read(self.X, "the report")

    @property
    def reference(self) -> list[str]:
        """The names of the views that the clusters were found given."""
        names = list(self.model.view_weights_)
        return [names[view] for view in reference_views(self.model.reference, names)]

    @cached_property
    def followed(self) -> Followed | None:
        """The column of categories that the clusters follow most closely, if they follow any.

        They do if it holds half of their information or they half of its, or if they agree with it
        about as well as with the labels.
        """
        clusters = self.model.labels_
        as_labels = _AS_CLOSELY * self.agreement.get("adjusted_rand_index", np.inf)
        found = []
        for view, column, codes in categories_in(*self.views):
            counts = contingency_matrix(codes, clusters)
            if min(counts.shape) < 2 or 2 * len(counts) > len(codes):
                continue
            index = adjusted_rand_score(codes, clusters)
            shared = adjusted_mutual_info_score(codes, clusters, average_method="min")
            is_close = shared >= _MOSTLY or index >= max(as_labels, _LEAST_INDEX)
            if is_close and chi2_contingency(counts).pvalue < _LEVEL:
                found.append(Followed(view, column, float(index)))
        return max(found, key=lambda followed: followed.adjusted_rand_index, default=None)

    def against_categories(self) -> str:
        """What the clusters follow in words, which are none if they follow no category."""
        found = self.followed
        if found is None:
            return ""
        what = f"{found.column!r} (adjusted Rand index {found.adjusted_rand_index:.2f})"
        if found.view in self.reference:
            return f"Even given the reference, the clusters follow {what}."
        has_own_view = len(self.views[0].positions(self.views[0].index(found.view))) == 1
        flags = f"--reference {quote(found.view)}"
        remedy = f"use {flags}" if has_own_view else "give it a view, and name that in --reference"
        return f"The clusters follow {what}. If that is a site or a batch, {remedy}."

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
            "outliers": self.ids[model.outliers_].tolist(),
            "follows": self.followed and asdict(self.followed),
            **self.agreement,
        }
