"""All that a study found, and what follows from it. The result and the report draw on this."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._evaluation.baselines import AVERAGE
from kernelweave._evaluation.design import Design
from kernelweave._evaluation.metrics import METRICS
from kernelweave._evaluation.scoreboard import Difference, Scoreboard
from kernelweave._outcomes.outcome import Prediction

SIGNATURE = "signature"
SIGNIFICANCE = 0.05


@dataclass
class Findings:
    """`methods` names the rows that are not one view alone, of which the first `n_given` are the
    user's. `singles` has the other rows' views. `permuted` has the first method's scores under each
    permutation, and `is_stated` says that the user chose the `metric`.
    """

    design: Design
    board: Scoreboard
    is_stated: bool
    metric: str
    methods: list[str]
    n_given: int
    singles: dict[str, str]
    view_weights: pd.DataFrame
    permuted: pd.DataFrame
    reference: str | None = None
    first_model: Any = None
    thresholded: str | None = None
    threshold: float | None = None
    signature: pd.DataFrame | None = None
    panel_sizes: list[int] = field(default_factory=list)

    @property
    def first(self) -> str:
        return self.methods[0]

    @property
    def names(self) -> list[str]:
        return [*self.methods, *self.singles]

    @property
    def rivals(self) -> list[str]:
        own = self.first, AVERAGE, SIGNATURE, self.thresholded
        return [name for name in self.methods if name not in own]

    @property
    def lead(self) -> str:
        """The metric that the text and the report lead with."""
        fairer = self.board.outcome.fairer_metric(self.design.rows.targets.values)
        return self.metric if self.is_stated else fairer or self.metric

    @cached_property
    def means(self) -> pd.DataFrame:
        return pd.DataFrame(map(self.board.means, self.names), pd.Index(self.names, name="method"))

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return self.board.intervals(self.first)

    @cached_property
    def chance(self) -> dict[str, float]:
        return self.board.outcome.chance(np.concatenate(self.board.truths))

    @property
    def tested_metric(self) -> str:
        """What is compared with chance. Each interval errs upwards 2.5% of the time, so two may
        be tried: one tiny class can sink the mean AUC of a useful model.
        """
        if self.is_stated and self.metric in self.chance:
            return self.metric
        tried = list(self.chance)[: 1 if len(self.permuted) else 2]
        return next(filter(self._beats_chance, tried), tried[0])

    def _beats_chance(self, metric: str) -> bool:
        return bool(self.intervals[metric][0] > self.chance[metric])

    @cached_property
    def p_value(self) -> float | None:
        if not len(self.permuted):
            return None
        scores, observed = self.permuted[self.tested_metric], self.means[self.tested_metric].iloc[0]
        return float((1 + (~(scores < observed - 1e-12)).sum()) / (1 + len(scores)))

    @property
    def permutations_decide(self) -> bool:
        """Too few cannot reach a small enough p-value."""
        return 1 / (1 + len(self.permuted)) <= SIGNIFICANCE

    @property
    def above_chance(self) -> bool:
        if self.p_value is not None and self.permutations_decide:
            return self.p_value <= SIGNIFICANCE
        return self._beats_chance(self.tested_metric)

    def against_best_view(self, metric: str) -> dict[str, Difference]:
        if not self.singles:
            return {}
        best = self.board.best(list(self.singles), metric)
        return {name: self.board.difference(name, best, metric) for name in self.methods}

    def against_reference(self, metric: str) -> Difference | None:
        alone = [name for name, view in self.singles.items() if view == self.reference]
        return self.board.difference(self.first, alone[0], metric) if alone else None

    def by_split(self, names: dict[Any, Any], metric: str) -> pd.DataFrame:
        """A column for each key of `names`; one pooled row, if splits cannot give the metric."""
        if metric in self.board.undefined(self.first):
            return pd.DataFrame(
                {title: [self.board.means(key)[metric]] for title, key in names.items()}
            )
        return pd.DataFrame(
            {title: self.board.by_split(key)[metric] for title, key in names.items()}
        )

    def view_losses(self) -> pd.DataFrame:
        """What is lost without each view that was dropped."""
        dropped = {
            key[1]: key
            for key in self.board.predictions
            if isinstance(key, tuple) and key[0] == "without"
        }
        whole = self.by_split({0: self.first}, self.lead)[0]
        return self.by_split(dropped, self.lead).rsub(whole, axis=0) * METRICS[self.lead].sign

    def panel_scores(self, metric: str) -> pd.DataFrame:
        return self.by_split({size: ("panel", size) for size in self.panel_sizes}, metric)

    def add_threshold(self, target: tuple[str, float], thresholds: list[float]) -> None:
        """`thresholds` are each split's, on the probability of the second class."""
        self.thresholded = name = f"{self.first} at {100 * target[1]:g}% {target[0]}"
        self.board.predictions[name] = [
            Prediction((one.scores[:, 1] >= threshold).astype(int), one.scores, True)
            for one, threshold in zip(self.board.predictions[self.first], thresholds, strict=True)
        ]
        self.methods.insert(self.n_given, name)
        median = float(np.median(thresholds))
        self.threshold = median if self.board.outcome.positive else 1 - median  # type: ignore[attr-defined]

    def add_signature(self, table: pd.DataFrame, by_split: list[dict[Any, Prediction]]) -> None:
        self.signature, self.panel_sizes = table, [size for size in by_split[0] if size]
        for size in by_split[0]:
            self.board.predictions[("panel", size) if size else SIGNATURE] = [
                one[size] for one in by_split
            ]
        self.methods.insert(self.n_given, SIGNATURE)
