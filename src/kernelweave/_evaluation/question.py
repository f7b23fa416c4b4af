"""What the user asks of an evaluation. The fields are the arguments of `evaluate`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kernelweave._transforms.reference import reference_names


@dataclass(frozen=True)
class HoldOut:
    """How rows are to be held out, if there is no separate test set."""

    folds: int | None = None
    repeats: int | None = None
    train_size: float | None = None
    splits: Any = None  # pairs of positions, or a splitter
    order: Any = None  # a date or a number for each row


@dataclass(frozen=True)
class Question:
    """What is to be measured, and compared with what."""

    metric: str | None = None
    baselines: bool = False
    reference: str | list[str] | None = None
    permutations: int = 0
    signature: bool | int | str = False
    threshold: Mapping[str, float] | None = None
    positive: object = None
    random_state: int = 0

    @property
    def reference_views(self) -> list[str]:
        return list(dict.fromkeys(reference_names(self.reference)))

    @property
    def reference_name(self) -> str:
        """What the reference's views are called together. It is empty if there are none."""
        return " + ".join(self.reference_views)
