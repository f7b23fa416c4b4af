"""A score that `evaluate` reports: its title, range and units."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Metric:
    """How one score is read and written.

    A share lies from 0 to 1. Otherwise the distance from `best` is an error, which is
    `largest_error` at most.
    """

    title: str
    best: float = 1.0
    is_share: bool = True
    largest_error: float = np.inf
    percent: bool = False
    # The other metrics are about detecting one class, and get a sentence of their own.
    in_table: bool = True
    # Whether a split gives it wrongly if the split lacks a stratum, such as a rare class.
    needs_every_stratum: bool = False
    scikit_learn_names: tuple[str, ...] = ()
    # How an error is written, as it may be of any size.
    error_format: str = ".4g"

    @property
    def sign(self) -> int:
        """It is 1 if higher is better, and −1 if lower is."""
        return 1 if self.best else -1

    @property
    def span(self) -> float:
        """The distance between the best score and the worst."""
        return 1 if self.is_share else self.largest_error

    def near(self, value: float) -> Self:
        """The metric with every error to the decimal place of this one's third digit."""
        if not 1e-4 <= abs(value) < 1e7:
            return self
        decimals = max(2 - int(np.floor(np.log10(abs(value)))), 0)
        return replace(self, error_format=f".{decimals}f")

    def shown(self, value: float, unit: str = "%") -> str:
        if np.isnan(value):
            return "n/a"
        if self.percent:
            return f"{100 * value:.1f}{unit}"
        return f"{value:{self._format}}"

    def change(self, value: float) -> str:
        """A difference between two scores, with its sign."""
        if self.percent:
            return f"{100 * value:+.1f}"
        return f"{value:+{self._format}}"

    @property
    def unit_of_change(self) -> str:
        return f"points of {self.title}" if self.percent else f"in {self.title}"

    @property
    def _format(self) -> str:
        is_near_one = self.is_share or self.best != 0
        return ".3f" if is_near_one else self.error_format
