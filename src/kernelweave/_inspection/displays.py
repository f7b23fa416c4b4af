"""Plots of the explanations, in the style of scikit-learn's Display objects."""

from typing import Any, Self

import numpy as np
import pandas as pd

from kernelweave._extras import require
from kernelweave._inspection.explanation import explain
from kernelweave._inspection.importance import feature_importance, view_importance, weight_stability


class _BarDisplay:
    """After `plot`, `ax_`, `figure_` and `bars_` hold what was drawn."""

    def _draw(self, values: pd.Series, label: str, ax: Any, style: dict[str, Any]) -> Self:
        if ax is None:
            pyplot = require("matplotlib.pyplot", "plot", "Plotting")
            ax = pyplot.subplots(figsize=(6, 1.2 + 0.3 * len(values)), layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        self.bars_ = ax.barh(np.arange(len(values)), values.to_numpy(), **{"alpha": 0.6, **style})
        # Dollar signs in a name must not start a formula.
        ax.set_yticks(np.arange(len(values)), list(values.index), parse_math=False)
        ax.set_ylim(len(values) - 0.5, -0.5)
        ax.set_xlabel(label, parse_math=False)
        ax.axvline(0, color="black", linewidth=0.8)
        return self

    def _draw_means(self, frame: pd.DataFrame, label: str, ax: Any, style: dict[str, Any]) -> Self:
        """A bar for each column's mean, and a dot for each of its values."""
        means = frame.mean().sort_values(ascending=False)
        self._draw(means, label, ax, style)
        for row, name in enumerate(means.index):
            heights = row + np.linspace(-0.2, 0.2, len(frame))
            self.ax_.plot(frame[name], heights, ".", color="black", markersize=4)
        return self


class ViewImportanceDisplay(_BarDisplay):
    """The result of `view_importance`: a bar for each view's mean, and a dot for each fold."""

    def __init__(self, importances: pd.DataFrame) -> None:
        self.importances = importances

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, ax: Any = None, **options: Any
    ) -> Self:
        return cls(view_importance(estimator, X, y, **options)).plot(ax)

    def plot(self, ax: Any = None, **style: Any) -> Self:
        return self._draw_means(self.importances, "Held-out score lost without the view", ax, style)


class WeightStabilityDisplay(_BarDisplay):
    """The result of `weight_stability`: a bar for each view's mean, and a dot for each resample."""

    def __init__(self, weights: pd.DataFrame) -> None:
        self.weights = weights

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any = None, *, ax: Any = None, **options: Any
    ) -> Self:
        return cls(weight_stability(estimator, X, y, **options)).plot(ax)

    def plot(self, ax: Any = None, **style: Any) -> Self:
        return self._draw_means(self.weights, "Share of the kernel weight", ax, style)


class FeatureImportanceDisplay(_BarDisplay):
    """The leading features from `feature_importance`."""

    def __init__(self, importances: pd.Series) -> None:
        self.importances = importances

    @classmethod
    def from_estimator(
        cls, model: Any, X: Any, view: str, *, top: int = 15, ax: Any = None, **options: Any
    ) -> Self:
        return cls(feature_importance(model, X, view, **options)).plot(ax, top=top)

    def plot(self, ax: Any = None, *, top: int = 15, **style: Any) -> Self:
        label = f"Effect on the score from {self.importances.name}"
        return self._draw(self.importances.nlargest(top), label, ax, style)


class ExplanationDisplay(_BarDisplay):
    """One row of `explain`: its largest parts, and the sum of the others."""

    def __init__(self, parts: pd.Series) -> None:
        self.parts = parts

    @classmethod
    def from_estimator(
        cls, model: Any, X: Any, *, row: int = 0, top: int = 10, ax: Any = None, **options: Any
    ) -> Self:
        """`row` is a position in X."""
        return cls(explain(model, X, **options).iloc[row]).plot(ax, top=top)

    def plot(self, ax: Any = None, *, top: int = 10, **style: Any) -> Self:
        parts = self.parts[self.parts != 0].sort_values(key=abs, ascending=False)
        shown, rest = parts.iloc[:top].rename(str), parts.iloc[top:]
        if len(rest):
            shown[f"{len(rest):,} other features"] = rest.sum()
        colours = np.where(shown > 0, "tab:red", "tab:blue")
        return self._draw(
            shown, f"Part in the score of {parts.name}", ax, {"color": colours} | style
        )
