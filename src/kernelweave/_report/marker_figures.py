"""The figures of a signature."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from kernelweave._outcomes.reporters.drawing import (
    BLUE,
    GREY,
    INK,
    MOST_COLOURS,
    new_axes,
    short_names,
)
from kernelweave._outcomes.reporters.effects import Effect
from kernelweave._outcomes.reporters.reporter import Colouring
from kernelweave._report.figures import PAGE_WIDTH

_DARKEST = 2.5  # standard deviations
_GAP = "#d3d8de"


def effects(table: pd.DataFrame, effect: Effect) -> Axes:
    """A forest plot: a dot at each feature's effect, and a line for its interval."""
    axes = new_axes(effect.title, height=max(0.8 + 0.24 * len(table), 2))
    rows = np.arange(len(table))
    finite = table[["effect", "lower", "upper"]].replace([np.inf, -np.inf], np.nan)
    axes.hlines(rows, finite["lower"], finite["upper"], color=BLUE)
    axes.plot(finite["effect"], rows, "o", color=BLUE, ms=5)
    axes.axvline(effect.neutral, color=GREY, lw=0.8)
    if effect.is_ratio:
        axes.set_xscale("log")
        is_narrow = finite["upper"].max() < 100 * finite["lower"].min()
        axes.xaxis.set_major_locator(LogLocator(base=2 if is_narrow else 10))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_yticks(rows, short_names(table["feature"]))
    classes = table["direction"].str.partition(" ")[2]
    if classes.nunique() > 1:
        axes.secondary_yaxis("right").set_yticks(rows, short_names(classes))
    elif not effect.is_ratio:
        axes.set_xlabel(f"{effect.title} {short_names(classes)[0]}")
    axes.set_ylim(len(table) - 0.5, -0.5)
    axes.tick_params(left=False)
    return axes


def heat_map(scores: pd.DataFrame, labels: Colouring) -> Axes:
    """A row for each column of standard `scores`, under a strip of the samples' sorted `labels`."""
    n_samples, n_features = scores.shape
    axes = new_axes("", width=PAGE_WIDTH, height=max(1.2 + 0.22 * n_features, 2))
    colours = colormaps["RdBu_r"].with_extremes(bad=_GAP)
    draw = partial(axes.imshow, aspect="auto", interpolation="none")
    image = draw(scores.to_numpy().T, colours, vmin=-_DARKEST, vmax=_DARKEST)
    axes.figure.colorbar(image, label="standard deviations", pad=0.02, aspect=12)

    has_few_classes = labels.names is not None and len(labels.names) <= MOST_COLOURS
    colours = colormaps["tab10" if has_few_classes else "viridis"].with_extremes(bad=_GAP)
    limits = Normalize(-0.5, MOST_COLOURS - 0.5) if has_few_classes else None
    strip = (-0.5, n_samples - 0.5, -0.7, -1.3)
    draw(labels.values[None], colours, limits, extent=strip)
    axes.set_ylim(n_features - 0.5, -1.3)
    axes.set_yticks(range(n_features), short_names(scores.columns))
    axes.spines[:].set_visible(False)
    axes.tick_params(left=False, bottom=False, labelbottom=False, labeltop=True)
    _name_samples(axes, labels)
    return axes


def _name_samples(axes: Axes, labels: Colouring) -> None:
    """Each class above its samples, or a few values of a quantity."""
    if labels.names is None:
        known = np.flatnonzero(~np.isnan(labels.values))
        places = np.unique(np.quantile(known, np.linspace(0, 1, 5)).astype(int))
        axes.set_xticks(places, [f"{value:.3g}" for value in labels.values[places]])
        axes.xaxis.set_label_position("top")
        axes.set_xlabel(labels.title)
        return
    codes, starts, sizes = np.unique(labels.values, return_index=True, return_counts=True)
    names = short_names(labels.names[codes])
    # About a hundred letters fit across the figure.
    is_crowded = any(
        len(name) > 80 * size / sizes.sum() for name, size in zip(names, sizes, strict=True)
    )
    axes.set_xticks(starts + (sizes - 1) / 2, names, rotation=90 if is_crowded else 0)
    if is_crowded:
        figure = axes.figure
        assert isinstance(figure, Figure)
        figure.set_figheight(figure.get_figheight() + 0.08 * max(map(len, names)))
    for start in starts[1:]:
        axes.axvline(start - 0.5, color=INK, lw=0.8)
