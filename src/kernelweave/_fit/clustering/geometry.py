"""Which rows of a clustering are its landmarks, and how far apart they lie in each view."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import cast

import numpy as np

from kernelweave._arrays import Array, entries, reciprocal
from kernelweave._data.identity import row_ranks
from kernelweave._data.sampling import evenly_spaced
from kernelweave._fit.clustering.categories import unsupported_columns
from kernelweave._fit.clustering.outliers import find_outliers
from kernelweave._fit.clustering.principal import principal_coordinates
from kernelweave._fit.clustering.reference import find_codes, learn_adjustment
from kernelweave._fit.clustering.tails import learn_taming
from kernelweave._fit.routes.base import Pool, Route
from kernelweave._gram.build import training_views
from kernelweave._kernels.dictionary import Choice, Dictionary, natural_scaling
from kernelweave._kernels.fitting import feature_base_kernels
from kernelweave._kernels.formulas import RBF
from kernelweave._kernels.specification import by_view, choose_kernels
from kernelweave._model.adjustment import Adjustment
from kernelweave._model.cluster_map import with_tamed_tails
from kernelweave._model.landmarks import Landmarks
from kernelweave._runtime import sizes
from kernelweave._transforms.scaling import Scaling, Standard, Tamed, TfIdf
from kernelweave._transforms.training_view import TrainingView

_FEW_ROWS = 500
_NARROWEST_RAW = 50
_FEWEST_EFFECTIVE_COLUMNS = 10
_COPIES_IN_REGRESSION = 5
_COPIES_IN_TAMING = 3
_EQUAL = 1e-9  # as a distance, whose mean is 1
_MOST_EQUALS = 3


class Geometry:
    """The landmarks of one clustering, with a Gaussian kernel or two on each view.

    `everyone` holds every row, less what the reference explains and with its long tails drawn in.
    The landmarks are some of its `rows`, each with the `masses` of its copies. A `few` of them
    stand in for all where a statistic would be costly, and have the `view_distances`. `counts`
    marks the views that may be weighted.
    """

    rows: Array
    masses: Array
    few: Array
    rank: int | None
    views: list[TrainingView]
    landmarks: Landmarks
    kernel_names: list[str]
    view_distances: list[Array]

    def __init__(self, route: Route, pool: Pool, is_reference: Array) -> None:
        assert route.data.given is not None
        self._request = route.request
        self._layout = route.data.layout
        self._transforms = pool.transforms
        self._scales = by_view("scale", self._request.scale, self._layout)
        self.everyone = pool.transforms(route.data.given.sample)  # even rows of weight 0
        self._ranks = row_ranks(self.everyone, self._request.seed)
        self._weights = np.zeros(len(self.everyone))
        self._weights[pool.rows.rows] = pool.rows.weights
        self.counts = ~is_reference
        self.is_all_chance = False  # whether it has only categories that nothing bears out
        self.adjustment: Adjustment | None = None
        self.tamings: list[Tamed | None] | None = None

        self._choose_landmarks()
        self.outliers = self._find_outliers()
        if len(self.outliers):
            self._set_aside(self.outliers)
        measured = self._measured_views()  # residuals no longer show which hold counts
        if is_reference.any():
            self._adjust(pool, is_reference)
        self._tame(measured)
        self._build_kernels({})

    @property
    def present(self) -> Array:
        """Which views each of the `few` has."""
        return self.everyone.present[:, self.rows[self.few]]

    def _choose_landmarks(self) -> None:
        """Take distinct rows in the order of their content, and learn the views' statistics."""
        kept = np.flatnonzero(self._weights)
        _, firsts, copies = np.unique(self._ranks[kept], return_index=True, return_inverse=True)
        memory = self._request.resources.memory
        size = sizes.clustering_rank(self._request.rank, len(firsts), memory)
        memory.require(
            sizes.clustering_bytes(size), f"Clustering {size:,} rows", "set rank to fewer landmarks"
        )
        present = self.everyone.present
        chosen = _spread_over_views(present[:, kept[firsts]], size)
        self.rows = kept[firsts[chosen]]
        self.masses = np.bincount(copies, self._weights[kept])[chosen]
        self.rank = len(chosen) if len(chosen) < len(firsts) else None
        self.few = _spread_over_views(present[:, self.rows], _FEW_ROWS)
        few = np.sort(self.rows[self.few])
        self.views = training_views(
            self._layout, self.everyone, self._weights, few, self._transforms
        )

    def _set_aside(self, rows: Array) -> None:
        """Learn nothing from these rows, which are only placed, unless a view has no others."""
        weights = self._weights.copy()
        weights[rows] = 0
        if (self.everyone.present @ weights).all():
            self._weights = weights
        self._choose_landmarks()

    def _find_outliers(self) -> Array:
        found = [np.arange(0)]
        for view, scale in zip(self.views, self._scales, strict=True):
            if scale == "auto" and natural_scaling(view) is TfIdf:
                continue  # its rows will all have one length
            if scale is not None:
                found.append(find_outliers(view, standardised=True))
            if scale is None or (scale == "auto" and view.width >= _NARROWEST_RAW):
                found.append(find_outliers(view, standardised=False))
        return np.unique(np.concatenate(found))

    def _adjust(self, pool: Pool, is_reference: Array) -> None:
        """Put the residuals on the reference in the place of the other views."""
        n_cells = len(self.everyone) * sum(view.width for view in self.views)
        self._request.resources.memory.require(
            8 * _COPIES_IN_REGRESSION * n_cells,
            "Adjusting for the reference",
            "use fewer rows or columns",
        )
        scalings: list[Scaling | None] = [None] * len(self.views)
        for position in np.flatnonzero(~is_reference):
            view = self.views[position]
            # Residuals are no longer counts or flags, so those get their scaling first.
            kind = natural_scaling(view)
            is_due = self._scales[position] == "auto" and not view.is_scaled
            scalings[position] = view.scaling(kind if is_due and kind is not Standard else Scaling)
        self._unadjusted = self.everyone
        known = compress(self.views, is_reference)
        are_codes = np.concatenate([find_codes(self._layout, pool, view) for view in known])
        self.adjustment = learn_adjustment(
            self.everyone, self.views, scalings, are_codes, self._weights
        )
        self.everyone = self.adjustment(self.everyone)

        # A row that is alone at its site has no residual, and all such rows would be a cluster.
        tables = cast(list[Array], list(compress(self.everyone.tables, ~is_reference)))
        is_left = np.any([(np.abs(table) > 0).any(axis=1) for table in tables], axis=0)
        if not self._weights[is_left].any():
            raise ValueError("The reference explains the other views wholly, so nothing is left.")
        self._set_aside(np.flatnonzero(~is_left))
        for view, scaling in zip(self.views, scalings, strict=True):
            view.is_scaled |= scaling is not None and type(scaling) is not Scaling

    def _measured_views(self) -> list[int]:
        """The clustered views whose columns are measurements, with the scaling left to the fit."""
        return [
            position
            for position, view in enumerate(self.views)
            if self.counts[position]
            and self._scales[position] == "auto"
            and not view.is_scaled
            and natural_scaling(view) is not TfIdf
        ]

    def _tame(self, positions: list[int]) -> None:
        """Draw in the long tails of these views' columns."""
        tamings: list[Tamed | None] = [None] * len(self.views)
        for position in positions:
            tamings[position] = learn_taming(self.views[position])
        if not any(tamings):
            return
        n_cells = sum(entries(view.table).size for view in compress(self.views, tamings))
        self._request.resources.memory.require(
            8 * _COPIES_IN_TAMING * n_cells, "Drawing in long tails", 'set scale="standard"'
        )
        self.tamings = tamings
        self.everyone = with_tamed_tails(self.everyone, tamings)
        are_scaled = [view.is_scaled for view in self.views]
        self._choose_landmarks()
        for view, is_scaled in zip(self.views, are_scaled, strict=True):
            view.is_scaled = is_scaled

    def leave_out_lone_categories(self) -> None:
        """Leave out the columns of categories that nothing else bears out."""
        rows = self.rows[self.few]
        views = self.views
        design = np.ones((len(rows), 1))
        if self.adjustment is not None:
            sample = self._unadjusted
            views = training_views(
                self._layout, sample, self._weights, np.sort(rows), self._transforms
            )
            design = self.adjustment.design(sample.take(rows))
        positions = np.flatnonzero(self.counts).tolist()
        distances = [self.view_distances[view] for view in positions]
        masks = unsupported_columns([views[view] for view in positions], rows, distances, design)
        kept = {}
        counts = self.counts.copy()
        for view, mask in zip(positions, masks, strict=True):
            if not views[view].deviations[~mask].any():
                counts[view] = not mask.any()
            elif mask.any():
                kept[view] = np.flatnonzero(~mask)
        self.is_all_chance = not counts.any()
        if counts.any():
            self.counts = counts
        if kept:
            self._build_kernels(kept)

    def _build_kernels(self, kept: Mapping[int, Array]) -> None:
        """Make the landmarks, with equal weights for now. Some views have only `kept` columns."""
        choices = choose_kernels(
            self._layout, self.views, "rbf", self._request.scale, Dictionary.BASIC
        )
        views = list(self.views)
        for position, scale in enumerate(self._scales):
            if position in kept:
                views[position] = views[position].screened(kept[position])
            if scale == "auto" and not self.views[position].is_scaled:
                scalings = _scalings(views[position])
                choices[position] = [Choice(one, RBF(), automatic=True) for one in scalings]
            for choice in choices[position]:
                choice.screened = position in kept
        representations, kernels = feature_base_kernels(
            self.everyone, self.views, choices, False, self._request.seed, kept
        )
        gammas = []
        for kernel in kernels:
            assert isinstance(kernel.formula, RBF)
            assert kernel.formula.gamma is not None
            n_in_view = len(choices[representations[kernel.representation].view])
            gammas.append(kernel.formula.gamma / n_in_view)
        spreads = [
            2 * views[one.view].scaled_moments(type(one.scaling))[1] for one in representations
        ]
        sample = self.everyone.take(self.rows)
        weights = np.ones(len(views))
        self.landmarks = Landmarks(representations, np.array(gammas), weights, sample, spreads)
        self.kernel_names = [kernel.name for kernel in kernels]
        self.view_distances = [
            self.landmarks.view_distances(view, self.few) for view in range(len(views))
        ]

    def picture(self, distances: Array, n_axes: int) -> Array:
        """The landmarks on the principal axes of their `distances`, less any coarse views.

        In a coarse view, such as a category, most rows have several equals. It would draw each
        set of them to a dot.
        """
        weights = self.landmarks.weights.copy()
        for view, has in enumerate(self.present):
            equals = (self.view_distances[view][np.ix_(has, has)] < _EQUAL).sum(axis=1)
            if np.median(equals) > _MOST_EQUALS:
                weights[view] = 0
        if weights.any() and not np.array_equal(weights, self.landmarks.weights):
            distances = replace(self.landmarks, weights=weights).distances()
        return principal_coordinates(distances, self.few, n_axes)

    @property
    def widths(self) -> Array:
        """How many columns of each view are compared."""
        return np.array(
            list({one.view: one.width for one in self.landmarks.representations}.values())
        )


def _spread_over_views(present: Array, size: int) -> Array:
    """About `size` evenly spaced rows, with some more of any view that few rows have."""
    chosen = evenly_spaced(np.arange(present.shape[1]), size)
    for has in present:
        if has[chosen].sum() <= size // 10:
            chosen = np.union1d(chosen, evenly_spaced(np.flatnonzero(has), size // 10 + 1))
    return chosen


def _scalings(view: TrainingView) -> list[type[Scaling]]:
    """A view's natural scaling, and its raw values too if its columns seem to share a unit.

    Many columns often do, as genes do, and then their spreads count. Where a few columns have most
    of the variance, the units are more likely to differ.
    """
    first = natural_scaling(view)
    if first is not Standard or view.width < _NARROWEST_RAW:
        return [first]
    _, variances = view.moments
    shares = variances * reciprocal(variances.sum(keepdims=True))
    return [first, Scaling] if shares @ shares < 1 / _FEWEST_EFFECTIVE_COLUMNS else [first]
