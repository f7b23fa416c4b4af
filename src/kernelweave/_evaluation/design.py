"""Which rows are held out, and how that is drawn again under permuted labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from kernelweave._checks import check_number, counted, listing, warn
from kernelweave._data.sampling import permuted_rows
from kernelweave._evaluation.rows import Rows
from kernelweave._evaluation.scoreboard import Scoreboard
from kernelweave._evaluation.splits import Split, checked, cross_validation, random_splits

_FOLDS, _RANDOM_SPLITS = 5, 10


@dataclass
class Design:
    """`draw` makes the splits from the strata, unless they were given."""

    rows: Rows
    splits: list[Split]
    description: str
    test: Rows | None = None
    draw: Callable[..., list[Split]] | None = None

    @classmethod
    def of(
        cls,
        rows: Rows,
        folds: int | None,
        repeats: int | None,
        train_size: float | None,
        splits: Any,
        test: Rows | None,
        seed: int,
    ) -> Self:
        ways = {"folds": folds, "train_size": train_size, "splits": splits, "test": test}
        if len(chosen := [name for name, value in ways.items() if value is not None]) > 1:
            raise ValueError(f"{listing(chosen)} are different ways to hold samples out. Give one.")
        if repeats is not None:
            check_number("repeats", repeats, at_least=1, whole=True)
            if splits is not None or test is not None:
                raise ValueError("repeats draws new splits, so it cannot be used with fixed ones.")
        if test is not None:
            everything = [(np.arange(len(rows)), np.arange(len(test)))]
            return cls(rows, everything, f"A separate test set of {len(test):,} samples", test)
        strata, groups, draw = rows.targets.strata, rows.targets.groups, None
        if splits is not None:
            if hasattr(splits, "split"):
                y = rows.targets.y
                splits = splits.split(np.zeros(len(rows)), strata if y.dtype.names else y, groups)
            splits = checked(splits, len(rows), groups)
            description = counted(len(splits), "given split")
        elif train_size is not None:
            repeats = repeats or _RANDOM_SPLITS
            draw = partial(
                random_splits, groups=groups, size=train_size, repeats=repeats, seed=seed
            )
            splits = draw(strata)
            size = np.mean([len(train) for train, _ in splits])
            description = f"{counted(repeats, 'random split')} with {size:,.0f} training samples"
        else:
            folds, repeats = _FOLDS if folds is None else folds, repeats or 1
            draw = partial(cross_validation, groups=groups, folds=folds, repeats=repeats, seed=seed)
            splits = draw(strata)
            description = f"{folds}-fold cross-validation" + f", {repeats} times" * (repeats > 1)
        description += ", groups kept whole" * (groups is not None)
        return cls(rows, splits, description, None, draw)

    def part(self, number: int) -> tuple[Rows, Rows]:
        train, test = self.splits[number]
        return self.rows.take(train, train), self.test or self.rows.take(test, train)

    def scoreboard(self) -> Scoreboard:
        targets: Any = (self.test or self.rows).targets
        truths = [targets.values[test] for _, test in self.splits]
        units = [
            test if targets.groups is None else targets.groups[test] for _, test in self.splits
        ]
        ratio = float(np.mean([len(test) / len(train) for train, test in self.splits]))
        return Scoreboard(targets.outcome, truths, units, ratio)

    def permuted(self, seed: int, number: int) -> Self:
        """Folds that were stratified by the true labels would be biased against these."""
        random = np.random.default_rng([seed, number])
        rows, test = (
            part
            and part.relabelled(permuted_rows(part.targets.values, part.targets.groups, random))
            for part in (self.rows, self.test)
        )
        assert rows is not None
        splits = self.draw(rows.targets.strata) if self.draw else self.splits
        return replace(self, rows=rows, splits=splits, test=test)

    def check_classes(self) -> None:
        outcome, strata = self.rows.targets.outcome, self.rows.targets.strata
        if not outcome.has_classes:
            return
        classes = np.arange(strata.max() + 1)
        trained = np.array([np.isin(classes, strata[rows]) for rows, _ in self.splits])
        if (trained.sum(axis=1) < 2).any():
            raise ValueError(
                "A split has only one class to train on. Each class needs at least two samples, "
                "in different groups if there are groups."
            )
        if len(untrained := np.flatnonzero(~trained.all(axis=0))):
            names = listing(outcome.decode(untrained))
            warn(f"Some splits have no training sample of {names}, and cannot predict them.")
        if self.test is None and len(self.splits) > 1:
            absent = np.sum([~np.isin(classes, strata[rows]) for _, rows in self.splits], axis=0)
            if absent[rare := absent.argmax()]:
                warn(
                    f"The class {listing(outcome.decode(classes[[rare]]))} is absent from "
                    f"{absent[rare]} of the {len(self.splits)} test folds, so balanced accuracy, "
                    "macro-F1 and AUC come from the pooled predictions."
                )
