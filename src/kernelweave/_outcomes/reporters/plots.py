"""Figures of predictions against the truth. Importing this needs Matplotlib."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.calibration import calibration_curve
from sklearn.metrics import auc, confusion_matrix, precision_recall_curve, roc_curve

from kernelweave._arrays import Array
from kernelweave._outcomes.censoring import kaplan_meier, kaplan_meier_band, life_table
from kernelweave._outcomes.reporters.drawing import (
    BLUE,
    GREY,
    INK,
    MOST_COLOURS,
    WIDTH,
    new_axes,
    short_names,
)

# Beyond this many classes, the counts in a matrix cannot be read.
_MOST_COUNTED = 12
_MOST_TICKS = 15
_MOST_POINTS = 1500


def confusion(truth: Array, predicted: Array, classes: Array) -> Axes:
    counts = confusion_matrix(truth, predicted, labels=np.arange(len(classes)))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes = new_axes("predicted", "true")
    if len(classes) > _MOST_COUNTED:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    else:
        edges = np.arange(len(classes) + 1) - 0.5
        axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1)
        axes.invert_yaxis()
        size = 10 if len(classes) < 7 else 7
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else INK
            axes.text(column, row, str(count), ha="center", va="center", color=colour, size=size)
    ticks = np.arange(0, len(classes), ceil(len(classes) / _MOST_TICKS))
    names = short_names(classes[ticks])
    if len("".join(names)) > 30:
        axes.set_xticks(ticks, names, rotation=40, ha="right")
    else:
        axes.set_xticks(ticks, names)
    axes.set_yticks(ticks, names)
    return axes


def roc(members: Array, scores: Array, classes: Array) -> Axes:
    """A curve for each class, whose rows a column of `members` marks, against the rest."""
    axes = _unit_square("1 − specificity", "sensitivity")
    shown = np.flatnonzero(members.any(axis=0) & ~members.all(axis=0))
    lines = []
    entries = []
    for code, name in zip(shown, short_names(classes[shown]), strict=True):
        false_rates, true_rates, _ = roc_curve(members[:, code], scores[:, code])
        lines += axes.plot(false_rates, true_rates, lw=1.5)
        entries.append(f"{name} ({auc(false_rates, true_rates):.2f})")
    if len(lines) > MOST_COLOURS:
        for line in lines:
            line.set(color=BLUE, alpha=0.3)
    elif lines:
        axes.legend(lines, entries, loc="lower right", title="class to detect (AUC)")
    return axes


def precision_recall(is_positive: Array, probabilities: Array, positive: object) -> Axes:
    chance = is_positive.mean()
    (name,) = short_names([positive])
    axes = _unit_square(f"sensitivity for {name}", "precision", dashed=(chance, chance))
    precision, recall, _ = precision_recall_curve(is_positive, probabilities)
    axes.step(recall, precision, where="post", color=BLUE, lw=1.5)
    return axes


def calibration(happened: Array, stated: Array) -> Axes:
    n_bins = int(np.clip(len(stated) // 25, 2, 10))
    observed, expected = calibration_curve(
        happened, stated.clip(0, 1), pos_label=True, n_bins=n_bins, strategy="quantile"
    )
    axes = _unit_square("stated probability", "share that came true")
    axes.plot(expected, observed, "o-", color=BLUE)
    return axes


def _unit_square(x_title: str, y_title: str, dashed: tuple[float, float] = (0, 1)) -> Axes:
    """Axes from 0 to 1, with a dashed line between these heights at the left and the right."""
    axes = new_axes(x_title, y_title)
    axes.plot([0, 1], dashed, color=GREY, lw=0.8, ls="--")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return axes


def predicted_against_true(truth: Array, predicted: Array) -> Axes:
    axes = new_axes("true", "predicted")
    ends = [truth.min(), truth.max()]
    axes.plot(ends, ends, color=GREY, lw=0.8, ls="--")
    step = ceil(len(truth) / _MOST_POINTS)
    if step > 1:
        axes.set_title(f"one in {step:,} of {len(truth):,} predictions", size=10, loc="right")
    axes.plot(truth[::step], predicted[::step], "o", color=BLUE, alpha=0.5, ms=4, mew=0)
    return axes


def survival_curves(
    values: Array, codes: Array, names: Array, colours: Sequence[str] | None = None
) -> Axes:
    """Kaplan-Meier curves of some groups, above their numbers at risk."""
    colours = colours or [f"C{code}" for code in range(len(names))]
    present = np.unique(codes)
    groups = [values[codes == code] for code in present]
    heights = [3.4, 0.25 * len(groups)]
    figure = Figure((WIDTH, sum(heights) + 0.5), layout="constrained")
    axes, table = figure.subplots(2, height_ratios=heights)

    last = values[:, 0].max() or 1
    limits = (-0.06 * last, 1.04 * last)
    ticks = np.array(MaxNLocator(5).tick_values(0, last))
    ticks = ticks[ticks <= last]
    for code, group in zip(present, groups, strict=True):
        _draw_kaplan_meier(axes, group, colours[code])
    axes.set(xlabel="time", xticks=ticks, xlim=limits)
    axes.set(ylabel="share without the event", ylim=(0, 1.03))

    for row, group in enumerate(groups):
        at_risk, _ = life_table(group, ticks)
        for time, count in zip(ticks, at_risk, strict=True):
            table.text(time, row, f"{count:.0f}", ha="center", va="center", size=9)
    table.set(xlim=limits, ylim=(len(groups) - 0.5, -0.5), xticks=[], frame_on=False)
    table.set_title("number at risk", size=9, loc="left")
    table.tick_params(left=False, labelsize=9)
    table.set_yticks(range(len(groups)), short_names(names[present]))
    for code, label in zip(present, table.get_yticklabels(), strict=True):
        label.set_color(colours[code])
    return axes


def _draw_kaplan_meier(axes: Axes, values: Array, colour: str) -> None:
    every_time = np.unique(np.append(0, values[:, 0]))
    step = ceil(len(every_time) / _MOST_POINTS)
    times = np.append(every_time[::step], every_time[-1])
    axes.step(times, kaplan_meier(values, times), where="post", color=colour, lw=1.5)
    lower, upper = kaplan_meier_band(values, times)
    axes.fill_between(times, lower, upper, step="post", color=colour, alpha=0.15, lw=0)
    censored = times[np.isin(times, values[values[:, 1] == 0, 0])]
    axes.plot(censored, kaplan_meier(values, censored), "|", color=colour, ms=5)
