"""Scores of training rows from fits that lack them, their group and their basis functions."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._data.sampling import evenly_spaced, strata_by_content, stratified_sample
from kernelweave._fit.emkl.least_squares import Design, NormalEquations, Spectrum
from kernelweave._fit.emkl.rows import DistinctRows

SCORED_ROWS = 3000
_SCORED_PER_GROUP = 600
_BATCH_ROWS = 64


@dataclass
class _Unit:
    """Rows that leave together, the centres that only they stand on, and the rows to score."""

    rows: Array
    centres: Array
    scored: Array


class LeaveOut:
    """Holds out each row or group in turn; of many, a sample. The fits keep all other rows.

    `targets` holds the scored rows, weighted to stand for all.
    """

    def __init__(self, distinct: DistinctRows, centres: Array) -> None:
        targets, points = distinct.targets, distinct.points
        members, factors = _rows_alone(distinct) if targets.groups is None else _groups(distinct)
        centre_of = np.full(distinct.n_points, -1)
        centre_of[points[centres]] = np.arange(len(centres))
        sizes = np.bincount(points)
        self._units = []
        for rows in members:
            own, counts = np.unique(points[rows], return_counts=True)
            leaving = centre_of[own[counts == sizes[own]]]
            self._units.append(
                _Unit(rows, leaving[leaving >= 0], evenly_spaced(rows, _SCORED_PER_GROUP))
            )
        self._scored = np.sort(np.concatenate([unit.scored for unit in self._units]))
        weights = targets.weights[self._scored]
        for unit, factor in zip(self._units, factors, strict=True):
            weights[self._scored.searchsorted(unit.scored)] *= factor
        self.targets = replace(targets.take(self._scored), weights=weights)

    def scores(
        self, design: Design, equations: NormalEquations, penalty: Array, alphas: list[float]
    ) -> Array:
        """(n_alphas, n_scored_rows, n_targets)."""
        scores = np.empty((len(alphas), len(self._scored), equations.moments.shape[1]))
        # The formula solves a system as large as the unit, so a large unit is refitted.
        largest = min(max(len(penalty) // 2, _BATCH_ROWS), _SCORED_PER_GROUP)
        by_shape = defaultdict(list)
        for unit in self._units:
            if len(unit.rows) > largest:
                refitted = _refitted(unit, design, equations, penalty, alphas)
                scores[:, self._scored.searchsorted(unit.scored)] = refitted
            else:
                by_shape[len(unit.rows), len(unit.centres)].append(unit)
        if not by_shape:
            return scores
        resources = design.resources
        spectrum = resources.interruptibly(
            len(penalty), Spectrum.of, equations.gram, equations.moments, penalty
        )

        def score(units: list[_Unit]) -> None:
            rows = np.concatenate([unit.rows for unit in units])
            values, targets = (
                resources.device.get(part).reshape(len(units), -1, part.shape[1])
                for part in design.weighted(rows)
            )
            centres = np.array([unit.centres for unit in units])
            fitted = targets - spectrum.held_out_residuals(values, targets, centres, alphas)
            roots = np.sqrt(design.weights[rows])[:, None]
            scores[:, self._scored.searchsorted(rows)] = (
                fitted.reshape(len(alphas), len(rows), -1) / roots
            )

        step = min(_BATCH_ROWS, design.basis.block_rows(resources))
        for (n_rows, _), units in by_shape.items():
            batches = [units[batch] for batch in spans(len(units), step // n_rows)]
            resources.map(score, batches, threads=n_rows <= step and len(penalty) > 400)
        return scores


def _rows_alone(distinct: DistinctRows) -> tuple[list[Array], Array]:
    rows, factors = np.arange(len(distinct.rows)), np.ones(len(distinct.rows))
    if len(rows) > SCORED_ROWS:
        rows, factors = stratified_sample(distinct.ranks, distinct.targets.strata, SCORED_ROWS)
    return list(rows[:, None]), factors


def _groups(distinct: DistinctRows) -> tuple[list[Array], Array]:
    """The rows of some groups, and how many rows each of a group's scored rows stands for."""
    assert distinct.targets.groups is not None
    groups = np.unique(distinct.targets.groups, return_inverse=True)[1]
    ranks, sizes = distinct.ranks, np.bincount(groups)
    strata = strata_by_content(distinct.targets.strata, ranks)
    scored = np.minimum(sizes, _SCORED_PER_GROUP)
    ordered = np.lexsort((np.bincount(groups, ranks), np.bincount(groups, strata) / sizes))
    chosen = evenly_spaced(ordered, -(-len(sizes) * SCORED_ROWS // scored.sum()))
    rows, ends = np.lexsort((ranks, strata, groups)), np.cumsum(sizes)
    return [rows[ends[k] - sizes[k] : ends[k]] for k in chosen], (sizes / scored)[chosen]


def _refitted(
    unit: _Unit, design: Design, whole: NormalEquations, penalty: Array, alphas: list[float]
) -> Array:
    kept = np.setdiff1d(np.arange(len(penalty)), unit.centres)
    scores = np.zeros((len(alphas), len(unit.scored), whole.moments.shape[1]))
    if not len(kept):
        return scores
    own, block = NormalEquations.of(design, unit.rows), np.ix_(kept, kept)
    gram, moments = (whole.gram - own.gram)[block], (whole.moments - own.moments)[kept]
    del own
    spectrum = design.resources.interruptibly(len(kept), Spectrum.of, gram, moments, penalty[block])
    coef = np.array([spectrum.coef(alpha) for alpha in alphas])
    for rows in spans(len(unit.scored), design.basis.block_rows(design.resources)):
        scores[:, rows] = design.values(unit.scored[rows])[:, kept] @ coef
    return scores
