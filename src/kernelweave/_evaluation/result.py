"""The outcome of an evaluation, as tables, as text and as JSON data."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from kernelweave._arrays import Array
from kernelweave._evaluation.baselines import AVERAGE
from kernelweave._evaluation.splits import Split

_LEVEL = 0.95
TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro-F1",
    "auc": "AUC",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
}


@dataclass
class Difference:
    """How much better a method is than `baseline`, in accuracy or R², with a 95% interval."""

    baseline: str
    mean: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return "better" if self.low > 0 else "worse" if self.high < 0 else "no clear difference"


def paired_difference(
    baseline: str, by_split: list[Array], units: list[Array], tested_per_trained: float
) -> Difference:
    """From each tested sample's difference in gain; `units` holds its group, or its own number.

    Splits share training rows, so their variance takes Nadeau and Bengio's correction. A few
    splits can also agree by luck, so the interval is never narrower than that of the samples.
    """
    means = np.array([gains.mean() for gains in by_split])
    means = means[np.isfinite(means)]
    if not len(means):
        return Difference(baseline, np.nan, np.nan, np.nan)
    # However often a sample is tested, it is one piece of evidence.
    pooled = pd.Series(np.concatenate(by_split)).dropna()
    totals = (pooled - pooled.mean()).groupby(np.concatenate(units)[pooled.index]).sum()
    margins = [_margin((totals**2).sum() / len(pooled) ** 2, len(totals))]
    if len(means) > 1:
        variance = means.var() * (1 + len(means) * tested_per_trained) / len(means)
        margins.append(_margin(variance, len(means)))
    mean, margin = float(means.mean()), max(margins)
    return Difference(baseline, mean, mean - margin, mean + margin)


def _margin(plain_variance: float, count: int) -> float:
    if count < 2:
        return np.inf
    error = np.sqrt(plain_variance * count / (count - 1))
    return float(stats.t.ppf((1 + _LEVEL) / 2, count - 1) * error)


@dataclass(repr=False)
class Evaluation:
    """What `evaluate` measured. Printing it gives the comparison and the verdict.

    Attributes
    ----------
    scores : a frame with a row for each method and split, and a column for each metric
    summary : a frame with a row for each method: each metric's mean, and its `_std`
    predictions : the first method's prediction for each tested sample, in each split
    view_weights : the first method's shares of the views, with a row for each split
    differences : dict of method name to its difference from the best single view, with `baseline`,
        `mean`, `low`, `high` and `verdict`; empty if there is one view
    splits : the positions of the training and the test rows of each split
    """

    scores: pd.DataFrame
    predictions: pd.DataFrame
    view_weights: pd.DataFrame
    differences: dict[str, Difference]
    splits: list[Split]
    _protocol: str

    @property
    def summary(self) -> pd.DataFrame:
        by_method = self.scores.groupby("method", sort=False)[metric_names(self)]
        return by_method.mean().join(by_method.std().add_suffix("_std"))

    def __repr__(self) -> str:
        table = cells(self)
        rows = [["", *table.columns], *([name, *row] for name, row in table.iterrows())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        spread = ": mean ± standard deviation" if len(self.splits) > 1 else ""
        lines = [self._protocol + spread, ""]
        lines += ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if methods := [name for name in self.differences if name != AVERAGE]:
            lines += ["", *(f"{comparison(self, name)}: {answer(self, name)}." for name in methods)]
        if self.view_weights.shape[1] > 1:
            shares = (f"{view} {share:.2f}" for view, share in self.view_weights.mean().items())
            lines.append(f"View weights: {', '.join(shares)}")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """What `kernelweave evaluate --json` prints. The top level describes the first method."""
        methods = {name: _finite(row.to_dict()) for name, row in self.summary.iterrows()}
        for name, row in self.differences.items():
            methods[name]["against_best_view"] = _finite(asdict(row)) | {"verdict": row.verdict}
        first = next(iter(methods))
        return {
            "method": first,
            **methods[first],
            "protocol": self._protocol,
            "n_splits": len(self.splits),
            "view_weights": self.view_weights.mean().to_dict(),
            "methods": methods,
        }


def metric_names(result: Evaluation) -> list[str]:
    return [name for name in result.scores if name in TITLES]


def split_scores(result: Evaluation) -> pd.DataFrame:
    """The first metric, with a row for each split and a column for each method."""
    return result.scores.pivot(index="split", columns="method", values=metric_names(result)[0])


def cells(result: Evaluation) -> pd.DataFrame:
    """Each mean with its spread, as text."""
    summary, columns = result.summary, {}
    for metric in metric_names(result):
        columns[TITLES[metric]] = [
            shown(metric, mean) + ("" if np.isnan(std) else f" ± {shown(metric, std, '')}")
            for mean, std in zip(summary[metric], summary[f"{metric}_std"], strict=True)
        ]
    return pd.DataFrame(columns, summary.index)


def comparison(result: Evaluation, method: str) -> str:
    lead = result.differences[method]
    if metric_names(result)[0] == "accuracy":
        size = f"{100 * lead.mean:+.1f} points of accuracy"
        interval = f"{100 * lead.low:+.1f} to {100 * lead.high:+.1f}"
    else:
        size, interval = f"{lead.mean:+.3f} in R²", f"{lead.low:+.3f} to {lead.high:+.3f}"
    return f"{method} against {lead.baseline}, the best view: {size} (95% interval {interval})"


def answer(result: Evaluation, method: str) -> str:
    verdict = result.differences[method].verdict
    words = {"better": "combining views helps", "worse": "the best view alone does better"}
    return words.get(verdict, verdict)


def shown(metric: str, value: float, percent: str = "%") -> str:
    if np.isnan(value):
        return "n/a"
    if metric.endswith("accuracy"):
        return f"{100 * value:.1f}{percent}"
    return f"{value:.4g}" if metric in ("rmse", "mae") else f"{value:.3f}"


def _finite(values: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN."""
    return {
        name: None if isinstance(value, float) and not np.isfinite(value) else value
        for name, value in values.items()
    }
