"""The features of a study's rows, as its signature and its report see them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Sample
from kernelweave._estimators.base import Estimator, layout_for
from kernelweave._evaluation.rows import Rows
from kernelweave._fit.signature.association import associations
from kernelweave._fit.signature.dependence import Dependence, are_sites, label_columns
from kernelweave._fit.signature.features import EncodedColumns, as_tested
from kernelweave._fit.signature.panel import Candidates
from kernelweave._inspection.confounding import categories_in, followers
from kernelweave._inspection.explanation import output_names
from kernelweave._outcomes.outcome import Targets
from kernelweave._transforms.encoders import Encoding
from kernelweave._transforms.reference import Reference, reference_views
from kernelweave._transforms.screening import FALSE_DISCOVERY_RATE


@dataclass
class StudyFeatures:
    """Some rows as an estimator reads them, but with counts as markers are sought among them.

    `transforms` and `reference` are the user's.
    """

    layout: Layout
    sample: Sample
    targets: Targets
    transforms: object
    reference: str | list[str] | None

    @classmethod
    def of(cls, rows: Rows, estimator: Estimator, reference: str | list[str] | None) -> Self:
        layout, sample = layout_for(estimator, rows.X, rows.targets.y)
        sample = as_tested(layout, sample, rows.X, rows.targets)
        return cls(layout, sample, rows.targets, estimator.transforms, reference)

    def candidates(self, seed: int) -> Candidates:
        """What a signature of these rows may be chosen from."""
        given = {"transforms": self.transforms, "reference": self.reference}
        return Candidates.of(self.layout, self.sample, self.targets, seed, **given)

    def values(self, named: pd.DataFrame) -> Array:
        """The features with these names of "view" and "feature". Any other name is passed over."""
        features = self._encoded.table.drop_duplicates(["view", "feature"])
        return self._encoded.values(named[["view", "feature"]].merge(features))

    @property
    def given(self) -> Reference:
        """What a signature is tested given: the reference, and the groups if they are sites."""
        return Dependence.of(self._reference, self.targets).reference

    def without_evidence(self, views: Sequence[str], seed: int) -> dict[str, list[object]]:
        """For each view, the names of its importances in which a signature's test finds nothing."""
        layout = self.layout
        is_known = np.zeros(layout.width, bool)
        for position in self._known:
            is_known[layout.positions(position)] = True
        if is_known[layout.used].all() or not len(views):
            return {view: list(layout.feature_names(layout.index(view))) for view in views}
        encoded = self._encoded
        dependence = Dependence.of(self._reference, self.targets)
        tests = associations(encoded.views, self.targets, dependence, np.random.default_rng(seed))
        found = encoded.table[tests["q_value"] <= FALSE_DISCOVERY_RATE]
        return {view: self._names_beside(found, view) for view in views}

    def _names_beside(self, features: pd.DataFrame, view: str) -> list[object]:
        """A view's columns, or its transformer's outputs, that are not among these features."""
        position = self.layout.index(view)
        step = self._encoded.transforms.steps[position]
        if step is None or isinstance(step, Encoding):
            names = self.layout.feature_names(position)
            is_among = np.isin(self.layout.positions(position), features["column"])
        else:
            outputs = self._encoded.table.loc[self._encoded.table["view"] == view, "output"]
            names = output_names(step, outputs.to_numpy().max(initial=-1) + 1)
            is_among = np.isin(range(len(names)), features.loc[features["view"] == view, "output"])
        return list(compress(names, ~is_among))

    def confounding(self, named: pd.DataFrame, given_sites: bool) -> list[str]:
        """A caution, if half of these features follow a category as closely as the label."""
        codes_by_caution = {
            f"“{column}” as closely as the label, so they may mark that instead. To find markers "
            f"given it, name its view, “{view}”, with reference= or --reference.": codes
            for view, column, codes in categories_in(self.layout, self.sample)
        }
        groups = self.targets.groups
        if groups is not None and not given_sites and are_sites(self.targets):
            caution = "the groups as closely as the label, so they may mark those instead."
            codes_by_caution[caution] = groups
        if named.empty or not codes_by_caution:
            return []
        markers = self.values(named)
        given = self.given if given_sites else self._reference
        labels = label_columns(self.targets)
        counts = followers(list(codes_by_caution.values()), markers, labels, given).sum(axis=1)
        if 2 * counts.max() < max(markers.shape[1], 1):
            return []
        caution = list(codes_by_caution)[np.argmax(counts)]
        return [f"{counts.max()} of these {markers.shape[1]} features follow {caution}"]

    @property
    def _known(self) -> list[int]:
        return reference_views(self.reference, self.layout.names)

    @cached_property
    def _encoded(self) -> EncodedColumns:
        return EncodedColumns.of(self.layout, self.sample, self.transforms, self._known)

    @cached_property
    def _reference(self) -> Reference:
        return Reference.of(self.layout, self.sample, self._known)
