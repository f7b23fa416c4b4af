"""A panel: the columns that forward selection takes earliest on random halves of the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, dense, reciprocal
from kernelweave._checks import check_number, is_auto, listing, warn
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Sample
from kernelweave._fit.signature.association import associations
from kernelweave._fit.signature.dependence import Dependence, label_columns
from kernelweave._fit.signature.directions import EFFECT_COLUMNS, effects_of
from kernelweave._fit.signature.features import EncodedColumns
from kernelweave._fit.signature.selection import forward_selection
from kernelweave._outcomes.outcome import Targets
from kernelweave._outcomes.reporters.reporter import Scorer
from kernelweave._transforms.reference import Reference, reference_views
from kernelweave._transforms.screening import FALSE_DISCOVERY_RATE

_RESAMPLES = 100
_MOST_CANDIDATES = 2000
_MOST_ROWS = 4000
_LONGEST_AUTOMATIC = 20
_LEAST_STABILITY = 0.25
# The selection's heavy penalty lets in near copies, so those of this correlation are passed over.
_NEAR_COPY = 0.85
_MOST_DEVIATIONS = 3.0


@dataclass
class Candidates:
    """What a panel may be chosen from: the columns of X, or the parts of a text or a list.

    `table` has a row for each, in order of its p-value. `values` holds the leading ones and
    `labels` the targets, on at most 4,000 rows, which have these `units`. Both are standardised
    columns of what the reference leaves.
    """

    encoded: EncodedColumns
    targets: Targets
    dependence: Dependence
    table: pd.DataFrame
    values: Array
    labels: Array
    units: Array

    @classmethod
    def of(
        cls,
        layout: Layout,
        sample: Sample,
        targets: Targets,
        seed: int,
        *,
        transforms: Any,
        reference: Any,
    ) -> Self:
        """`transforms` and `reference` are the user's."""
        random = np.random.default_rng(seed)
        known = reference_views(reference, layout.names)
        encoded = EncodedColumns.of(layout, sample, transforms, known)
        dependence = Dependence.of(Reference.of(layout, sample, known), targets)
        table = encoded.table.join(associations(encoded.views, targets, dependence, random))
        table = table.sort_values("log_p", kind="stable")
        # A column of categories or dates is represented by its best feature.
        is_candidate = table["is_part"] | ~table.duplicated("column")
        table = table[is_candidate].reset_index(drop=True)

        rows = np.sort(random.permutation(len(sample))[:_MOST_ROWS])
        chosen = dependence.take(rows)
        leading = table[:_MOST_CANDIDATES]
        values = np.empty((len(rows), len(leading)), np.float32)
        for position, part in leading.groupby("table"):
            view = encoded.views[position].screened(part["place"].to_numpy())
            numbers = dense(view.filled(view.table[rows]))
            numbers[view.weights[rows] == 0] = view.means
            values[:, part.index] = _standardised(numbers, part["curved"].to_numpy(), view.flags)
        values = _unit_columns(chosen.reference.residuals(values))
        redundant = _pieces_of_listed_words(leading, values)
        table = table.drop(index=redundant).reset_index(drop=True)
        values = np.delete(values, redundant, axis=1)

        labels = _unit_columns(chosen.reference.residuals(label_columns(targets)[rows]))
        if known and not labels.any():
            warn(
                f"The reference {listing([layout.names[view] for view in known])} settles the "
                "labels, so no feature's effect can be told from its own."
            )
        return cls(encoded, targets, dependence, table, values, labels, chosen.units)

    def read_size(self, size: Any) -> int | None:
        """The user's size of a panel as a number, or None for "auto"."""
        if is_auto(size):
            return None
        check_number("size", size, at_least=1, whole=True)
        count = len(self.table)
        if size > count:
            raise ValueError(f"size is {size}, but the views have only {count} feature(s).")
        return int(size)

    def panel(self, size: int | None, seed: int) -> pd.DataFrame:
        """The best rows of the table, under their index there, with their stability.

        A size of None is automatic.
        """
        is_significant = self.table["q_value"].to_numpy() <= FALSE_DISCOVERY_RATE
        wanted = size or int(np.clip(is_significant.sum(), 1, _LONGEST_AUTOMATIC))
        ranking, stability = self._ranked(wanted, seed)
        if size is None:
            # If no significant column is stable enough, the most stable of them will do.
            least = min(_LEAST_STABILITY, stability[is_significant].max(initial=0))
            is_supported = is_significant & (stability >= least)
            chosen = self._without_near_copies(ranking[is_supported[ranking]], wanted)
        else:
            distinct = self._without_near_copies(ranking, size)
            passed_over = ranking[~np.isin(ranking, distinct)]
            chosen = np.concatenate([distinct, passed_over])[:size]
        return self.table.assign(stability=stability).iloc[chosen]

    def described(self, panel: pd.DataFrame, scorer: Scorer) -> pd.DataFrame:
        """A panel as the public table, with each feature's direction and effect."""
        values = self.encoded.values(panel)
        are_curved = panel["curved"].to_numpy()
        effects = effects_of(values, are_curved, self.targets, self.dependence, scorer)
        table = panel.reset_index(drop=True).join(effects)
        return table[["view", "feature", "direction", "stability", "q_value", *EFFECT_COLUMNS]]

    def _ranked(self, size: int, seed: int) -> tuple[Array, Array]:
        """The columns in order of how early they are taken, and how often each is in a panel.

        Selection goes on to twice the panel's `size`, so that the runners-up are ranked too.
        """
        depth = 2 * size
        points = np.zeros(len(self.table))
        times_chosen = np.zeros(len(self.table))
        for rows in self._halves(seed):
            taken = forward_selection(self.values[rows], self.labels[rows], depth)
            points[taken] += depth - np.arange(len(taken))
            times_chosen[taken[:size]] += 1
        return np.argsort(-points, kind="stable"), times_chosen / _RESAMPLES

    def _halves(self, seed: int) -> Iterator[Array]:
        """Masks of random halves of the rows, which keep units whole, in complementary pairs."""
        random = np.random.default_rng(seed)
        for _ in range(_RESAMPLES // 2):
            is_drawn = random.permutation(self.units.max() + 1) % 2 == 0
            half = is_drawn[self.units]
            yield half
            yield half if half.all() else ~half  # one unit has no other half

    def _without_near_copies(self, ranking: Array, count: int) -> Array:
        """The first `count` columns of a ranking that are no near copy of an earlier one."""
        n_rows, n_leading = self.values.shape
        kept: list[int] = []
        for column in ranking[ranking < n_leading]:
            if len(kept) == count:
                break
            correlations = self.values[:, column] @ self.values[:, kept] / n_rows
            if not (np.abs(correlations) > _NEAR_COPY).any():
                kept.append(column)
        return np.array(kept, int)


def _pieces_of_listed_words(features: pd.DataFrame, values: Array) -> Array:
    """The positions of the pieces of words, such as "…oke…", that are near copies of a whole word.

    They would share the word's stability, and might be named in its place.
    """
    is_part = features["is_part"].to_numpy()
    is_piece = is_part & np.array(["…" in str(name) for name in features["feature"]], bool)
    pieces = np.flatnonzero(is_piece)
    correlations = values[:, pieces].T @ values[:, is_part & ~is_piece] / len(values)
    return pieces[(correlations > _NEAR_COPY).any(axis=1)]


def _standardised(numbers: Array, is_curved: Array, is_flag: Array) -> Array:
    """Columns of unit variance, with outliers clipped.

    A column whose effect is U-shaped becomes its distance from the median.
    """
    curved = numbers[:, is_curved]
    numbers[:, is_curved] = np.abs(curved - np.median(curved, axis=0))
    limits = np.where(is_flag, np.inf, _MOST_DEVIATIONS)
    return _unit_columns(_unit_columns(numbers).clip(-limits, limits))


def _unit_columns(values: Array) -> Array:
    """Columns of mean 0 and variance 1, and exact zeros for a constant one."""
    deviations = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 0)
    centred = values - values.mean(axis=0)
    return (centred * reciprocal(deviations)).astype(np.float32)
