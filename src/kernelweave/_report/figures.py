"""The report's figures, as SVG in which text stays text."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, precision_recall_curve, roc_curve

from kernelweave._arrays import Array
from kernelweave._outcomes.censoring import kaplan_meier, life_table
from kernelweave._outcomes.ranking import area_under_roc

_BLUE, _GREY, _INK = "#1f63a8", "#8a929b", "#1d232a"
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a name may hold dollar signs
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "legend.frameon": False,
    "legend.fontsize": 9,
}
_SQUARE, _WIDE = (4.5, 4.0), 9.0
# Beyond these, a legend or the counts in a matrix cannot be read.
_MOST_COLOURS, _MOST_COUNTED, _LONGEST_NAME, _MOST_POINTS = 10, 12, 28, 1500


@contextmanager
def styled() -> Iterator[None]:
    """Figures are made and rendered within this, whatever the user's own settings."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        yield


def as_svg(axes: Axes, name: str) -> str:
    text = io.StringIO()
    with mpl.rc_context({"svg.hashsalt": name}):
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        axes.figure.savefig(text, format="svg", metadata=metadata)  # type: ignore[union-attr]
    return text.getvalue()[text.getvalue().index("<svg") :]


def _axes(size: tuple[float, float], x_title: str, y_title: str = "") -> Axes:
    return Figure(size, layout="constrained").add_subplot(xlabel=x_title, ylabel=y_title)


def _short(names: Any) -> list[str]:
    texts = ["".join(sign if sign.isprintable() else " " for sign in str(name)) for name in names]
    return [t if len(t) <= _LONGEST_NAME else f"{t[: _LONGEST_NAME - 1]}…" for t in texts]


def spread(
    by_split: pd.DataFrame, title: str, percent: bool, featured: float = np.inf, zero: bool = True
) -> Axes:
    """A row for each column: a dot for each split, and a bar at their mean.

    The first `featured` rows are coloured, and `zero` draws a line at 0.
    """
    axes = _axes((_WIDE, 0.9 + 0.33 * by_split.shape[1]), title)
    offsets = np.linspace(-0.15, 0.15, len(by_split)) * (len(by_split) > 1)
    for row, (_, values) in enumerate(by_split.items()):
        colour = _BLUE if row < featured else _GREY
        axes.plot(values, row + offsets, "o", color=colour, alpha=0.55, ms=5, mew=0)
        axes.plot([values.mean()] * 2, [row - 0.3, row + 0.3], color=_INK, lw=2)
    if zero:
        axes.axvline(0, color=_GREY, lw=0.8)
    if percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_yticks(range(by_split.shape[1]), _short(by_split.columns))
    axes.set_ylim(by_split.shape[1] - 0.5, -0.5)
    axes.tick_params(left=False)
    axes.grid(axis="x", color="#e6e9ed")
    return axes


def bars(values: pd.Series, title: str) -> Axes:
    axes = _axes((_SQUARE[0], 0.8 + 0.24 * len(values)), title)
    axes.barh(range(len(values)), values, color=_BLUE, height=0.65)
    axes.set_yticks(range(len(values)), _short(values.index))
    axes.invert_yaxis()
    axes.locator_params(axis="x", nbins=4)
    axes.tick_params(left=False)
    return axes


