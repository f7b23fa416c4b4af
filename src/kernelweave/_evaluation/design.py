"""The design of an evaluation: which rows are held out, also under permuted labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import check_number, counted, listing
from kernelweave._data.sampling import permuted_rows
from kernelweave._evaluation import order
from kernelweave._evaluation.by_group import GroupScores
from kernelweave._evaluation.grouping import Grouping
from kernelweave._evaluation.question import HoldOut
from kernelweave._evaluation.rows import Rows
from kernelweave._evaluation.scoreboard import Scoreboard, Scores
from kernelweave._evaluation.splits import (
    Split,
    checked,
    count_training_rows,
    cross_validation,
    random_splits,
)
from kernelweave._outcomes.reporters.reporter import Scorer

_FOLDS = 5
_RANDOM_SPLITS = 10


@dataclass
class Design:
    """The `rows` and their `splits`, with the `protocol` in words.

    With a separate `test` set, a split's test positions are in that. `draw` makes the splits from
    the rows' strata, unless they were given. `steps` ranks the rows in time, if they have an order.
    """

    rows: Rows
    splits: list[Split]
    protocol: str
    test: Rows | None = None
    draw: Callable[[Array], list[Split]] | None = None
    grouping: Grouping | None = None
    steps: Array | None = None

    @property
    def description(self) -> str:
        if self.test is None and self.grouping is not None:
            return f"{self.protocol}, {self.grouping.description}"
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
        ratios = [len(test) / len(train) for train, test in self.splits]
        return Scoreboard(
            scorer,
            truths=[targets.values[test] for test in self.tested],
            units=self._units(),
            tested_per_trained=float(np.mean(ratios)),
        )

    def _units(self) -> Array:
        """What each tested row counts with as one piece of evidence."""
        tested = np.concatenate(self.tested)
        groups = self.tested_rows.targets.groups
        if groups is not None:
            return groups[tested]
        return tested if self.steps is None else order.stretches(self.steps[tested])

    @property
    def units(self) -> str:
        """The pieces of evidence, in words."""
        if self.tested_rows.targets.groups is not None:
            return "groups"
        return "samples" if self.steps is None else "stretches of time"

    def by_group(self, scores: Scores) -> GroupScores | None:
        if self.grouping is None or self.test is not None:
            return None
        tested = np.concatenate(self.tested)
        return GroupScores(scores, tested, self.grouping.codes[tested], self.grouping.names)

    def permuted(self, seed: int, number: int) -> Self:
        """The design under one permutation of the labels."""
        random = np.random.default_rng([seed, number])
        if self.steps is not None and self.grouping is None:
            rows = self.rows.with_labels_of(order.permuted_in_stretches(self.steps, random))
        else:
            rows = _permuted(self.rows, random)
        test = None if self.test is None else _permuted(self.test, random)
        # Folds that were stratified by the true labels would be biased against these.
        splits = self.splits if self.draw is None else self.draw(rows.targets.strata)
        return replace(self, rows=rows, splits=splits, test=test)


def _permuted(rows: Rows, random: np.random.Generator) -> Rows:
    return rows.with_labels_of(permuted_rows(rows.targets.values, rows.targets.groups, random))


def design_for(
    rows: Rows, grouping: Grouping | None, hold_out: HoldOut, test: Rows | None, seed: int
) -> Design:
    """The design that the user asked for. By default it is cross-validation."""
    _check_one_way(hold_out, test)
    if test is not None:
        design = _with_test_set(rows, test)
    elif hold_out.order is not None:
        design = _in_order(rows, hold_out)
    elif hold_out.splits is not None:
        design = _with_given_splits(rows, hold_out.splits)
    elif hold_out.train_size is not None:
        repeats = hold_out.repeats or _RANDOM_SPLITS
        design = _with_random_splits(rows, hold_out.train_size, repeats, seed)
    else:
        design = _with_folds(rows, hold_out.folds, hold_out.repeats or 1, seed)
    return replace(design, grouping=grouping)


def _check_one_way(hold_out: HoldOut, test: Rows | None) -> None:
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
    if hold_out.order is not None and (test is not None or (hold_out.repeats or 1) > 1):
        raise ValueError("order decides the splits, so it cannot be used with test or repeats.")


def _in_order(rows: Rows, hold_out: HoldOut) -> Design:
    steps = order.read_order(hold_out.order, len(rows))
    groups = rows.targets.groups
    if hold_out.splits is not None:
        design = _with_given_splits(rows, hold_out.splits)
        order.check_forward(design.splits, steps)
        return replace(design, steps=steps)
    if hold_out.train_size is not None:
        n_training = count_training_rows(rows.targets.strata, hold_out.train_size)
        splits = [order.split_at(steps, groups, n_training)]
    else:
        folds = min(_FOLDS, int(steps.max())) if hold_out.folds is None else hold_out.folds
        splits = order.forward_splits(steps, groups, folds)
    protocol = f"{counted(len(splits), 'later period')}, predicted from earlier samples"
    return Design(rows, splits, protocol, steps=steps)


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


def _with_folds(rows: Rows, folds: int | None, repeats: int, seed: int) -> Design:
    groups = rows.targets.groups
    if folds is None:
        folds = _FOLDS if groups is None else min(_FOLDS, len(np.unique(groups)))
    draw = partial(cross_validation, groups=groups, folds=folds, repeats=repeats, seed=seed)
    protocol = f"{folds}-fold cross-validation"
    if repeats > 1:
        protocol += f", {repeats} times"
    return Design(rows, draw(rows.targets.strata), protocol, draw=draw)
