"""From the chosen kernels to representations and base kernels, with every default set."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from kernelweave._arrays import Array, is_sparse, spans
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.records import Records
from kernelweave._data.sample import Sample, stacked
from kernelweave._data.sampling import representative_rows
from kernelweave._kernels.base_kernels import BaseKernel
from kernelweave._kernels.cells import cell_base_kernels
from kernelweave._kernels.dictionary import Choice
from kernelweave._kernels.formulas import Linear, Precomputed
from kernelweave._kernels.kernel import Kernel
from kernelweave._kernels.measures import Dot, Measure
from kernelweave._kernels.representation import Representation
from kernelweave._transforms.scaling import Scaling
from kernelweave._transforms.training_view import TrainingView

# Above this share of nonzeros, dense products are faster and take little more memory.
_DENSEST_SPARSE = 0.1
# A column with fewer nonzeros than this is near enough to 0 not to need centring for its digits.
_SPARSEST_CENTRED = 0.5
_ROWS_FOR_MEAN_DISTANCE = 1000


def precomputed_base_kernels(layout: KernelLayout) -> tuple[list[Representation], list[BaseKernel]]:
    """A representation and a base kernel for each matrix that the user gave."""
    representations = []
    base_kernels = []
    for source, (view, _) in enumerate(layout.sources()):
        name = layout.names[view]
        representations.append(Representation(view, name, source, Scaling()))
        base_kernels.append(BaseKernel(name, source, Precomputed()))
    return representations, _with_distinct_names(base_kernels)


def feature_base_kernels(
    sample: Sample,
    views: list[TrainingView],
    choices: list[list[Choice]],
    centred: bool,
    seed: int,
    screened: Mapping[int, Array],
) -> tuple[list[Representation], list[BaseKernel]]:
    """The chosen kernels, with their scalings and default parameters learned from the views.

    `screened` has the columns that screening kept, by the position of their view.
    """
    representations: list[Representation] = []
    base_kernels = []
    measured_rows = cache(lambda: representative_rows(sample, _ROWS_FOR_MEAN_DISTANCE, seed))
    for position, (view, chosen) in enumerate(zip(views, choices, strict=True)):
        if isinstance(view.table, Records):
            base_kernels += cell_base_kernels(view, position, chosen, representations)
            continue
        fitters: dict[tuple[bool, str | None], _ViewFitter] = {}
        for choice in chosen:
            family, columns = choice.family or (None, None)
            if choice.screened:
                columns = screened[position]
            key = (choice.screened, family)
            if key not in fitters:
                fitters[key] = _ViewFitter(view, position, columns, representations, measured_rows)
            representation, formula = fitters[key].fit(choice, centred)
            representations[representation].family = family
            base = BaseKernel(
                name=choice.name(view.name),
                representation=representation,
                formula=formula,
                automatic=choice.automatic,
                uses_labels=view.uses_labels or choice.screened,
            )
            base_kernels.append(base)
    return representations, _with_distinct_names(base_kernels)


@dataclass(frozen=True)
class _Form:
    """What a kernel asks of its representation. Kernels that ask the same share one."""

    scaling: type[Scaling]
    centres_all: bool
    centres_dense_columns: bool
    is_sparse: bool
    non_negative: bool

    @classmethod
    def of(cls, choice: Choice, view: TrainingView, centred: bool) -> "_Form":
        """The form for this choice. `centred` says that kernels are centred in feature space."""
        scaling = choice.scaling
        kernel = choice.formula
        measure = kernel._measure

        centres_all = scaling.centred and not kernel._on_counts and not kernel._shift_invariant
        if centred and type(kernel) is Linear:
            centres_all = True

        stays_sparse = is_sparse(view.table) and scaling.keeps_zeros
        if centres_all and not isinstance(measure, Dot):  # which alone can centre sparse rows
            stays_sparse = False
        if stays_sparse and measure.is_arithmetic and view.density > _DENSEST_SPARSE:
            stays_sparse = False

        # A distance keeps more digits between centred rows, but zeros are worth keeping too.
        centres_dense_columns = False
        if kernel._shift_invariant and not stays_sparse:
            if scaling.has_one_zero and (view.densities <= _SPARSEST_CENTRED).any():
                centres_dense_columns = True
            else:
                centres_all = True
        return cls(scaling, centres_all, centres_dense_columns, stays_sparse, kernel._non_negative)


class _ViewFitter:
    """Fits kernels to some columns of one view, and appends their representations to a list."""

    def __init__(
        self,
        view: TrainingView,
        position: int,
        columns: Array | None,
        representations: list[Representation],
        measured_rows: Callable[[], Array],
    ) -> None:
        self._view = view if columns is None else view.screened(columns)
        self._table = view.table
        self._position = position
        self._columns = columns
        self._representations = representations
        self._measured_rows = measured_rows
        self._positions: dict[_Form, int] = {}

    def fit(self, choice: Choice, centred: bool) -> tuple[int, Kernel]:
        """The position of the choice's representation, and its formula with every default set."""
        form = _Form.of(choice, self._view, centred)
        if form not in self._positions:
            self._positions[form] = len(self._representations)
            self._representations.append(self._represent(form))
        position = self._positions[form]

        def mean_distance(measure: Measure) -> float:
            return self._mean_distance(form, measure) / choice.sharpness

        return position, choice.formula._resolved(self._view.width, mean_distance)

    def _represent(self, form: _Form) -> Representation:
        view = self._view
        shift = None
        density = view.density if form.scaling.keeps_zeros else 1.0
        if form.centres_all:
            shift, _ = view.scaled_moments(form.scaling)
            if not form.is_sparse:
                density = 1.0
        elif form.centres_dense_columns:
            means, _ = view.scaled_moments(form.scaling)
            is_dense = view.densities > _SPARSEST_CENTRED
            (zeros,) = view.scaling(form.scaling)(np.zeros((1, view.width)))
            shift = np.where(is_dense, means, zeros)
            density = np.maximum(view.densities, is_dense).mean()
        return Representation(
            view=self._position,
            view_name=view.name,
            source=self._position,
            scaling=view.scaling(form.scaling),
            column_means=view.means,
            shift=shift,
            is_sparse=form.is_sparse,
            non_negative=form.non_negative,
            density=float(density),
            columns=self._columns,
            unseen=view.unseen,
        )

    def _mean_distance(self, form: _Form, measure: Measure) -> float:
        view = self._view
        if isinstance(measure, Dot):  # the variances give it, for all rows
            _, variances = view.scaled_moments(form.scaling)
            return 2 * variances.sum()
        rows = self._measured_rows()
        rows = rows[view.weights[rows] > 0]
        if len(rows) < 2:  # a view that few rows have
            rows = np.flatnonzero(view.weights)[:_ROWS_FOR_MEAN_DISTANCE]
        representation = self._representations[self._positions[form]]
        blocks = [  # a screened view is far narrower than its table
            representation.transform(self._table[rows[part]], np.float64)
            for part in spans(len(rows), 64)
        ]
        shares = view.weights[rows] / view.weights[rows].sum()
        return measure.mean_distance(stacked(blocks), shares)


def numbered(names: list[str]) -> list[str]:
    """The names, with a number after each one that repeats."""
    totals = Counter(names)
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if totals[name] == 1 else f"{name}#{seen[name]}")
    return distinct


def _with_distinct_names(base_kernels: list[BaseKernel]) -> list[BaseKernel]:
    names = numbered([base.name for base in base_kernels])
    return [replace(base, name=name) for base, name in zip(base_kernels, names, strict=True)]
