"""The figures that reports draw for every kind of outcome."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from kernelweave._arrays import Array
from kernelweave._outcomes.reporters.drawing import (
    BLUE,
    GREY,
    INK,
    MOST_COLOURS,
    new_axes,
    short_names,
)
from kernelweave._outcomes.reporters.reporter import Colouring

PAGE_WIDTH = 9.0  # inches


def spread(
    by_split: pd.DataFrame,
    title: str,
    *,
    percent: bool,
    n_featured: float = np.inf,
    marks_zero: bool = True,
) -> Axes:
    """A row for each column: a dot for each split, and a bar at their mean.

    The first `n_featured` rows are coloured.
    """
    n_splits, n_rows = by_split.shape
    axes = new_axes(title, width=PAGE_WIDTH, height=0.9 + 0.33 * n_rows)
    offsets = np.linspace(-0.15, 0.15, n_splits) if n_splits > 1 else np.zeros(1)
    for row, (_, values) in enumerate(by_split.items()):
        colour = BLUE if row < n_featured else GREY
        mean = values.mean()
        axes.plot(values, row + offsets, "o", color=colour, alpha=0.55, ms=5, mew=0)
        axes.plot([mean, mean], [row - 0.3, row + 0.3], color=INK, lw=2)
    if marks_zero:
        axes.axvline(0, color=GREY, lw=0.8)
    if percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_yticks(range(n_rows), short_names(by_split.columns))
    axes.set_ylim(n_rows - 0.5, -0.5)
    axes.tick_params(left=False)
    axes.grid(axis="x", color="#e6e9ed")
    return axes


def bars(values: pd.Series, title: str) -> Axes:
    axes = new_axes(title, height=0.8 + 0.24 * len(values))
    axes.barh(range(len(values)), values, color=BLUE, height=0.65)
    axes.set_yticks(range(len(values)), short_names(values.index))
    axes.invert_yaxis()
    axes.locator_params(axis="x", nbins=4)
    axes.tick_params(left=False)
    return axes


def permutations(scores: pd.Series, observed: float, title: str) -> Axes:
    axes = new_axes(title, "permutations", height=2.6)
    axes.hist(scores.dropna(), bins=20, color=GREY)
    axes.axvline(observed, color=BLUE, lw=2)
    return axes


def by_size(by_split: pd.DataFrame, whole: float, title: str, *, percent: bool) -> Axes:
    """A dot for each split and size of panel, a line through the means, and one at `whole`."""
    axes = new_axes("number of features", title)
    sizes = list(by_split.columns)
    axes.plot(sizes, by_split.T.to_numpy(), "o", color=BLUE, alpha=0.3, ms=4, mew=0)
    axes.plot(sizes, by_split.mean(), "o-", color=BLUE)
    axes.axhline(whole, color=GREY, lw=0.8, ls="--")
    axes.set_xscale("log")
    axes.set_xticks(sizes, [str(size) for size in sizes])
    axes.minorticks_off()
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def stability(found: pd.Series, reference: pd.Series) -> Axes:
    axes = new_axes("number of clusters", "stability")
    axes.plot(found, "o-", color=BLUE, label="the data")
    axes.plot(reference, "o--", color=GREY, label="data without clusters")
    axes.set(xticks=found.index, ylim=(0, 1.03))
    axes.legend()
    return axes


def sample_map(points: Array, shares: Array, colouring: Colouring) -> Axes:
    """The samples on two axes, which have these `shares` of the variance."""
    axes = new_axes(
        f"component 1: {shares[0]:.0%} of the variance",
        f"component 2: {shares[1]:.0%} of the variance",
    )
    axes.set(xticks=[], yticks=[])
    x, y = points.T
    values = colouring.values
    names = colouring.names
    if names is not None and len(names) <= MOST_COLOURS:
        dots = []
        for code in range(len(names)):
            rows = values == code
            dots += axes.plot(x[rows], y[rows], "o", ms=4, alpha=0.7, mew=0)
        entries = short_names(names)
        axes.legend(dots, entries, loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0)
        return axes

    unknown = np.isnan(values)
    axes.plot(x[unknown], y[unknown], "o", color="#d3d8de", ms=4, mew=0, zorder=0)
    colours = "viridis" if names is None else "turbo"
    cloud = axes.scatter(x, y, s=16, c=values, cmap=colours, alpha=0.8, lw=0)
    if names is None:
        axes.figure.colorbar(cloud, label=colouring.title)
    return axes
