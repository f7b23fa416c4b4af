"""From the `kernels` and `scale` arguments to representations and base kernels with every default set."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from itertools import count
from typing import Any

import numpy as np
from scipy import sparse

from kernelweave._arrays import Array, spans
from kernelweave._checks import check_choice, listing
from kernelweave._data.layout import Layout, refuse_empty_view
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.sample import Sample, stacked
from kernelweave._data.sampling import representative_rows
from kernelweave._kernels.dictionary import Choice, Dictionary, automatic_choices, plain_scaling
from kernelweave._kernels.formulas import BY_NAME, RBF, Function, Kernel, Linear, Precomputed
from kernelweave._kernels.kernel_set import BaseKernel
from kernelweave._kernels.representation import Representation
from kernelweave._transforms.scaling import Scaling
from kernelweave._transforms.training_view import TrainingView

# Above this share of nonzeros, dense products are faster and take little more memory.
_DENSEST_SPARSE = 0.1
_ROWS_FOR_MEAN_DISTANCE = 1000


def is_precomputed(kernels: Any) -> bool:
    return isinstance(kernels, str) and kernels == "precomputed"


def as_kernel(kernel: Any) -> Kernel:
    if isinstance(kernel, str) and kernel in BY_NAME:
        return BY_NAME[kernel]()
    if isinstance(kernel, Kernel):
        kernel._check()
        return kernel
    if callable(kernel) and not isinstance(kernel, type):
        # A later set_params on the user's object must not change a fitted model.
        return Function(deepcopy(kernel) if hasattr(kernel, "set_params") else kernel)
    raise ValueError(
        f"kernels holds {kernel!r}, which is not a kernel. Use one of {listing(BY_NAME, 20)}, an "
        "object such as RBF(), or a function; 'auto' and 'precomputed' stand alone."
    )


def by_view(argument: str, value: Any, layout: Layout, default: Any = "auto") -> list[Any]:
    """An argument's value for each view, whether it is one value or a dict by view name."""
    if not isinstance(value, Mapping):
        return [value] * len(layout.names)
    if unknown := [name for name in value if name not in layout.names]:
        raise ValueError(
            f"{argument} names {listing(unknown)}, but the views are {listing(layout.names, 20)}."
        )
    return [value.get(name, default) for name in layout.names]


def precomputed_base_kernels(layout: KernelLayout) -> tuple[list[Representation], list[BaseKernel]]:
    views = [view for view, _ in layout.sources()]
    representations = [
        Representation(view, layout.names[view], k, Scaling()) for k, view in enumerate(views)
    ]
    formula = Precomputed()
    return representations, _distinct(
        [BaseKernel(layout.names[v], k, formula) for k, v in enumerate(views)]
    )


def choose_kernels(
    layout: Layout, views: list[TrainingView], kernels: Any, scale: Any, dictionary: Dictionary
) -> list[list[Choice]]:
    """Each view's kernels, from the estimator's arguments."""
    choices = []
    settings = (by_view("kernels", kernels, layout), by_view("scale", scale, layout))
    for view, named, scaling in zip(views, *settings, strict=True):
        if not view.weights.any():
            refuse_empty_view(view.name)
        check_choice("scale", scaling, ("auto", "standard", None))
        scaling = None if view.is_scaled and scaling == "auto" else scaling
        listed = named if isinstance(named, list | tuple) else [named]
        if isinstance(named, str) and named == "auto":
            choices.append(automatic_choices(view, scaling, dictionary))
        elif formulas := list(map(as_kernel, listed)):
            choices.append([Choice(plain_scaling(view, scaling, k), k) for k in formulas])
        else:
            raise ValueError(f"kernels lists no kernel for view {view.name!r}.")
    return choices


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
        whole, kept = (
            _ViewRepresentations(view, position, columns, representations, measured_rows)
            for columns in (None, screened.get(position))
        )
        for choice in chosen:
            representation, formula = (kept if choice.screened else whole).add(choice, centred)
            uses_labels = view.uses_labels or choice.screened
            base_kernels.append(
                BaseKernel(
                    choice.name(view.name), representation, formula, choice.automatic, uses_labels
                )
            )
    return representations, _distinct(base_kernels)


