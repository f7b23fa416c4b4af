"""Plots of the explanations, in the style of scikit-learn's Display objects."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from kernelweave._estimators.base import Estimator
from kernelweave._estimators.docstrings import DRAWN, PLOTTING, documented
from kernelweave._extras import require
from kernelweave._inspection.explanation import explain
from kernelweave._inspection.importance import feature_importance
from kernelweave._inspection.refitting import view_importance, weight_stability

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _BarDisplay:
    """A plot of horizontal bars. After `plot`, `ax_`, `figure_` and `bars_` hold what was drawn."""

    def _draw(
        self, values: pd.Series, label: str, ax: "Axes | None", style: dict[str, Any]
    ) -> Self:
        if ax is None:
            pyplot = require("matplotlib.pyplot", "plot", "Plotting")
            height = 1.2 + 0.3 * len(values)
            ax = pyplot.figure(figsize=(6, height), layout="constrained").add_subplot()
        rows = np.arange(len(values))
        style = {"alpha": 0.6} | style
        self.ax_ = ax
        self.figure_ = ax.figure
        self.bars_ = ax.barh(rows, values.to_numpy(), **style)
        # Dollar signs in a name must not start a formula.
        ax.set_yticks(rows, list(values.index), parse_math=False)
        ax.set_ylim(len(values) - 0.5, -0.5)
        ax.set_xlabel(label, parse_math=False)
        ax.axvline(0, color="black", linewidth=0.8)
        return self

    def _draw_means(
        self, frame: pd.DataFrame, label: str, ax: "Axes | None", style: dict[str, Any]
    ) -> Self:
        """Draw a bar for each column's mean, and a dot for each of its values."""
        means = frame.mean().sort_values(ascending=False)
        self._draw(means, label, ax, style)
        for row, name in enumerate(means.index):
            heights = row + np.linspace(-0.2, 0.2, len(frame))
            self.ax_.plot(frame[name], heights, ".", color="black", markersize=4)
        return self


@documented(PLOTTING, DRAWN)
class ViewImportanceDisplay(_BarDisplay):
    """A plot of `view_importance`: a bar for each view's mean, and a dot for each fold.

    Parameters
    ----------
    importances : DataFrame of shape (n_folds, n_views)
        The result of `view_importance`, which is kept as an attribute of this name.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> views = {"sepal": [0, 1], "petal": [2, 3]}
    >>> model = kw.MKMEDClassifier(views, kernels="rbf", c=4)
    >>> display = kw.inspection.ViewImportanceDisplay.from_estimator(model, X, y, cv=2)
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['petal', 'sepal']
    """

    def __init__(self, importances: pd.DataFrame) -> None:
        self.importances = importances

    @classmethod
    @documented(PLOTTING)
    def from_estimator(
        cls, estimator: Estimator, X: Any, y: Any, *, ax: "Axes | None" = None, **options: Any
    ) -> Self:
        """Compute `view_importance`, and plot it.

        Parameters
        ----------
        estimator : estimator
            A kernelweave estimator with at least two views, which is cloned for each fit.
        X : array-like, sparse matrix, data frame or dict
            The rows, as for the estimator's `fit`.
        y : array-like
            The labels, as for the estimator's `fit`.
        **options : dict
            Further arguments of `view_importance`, such as `groups` and `cv`.

        Returns
        -------
        display : ViewImportanceDisplay
            The display, which holds what was drawn.
        """
        return cls(view_importance(estimator, X, y, **options)).plot(ax)

    @documented(PLOTTING)
    def plot(self, ax: "Axes | None" = None, **style: Any) -> Self:
        """Draw the views, the most important first.

        Returns
        -------
        display : ViewImportanceDisplay
            The display, which holds what was drawn.
        """
        return self._draw_means(self.importances, "Held-out score lost without the view", ax, style)


@documented(PLOTTING, DRAWN)
class WeightStabilityDisplay(_BarDisplay):
    """A plot of `weight_stability`: a bar for each view's mean, and a dot for each resample.

    Parameters
    ----------
    weights : DataFrame of shape (n_resamples, n_views)
        The result of `weight_stability`, which is kept as an attribute of this name.

    Examples
    --------
    >>> import kernelweave as kw
    >>> import pandas as pd
    >>> weights = pd.DataFrame({"rna": [0.7, 0.6, 0.8], "protein": [0.3, 0.4, 0.2]})
    >>> display = kw.inspection.WeightStabilityDisplay(weights).plot(color="grey")
    >>> display.bars_.datavalues.round(1)
    array([0.7, 0.3])
    """

    def __init__(self, weights: pd.DataFrame) -> None:
        self.weights = weights

    @classmethod
    @documented(PLOTTING)
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Any,
        y: Any = None,
        *,
        ax: "Axes | None" = None,
        **options: Any,
    ) -> Self:
        """Compute `weight_stability`, and plot it.

        Parameters
        ----------
        estimator : estimator
            A kernelweave estimator, which is cloned for each fit.
        X : array-like, sparse matrix, data frame or dict
            The rows, as for the estimator's `fit`.
        y : array-like, default=None
            The labels, if the estimator needs any.
        **options : dict
            Further arguments of `weight_stability`, such as `groups` and `n_resamples`.

        Returns
        -------
        display : WeightStabilityDisplay
            The display, which holds what was drawn.
        """
        return cls(weight_stability(estimator, X, y, **options)).plot(ax)

    @documented(PLOTTING)
    def plot(self, ax: "Axes | None" = None, **style: Any) -> Self:
        """Draw the views, the heaviest first.

        Returns
        -------
        display : WeightStabilityDisplay
            The display, which holds what was drawn.
        """
        return self._draw_means(self.weights, "Share of the kernel weight", ax, style)


