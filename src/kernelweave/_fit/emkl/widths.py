"""From the `bandwidth` argument to a width for each centre in each view."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._checks import check_choice, check_number
from kernelweave._data.layout import Layout
from kernelweave._kernels.measures import Measure
from kernelweave._kernels.operand import Operand
from kernelweave._kernels.specification import by_view
from kernelweave._model import row_expansion
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources

# The name of a rule, one width, or a width for each training row.
Bandwidth: TypeAlias = str | float | Array

_NEIGHBOUR = 7


def _neighbour_distance(distances: Array) -> Array:
    """Each row's distance to its seventh nearest point, not counting those at its own place."""
    distances.sort(axis=1)
    position = (distances == 0).sum(axis=1) + _NEIGHBOUR - 1
    return distances[np.arange(len(distances)), np.minimum(position, distances.shape[1] - 1)]


_RULES: dict[str, Callable[[Array], Array]] = {
    "auto": _neighbour_distance,
    "neighbor": _neighbour_distance,
    "mean": lambda distances: distances.mean(axis=1),
    "median": lambda distances: np.median(distances, axis=1),
    "global": lambda distances: distances.mean(axis=1),
}


def read_bandwidths(
    bandwidth: Any, default: str, layout: Layout, n_rows: int, kept: Array
) -> list[Bandwidth]:
    """The checked bandwidth of each view.

    An array covers the caller's `n_rows`, and is cut down to those that are `kept`.
    """
    if not isinstance(bandwidth, Mapping) and np.shape(bandwidth) == (n_rows, len(layout.names)):
        bandwidth = dict(zip(layout.names, np.asarray(bandwidth).T, strict=True))
    values = by_view("bandwidth", bandwidth, layout, default)
    return [_read(value, n_rows, kept) for value in values]


def _read(value: Any, n_rows: int, kept: Array) -> Bandwidth:
    if isinstance(value, str):
        check_choice("bandwidth", value, _RULES)
        return value
    widths = np.asarray(value)
    if not widths.ndim:
        check_number("bandwidth", value, above=0)
        return float(value)
    if widths.shape != (n_rows,):
        raise ValueError(
            f"bandwidth has the shape {widths.shape}, but an array must give a width for each of "
            f"the {n_rows} training rows, in one column or in one for each view. Where the rows "
            "change, as in cross-validation, use a rule or a number."
        )
    if widths.dtype.kind not in "fiu" or not (np.isfinite(widths) & (widths > 0))[kept].all():
        raise ValueError("bandwidth must hold finite numbers above 0.")
    return widths[kept].astype(np.float64)


def rule_widths(
    rule: str, measure: Measure, centres: Operand, rows: Array, hashes: Array, resources: Resources
) -> Array:
    """The widths of these rows of the centres, in one view. Repeats count as one."""
    _, firsts, copies = np.unique(hashes, return_index=True, return_inverse=True)
    distinct = centres[rows[firsts]]

    def widths_of(rows: slice) -> Array:
        return _RULES[rule](row_expansion.distances(measure, distinct[rows], distinct))

    blocks = spans(len(firsts), sizes.block_rows(resources, len(firsts)))
    widths = np.concatenate(resources.map(widths_of, blocks))
    if rule == "global":
        widths[:] = widths.mean()
    return np.where(widths > 0, widths, 1.0)[copies]  # in a constant view any width will do