def confusion(truth: Array, predicted: Array, classes: Array) -> Axes:
    counts = confusion_matrix(truth, predicted, labels=np.arange(len(classes)))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes = _axes(_SQUARE, "predicted", "true")
    if len(classes) > _MOST_COUNTED:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    else:
        edges = np.arange(len(classes) + 1) - 0.5
        axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1)
        axes.invert_yaxis()
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else _INK
            size = 10 if len(classes) < 7 else 7
            axes.text(column, row, str(count), ha="center", va="center", color=colour, size=size)
    ticks = np.arange(0, len(classes), -(-len(classes) // 15))
    names = _short(classes[ticks])
    slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if len("".join(names)) > 30 else {}
    axes.set_xticks(ticks, names, **slant)
    axes.set_yticks(ticks, names)
    return axes


def roc(truth: Array, probabilities: Array, classes: Array, codes: Sequence[int]) -> Axes:
    axes = _unit_square("false positive rate", "true positive rate")
    shown = [k for k in codes if 0 < (truth == k).mean() < 1]
    many: dict[str, Any] = {"color": _BLUE, "alpha": 0.3} if len(shown) > _MOST_COLOURS else {}
    lines, names = [], []
    for k, name in zip(shown, _short(classes[shown]), strict=True):
        lines += axes.plot(*roc_curve(truth == k, probabilities[:, k])[:2], lw=1.5, **many)
        names.append(f"{name} ({area_under_roc(truth == k, probabilities[:, k]):.2f})")
    if lines and not many:
        axes.legend(lines, names, loc="lower right", title="class (AUC)")
    return axes


def precision_recall(is_positive: Array, probabilities: Array) -> Axes:
    axes = _unit_square("recall, or sensitivity", "precision", [is_positive.mean()] * 2)
    precision, recall, _ = precision_recall_curve(is_positive, probabilities)
    axes.step(recall, precision, where="post", color=_BLUE, lw=1.5)
    return axes


def calibration(happened: Array, stated: Array) -> Axes:
    bins = int(np.clip(len(stated) // 25, 2, 10))
    observed, expected = calibration_curve(
        happened, stated.clip(0, 1), pos_label=True, n_bins=bins, strategy="quantile"
    )
    axes = _unit_square("stated probability", "share that came true")
    axes.plot(expected, observed, "o-", color=_BLUE)
    return axes


def _unit_square(x_title: str, y_title: str, dashed: Sequence[float] = (0, 1)) -> Axes:
    axes = _axes(_SQUARE, x_title, y_title)
    axes.plot([0, 1], dashed, color=_GREY, lw=0.8, ls="--")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return axes


def agreement(truth: Array, predicted: Array) -> Axes:
    axes = _axes(_SQUARE, "true", "predicted")
    step = -(-len(truth) // _MOST_POINTS)
    axes.plot([truth.min(), truth.max()], [truth.min(), truth.max()], color=_GREY, lw=0.8, ls="--")
    axes.plot(truth[::step], predicted[::step], "o", color=_BLUE, alpha=0.5, ms=4, mew=0)
    return axes


def permutations(scores: pd.Series, observed: float, title: str) -> Axes:
    axes = _axes((_SQUARE[0], 2.6), title, "permutations")
    axes.hist(scores.dropna(), 20, color=_GREY)
    axes.axvline(observed, color=_BLUE, lw=2)
    return axes


def by_size(by_split: pd.DataFrame, whole: float, title: str, percent: bool) -> Axes:
    """A column for each size of panel: a dot for each split, and a line through the means."""
    axes, sizes = _axes(_SQUARE, "number of features", title), list(by_split.columns)
    axes.plot(sizes, by_split.T.to_numpy(), "o", color=_BLUE, alpha=0.3, ms=4, mew=0)
    axes.plot(sizes, by_split.mean(), "o-", color=_BLUE)
    axes.axhline(whole, color=_GREY, lw=0.8, ls="--")
    axes.set_xscale("log")
    axes.set_xticks(sizes, list(map(str, sizes)))
    axes.minorticks_off()
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def stability(found: pd.Series, reference: pd.Series) -> Axes:
    axes = _axes(_SQUARE, "number of clusters", "stability")
    axes.plot(found, "o-", color=_BLUE, label="the data")
    axes.plot(reference, "o--", color=_GREY, label="data without clusters")
    axes.set(xticks=found.index, ylim=(0, 1.03))
    axes.legend()
    return axes


def survival_curves(values: Array, codes: Array, names: Array) -> Axes:
    """Kaplan-Meier curves of some groups, above their numbers at risk."""
    groups, last = np.unique(codes), values[:, 0].max() or 1
    heights = [3.4, 0.25 * len(groups)]
    figure = Figure((_SQUARE[0], sum(heights) + 0.5), layout="constrained")
    axes, table = figure.subplots(2, height_ratios=heights)
    ticks = (ticks := np.array(MaxNLocator(5).tick_values(0, last)))[ticks <= last]
    for row, code in enumerate(groups):
        own = values[codes == code]
        times = np.unique(np.r_[0, own[:, 0]])
        times = np.r_[times[:: -(-len(times) // _MOST_POINTS)], times[-1]]
        (line,) = axes.step(times, kaplan_meier(own, times), where="post", lw=1.5)
        censored = times[np.isin(times, own[own[:, 1] == 0, 0])]
        axes.plot(censored, kaplan_meier(own, censored), "|", color=line.get_color(), ms=5)
        for time, count in zip(ticks, life_table(own, ticks)[0], strict=True):
            table.text(time, row, f"{count:.0f}", ha="center", va="center", size=9)
    limits = -0.06 * last, 1.04 * last
    axes.set(
        xlabel="time", ylabel="share without the event", xticks=ticks, xlim=limits, ylim=(0, 1.03)
    )
    table.set(xlim=limits, ylim=(len(groups) - 0.5, -0.5), xticks=[], frame_on=False)
    table.set_title("number at risk", size=9, loc="left")
    table.tick_params(left=False, labelsize=9)
    table.set_yticks(range(len(groups)), _short(names[groups]))
    for row, label in enumerate(table.get_yticklabels()):
        label.set_color(f"C{row}")
    return axes


def sample_map(points: Array, shares: Array, values: Array, classes: Any, title: str = "") -> Axes:
    """`values` holds class codes or, if there are no classes, numbers; NaN is drawn in grey."""
    titles = (f"component {k}: {share:.0%} of the variance" for k, share in enumerate(shares, 1))
    axes = _axes(_SQUARE, *titles)
    axes.set(xticks=[], yticks=[])
    if 0 < len(classes) <= _MOST_COLOURS:
        dots = [
            axes.plot(*points[values == k].T, "o", ms=4, alpha=0.7, mew=0)[0]
            for k in range(len(classes))
        ]
        axes.legend(dots, _short(classes), loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0)
    else:
        colours = "turbo" if len(classes) else "viridis"
        axes.plot(*points[np.isnan(values)].T, "o", color="#d3d8de", ms=4, mew=0, zorder=0)
        cloud = axes.scatter(points[:, 0], points[:, 1], 16, values, cmap=colours, alpha=0.8, lw=0)
        if not len(classes):
            axes.figure.colorbar(cloud, label=title)
    return axes