@documented(PLOTTING, DRAWN)
class FeatureImportanceDisplay(_BarDisplay):
    """A plot of the leading features from `feature_importance`.

    Parameters
    ----------
    importances : Series
        The result of `feature_importance`, which is kept as an attribute of this name.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = kw.MKMEDClassifier(kernels="rbf").fit(X, y)
    >>> display = kw.inspection.FeatureImportanceDisplay.from_estimator(model, X, "all", top=3)
    >>> len(display.bars_)
    3
    """

    def __init__(self, importances: pd.Series) -> None:
        self.importances = importances

    @classmethod
    @documented(PLOTTING)
    def from_estimator(
        cls,
        model: Estimator,
        X: Any,
        view: str,
        *,
        top: int = 15,
        ax: "Axes | None" = None,
        **options: Any,
    ) -> Self:
        """Compute `feature_importance`, and plot it.

        Parameters
        ----------
        model : estimator
            A fitted kernelweave estimator that has scores.
        X : array-like, sparse matrix, data frame or dict
            The rows, as for the model's `predict`.
        view : str
            The name of the view whose features are shown.
        top : int, default=15
            The number of features to show.
        **options : dict
            Further arguments of `feature_importance`, such as `max_rows`.

        Returns
        -------
        display : FeatureImportanceDisplay
            The display, which holds what was drawn.
        """
        return cls(feature_importance(model, X, view, **options)).plot(ax, top=top)

    @documented(PLOTTING)
    def plot(self, ax: "Axes | None" = None, *, top: int = 15, **style: Any) -> Self:
        """Draw the leading features, the most important first.

        Parameters
        ----------
        top : int, default=15
            The number of features to show.

        Returns
        -------
        display : FeatureImportanceDisplay
            The display, which holds what was drawn.
        """
        label = f"Effect on the score from {self.importances.name}"
        return self._draw(self.importances.nlargest(top), label, ax, style)


@documented(PLOTTING, DRAWN)
class ExplanationDisplay(_BarDisplay):
    """A plot of one row of `explain`: its largest parts, and the sum of the others.

    Parameters
    ----------
    parts : Series
        One row of the result of `explain`, which is kept as an attribute of this name.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = kw.MKMEDClassifier(kernels="rbf").fit(X, y)
    >>> display = kw.inspection.ExplanationDisplay.from_estimator(model, X[:1], top=2, target=0)
    >>> display.ax_.get_yticklabels()[-1].get_text()
    '2 other features'
    """

    def __init__(self, parts: pd.Series) -> None:
        self.parts = parts

    @classmethod
    @documented(PLOTTING)
    def from_estimator(
        cls,
        model: Estimator,
        X: Any,
        *,
        row: int = 0,
        top: int = 10,
        ax: "Axes | None" = None,
        **options: Any,
    ) -> Self:
        """Compute `explain`, and plot one of its rows.

        Parameters
        ----------
        model : estimator
            A fitted kernelweave estimator that has scores.
        X : array-like, sparse matrix, data frame or dict
            The rows, as for the model's `predict`.
        row : int, default=0
            The position in X of the row to show.
        top : int, default=10
            The number of features that get a bar of their own.
        **options : dict
            Further arguments of `explain`, such as `target`.

        Returns
        -------
        display : ExplanationDisplay
            The display, which holds what was drawn.
        """
        return cls(explain(model, X, **options).iloc[row]).plot(ax, top=top)

    @documented(PLOTTING)
    def plot(self, ax: "Axes | None" = None, *, top: int = 10, **style: Any) -> Self:
        """Draw the largest parts, in red if they raise the score and in blue if they lower it.

        Parameters
        ----------
        top : int, default=10
            The number of features that get a bar of their own.

        Returns
        -------
        display : ExplanationDisplay
            The display, which holds what was drawn.
        """
        parts = self.parts.astype(float)  # a text's may be sparse
        parts = parts[parts != 0].sort_values(key=abs, ascending=False)
        shown = parts.iloc[:top].rename(str)
        rest = parts.iloc[top:]
        if len(rest):
            shown[f"{len(rest):,} other features"] = rest.sum()
        colours = np.where(shown > 0, "tab:red", "tab:blue")
        label = f"Part in the score of {parts.name}"
        return self._draw(shown, label, ax, {"color": colours} | style)