class _ViewRepresentations:
    """Appends one view's representations to a list, learning each statistic once."""

    def __init__(
        self,
        view: TrainingView,
        position: int,
        columns: Array | None,
        representations: list[Representation],
        measured_rows: Any,
    ) -> None:
        self._view = view if columns is None else view.screened(columns)
        self._table, self._position, self._columns = view.table, position, columns
        self._representations, self._measured_rows = representations, measured_rows
        self._positions: dict[tuple[Any, ...], int] = {}

    def add(self, choice: Choice, centred: bool) -> tuple[int, Kernel]:
        view, formula = self._view, choice.formula
        scaling = view.scaling(choice.scaling)
        moments = partial(view.scaled_moments, choice.scaling)

        must_shift = scaling.centred and not formula._on_counts and not formula._shift_invariant
        must_shift |= centred and type(formula) is Linear
        is_function = isinstance(formula, Function)
        is_sparse = (
            sparse.issparse(view.table)
            and scaling.keeps_zeros
            and (not must_shift if is_function else view.density <= _DENSEST_SPARSE)
        )
        for_digits = formula._shift_invariant and not is_sparse
        if for_digits and (not scaling.keeps_zeros or (view.densities > 0.5).all()):
            must_shift, for_digits = (
                True,
                False,
            )  # the same shift, so one representation serves both
        key = (choice.scaling, must_shift, for_digits, is_sparse, formula._non_negative)
        if key not in self._positions:
            self._positions[key] = len(self._representations)
            shift, density = None, view.density if scaling.keeps_zeros else 1.0
            if must_shift:
                shift, density = moments()[0], density if is_sparse else 1.0
            elif for_digits:  # a column that is mostly zeros is near enough to 0, and stays sparse
                shifted = view.densities > 0.5
                shift, density = moments()[0] * shifted, np.maximum(view.densities, shifted).mean()
            representation = Representation(
                view=self._position,
                view_name=view.name,
                source=self._position,
                scaling=scaling,
                column_means=view.moments[0],
                shift=shift,
                is_sparse=is_sparse,
                non_negative=formula._non_negative,
                density=float(density),
                columns=self._columns,
                unseen=view.unseen,
            )
            self._representations.append(representation)

        def mean_distance() -> float:
            if isinstance(formula, RBF):
                return 2 * moments()[1].sum() / choice.sharpness
            return self._mean_distance(self._positions[key], formula) / choice.sharpness

        return self._positions[key], formula._resolved(view.width, mean_distance)

    def _mean_distance(self, position: int, formula: Kernel) -> float:
        view, representation = self._view, self._representations[position]
        rows: Array = self._measured_rows()
        rows = rows[view.weights[rows] > 0]
        if len(rows) < 2:  # a view that few rows have
            rows = np.flatnonzero(view.weights)[:_ROWS_FOR_MEAN_DISTANCE]
        parts = spans(len(rows), 64)  # a screened view is far narrower than its table
        values = stacked(
            [representation.transform(self._table[rows[p]], np.float64) for p in parts]
        )
        share = view.weights[rows] / view.weights[rows].sum()
        return formula._measure.mean(values, share)


def numbered(names: list[str]) -> list[str]:
    """The names, with a number after each one that repeats."""
    totals, numbers = Counter(names), defaultdict[str, Any](lambda: count(1))
    return [name if totals[name] == 1 else f"{name}#{next(numbers[name])}" for name in names]


def _distinct(base_kernels: list[BaseKernel]) -> list[BaseKernel]:
    names = numbered([base.name for base in base_kernels])
    return [replace(base, name=name) for base, name in zip(base_kernels, names, strict=True)]


feature_members = feature_base_kernels  # TEMPORARY
