"""The scores that `evaluate` reports: their names, ranges and units."""

from dataclasses import dataclass

import numpy as np

from kernelweave._checks import listing


@dataclass(frozen=True)
class Metric:
    """A share lies from 0 to 1. Otherwise the distance from `best` is an error, of any size."""

    title: str
    best: float = 1.0
    is_share: bool = True
    percent: bool = False
    in_table: bool = True

    @property
    def sign(self) -> int:
        return 1 if self.best else -1

    def shown(self, value: float, unit: str = "%") -> str:
        if np.isnan(value):
            return "n/a"
        if self.percent:
            return f"{100 * value:.1f}{unit}"
        return f"{value:.3f}" if self.is_share or self.best else f"{value:.4g}"

    def change(self, value: float) -> str:
        if self.percent:
            return f"{100 * value:+.1f}"
        return f"{value:+.3f}" if self.is_share or self.best else f"{value:+.4g}"

    @property
    def unit_of_change(self) -> str:
        return f"points of {self.title}" if self.percent else f"in {self.title}"


METRICS = {
    "accuracy": Metric("accuracy", percent=True),
    "balanced_accuracy": Metric("balanced accuracy", percent=True),
    "macro_f1": Metric("macro-F1"),
    "auc": Metric("AUC"),
    "sensitivity": Metric("sensitivity", percent=True, in_table=False),
    "specificity": Metric("specificity", percent=True, in_table=False),
    "precision": Metric("precision", percent=True, in_table=False),
    "average_precision": Metric("average precision", in_table=False),
    "r2": Metric("R²", is_share=False),
    "rmse": Metric("RMSE", best=0, is_share=False),
    "mae": Metric("MAE", best=0, is_share=False),
    "c_index": Metric("Harrell's C"),
    "uno_c": Metric("Uno's C"),
    "brier": Metric("Brier score", best=0, is_share=False),
}
_IN_SCIKIT_LEARN = {
    "roc_auc": "auc",
    "roc_auc_ovr": "auc",
    "f1_macro": "macro_f1",
    "recall": "sensitivity",
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_absolute_error": "mae",
}


def metric_named(name: object, offered: list[str]) -> str:
    spelled = str(name).lower().replace("-", "_").replace(" ", "_")
    if (metric := _IN_SCIKIT_LEARN.get(spelled, spelled)) not in offered:
        raise ValueError(f"metric={name!r} is not one of this task's: {listing(offered, 20)}.")
    return metric
