"""The outcome of an evaluation, as tables, as text and as JSON data."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._evaluation.baselines import AVERAGE
from kernelweave._evaluation.difference import Difference
from kernelweave._evaluation.splits import Split

TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro-F1",
    "auc": "AUC",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
}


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


def cells(result: Evaluation) -> pd.DataFrame:
    """Each mean with its spread, as text."""
    summary = result.summary
    return pd.DataFrame(
        {
            TITLES[metric]: [
                shown(metric, mean) + ("" if np.isnan(std) else f" ± {shown(metric, std, '')}")
                for mean, std in zip(summary[metric], summary[f"{metric}_std"], strict=True)
            ]
            for metric in metric_names(result)
        },
        summary.index,
    )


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
