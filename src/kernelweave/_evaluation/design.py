"""The design of an evaluation: which rows are held out, also under permuted labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import check_number, counted, listing
from kernelweave._data.sampling import permuted_rows
from kernelweave._evaluation.question import HoldOut
from kernelweave._evaluation.rows import Rows
from kernelweave._evaluation.scoreboard import Scoreboard
from kernelweave._evaluation.splits import Split, checked, cross_validation, random_splits
from kernelweave._outcomes.reporters.reporter import Scorer

_FOLDS = 5
_RANDOM_SPLITS = 10


@dataclass
class Design:
    """The `rows` and their `splits`, with the `protocol` in words.

    With a separate `test` set, a split's test positions are in that. `draw` makes the splits from
    the rows' strata, unless they were given.
    """

    rows: Rows
    splits: list[Split]
    protocol: str
    test: Rows | None = None
    draw: Callable[[Array], list[Split]] | None = None

    @property
    def description(self) -> str:
        if self.test is None and self.rows.targets.groups is not None:
            return f"{self.protocol}, groups kept whole"
        return self.protocol

    @property
    def tested_rows(self) -> Rows:
        """The rows that the splits' test positions point into."""
        return self.rows if self.test is None else self.test

    @property
    def tested(self) -> list[Array]:
        """Each split's test positions."""
        return [test for _, test in self.splits]

    def part(self, split: int) -> tuple[Rows, Rows]:
        """The training rows and the test rows of one split."""
        train, test = self.splits[split]
        training_rows = self.rows.take(train, training=train)
        if self.test is not None:
            return training_rows, self.test
        return training_rows, self.rows.take(test, training=train)

    def check(self, scorer: Scorer) -> None:
        """Refuse or warn of whatever some split lacks, such as a class."""
        values = self.rows.targets.values
        scorer.check_training_rows(values, [train for train, _ in self.splits])
        if len(self.splits) > 1:
            scorer.check_test_rows(values, self.tested)

    def scoreboard(self, scorer: Scorer) -> Scoreboard:
        targets = self.tested_rows.targets
        units = np.arange(len(targets.values)) if targets.groups is None else targets.groups
        ratios = [len(test) / len(train) for train, test in self.splits]
        return Scoreboard(
            scorer,
            truths=[targets.values[test] for test in self.tested],
            units=units[np.concatenate(self.tested)],
            tested_per_trained=float(np.mean(ratios)),
        )

    def permuted(self, seed: int, number: int) -> Self:
        """The design under one permutation of the labels."""
        random = np.random.default_rng([seed, number])
        rows = _permuted(self.rows, random)
        test = None if self.test is None else _permuted(self.test, random)
        # Folds that were stratified by the true labels would be biased against these.
        splits = self.splits if self.draw is None else self.draw(rows.targets.strata)
        return replace(self, rows=rows, splits=splits, test=test)


def _permuted(rows: Rows, random: np.random.Generator) -> Rows:
    return rows.with_labels_of(permuted_rows(rows.targets.values, rows.targets.groups, random))


def design_for(rows: Rows, hold_out: HoldOut, test: Rows | None, seed: int) -> Design:
    """The design that the user asked for. By default it is cross-validation."""
    ways = {
        "folds": hold_out.folds,
        "train_size": hold_out.train_size,
        "splits": hold_out.splits,
        "test": test,
    }
    chosen = [name for name, value in ways.items() if value is not None]
    if len(chosen) > 1:
        raise ValueError(f"{listing(chosen)} are different ways to hold samples out. Give one.")
    if hold_out.repeats is not None:
        check_number("repeats", hold_out.repeats, at_least=1, whole=True)
        if hold_out.splits is not None or test is not None:
            raise ValueError("repeats draws new splits, so it cannot be used with fixed ones.")

    if test is not None:
        return _with_test_set(rows, test)
    if hold_out.splits is not None:
        return _with_given_splits(rows, hold_out.splits)
    if hold_out.train_size is not None:
        repeats = hold_out.repeats or _RANDOM_SPLITS
        return _with_random_splits(rows, hold_out.train_size, repeats, seed)
    folds = _FOLDS if hold_out.folds is None else hold_out.folds
    return _with_folds(rows, folds, hold_out.repeats or 1, seed)


def _with_test_set(rows: Rows, test: Rows) -> Design:
    split = (np.arange(len(rows)), np.arange(len(test)))
    return Design(rows, [split], f"A separate test set of {len(test):,} samples", test=test)


def _with_given_splits(rows: Rows, splits: Any) -> Design:
    targets = rows.targets
    if hasattr(splits, "split"):
        y = targets.y
        if y.dtype.names:  # scikit-learn's splitters take no records
            y = targets.strata
        splits = splits.split(np.zeros(len(rows)), y, targets.groups)
    splits = checked(splits, len(rows), targets.groups)
    return Design(rows, splits, counted(len(splits), "given split"))


def _with_random_splits(rows: Rows, size: float, repeats: int, seed: int) -> Design:
    draw = partial(random_splits, groups=rows.targets.groups, size=size, repeats=repeats, seed=seed)
    splits = draw(rows.targets.strata)
    n_training = np.mean([len(train) for train, _ in splits])
    protocol = f"{counted(repeats, 'random split')} with {n_training:,.0f} training samples"
    return Design(rows, splits, protocol, draw=draw)


def _with_folds(rows: Rows, folds: int, repeats: int, seed: int) -> Design:
    groups = rows.targets.groups
    draw = partial(cross_validation, groups=groups, folds=folds, repeats=repeats, seed=seed)
    protocol = f"{folds}-fold cross-validation"
    if repeats > 1:
        protocol += f", {repeats} times"
    return Design(rows, draw(rows.targets.strata), protocol, draw=draw)
