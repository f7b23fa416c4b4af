"""One evaluation: its methods, its splits, and running every method on every split."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor
from tqdm import tqdm

from kernelweave._arrays import Array
from kernelweave._checks import check_number, counted, listing
from kernelweave._data.ids import check_paired
from kernelweave._data.join import is_tables
from kernelweave._estimators.base import MultiViewEstimator
from kernelweave._estimators.inputs import encode_classes, read_groups, read_labels, read_targets
from kernelweave._evaluation.baselines import Entry, baselines, method_name
from kernelweave._evaluation.metrics import class_scores, gains, paired_difference, target_scores
from kernelweave._evaluation.missing import warn_if_missingness_predicts
from kernelweave._evaluation.result import Evaluation
from kernelweave._evaluation.rows import Outcome, Rows, train_and_test
from kernelweave._evaluation.splits import Split, checked, cross_validation, random_splits

_FOLDS, _RANDOM_SPLITS = 5, 10


class Study:
    def __init__(self, estimators: Any, X: Any, y: Any, groups: Any) -> None:
        self.entries = _entries(estimators)
        self.estimator = first = self.entries[0].estimator
        self.regression = is_regressor(first)
        _check_joined(X, y)
        check_paired(X, groups, "groups")
        with first._resources() as resources:
            self.layout, sample = first._learn_layout(X, resources)
        y, groups = self._read_y(y, len(sample)), read_groups(groups, len(sample))
        self.rows = Rows.of(X, y, groups, self.layout, sample)
        self.classes = np.empty(0) if self.regression else encode_classes(y)[0]
        self.n_methods = len(self.entries)
        self.entries += baselines(
            first, dict(zip(self.layout.names, self.layout.columns, strict=True))
        )
        if len({entry.name for entry in self.entries}) < len(self.entries):
            raise ValueError("A method has the name of a baseline, such as 'plain average'.")
        self.test: Rows | None = None
        self.splits: list[Split] = []
        self.protocol = ""
        self.first_model: Any = None

    def _read_y(self, y: Any, n_rows: int) -> Array:
        y = read_targets(y, n_rows) if self.regression else read_labels(y, n_rows)
        if y.size != n_rows:
            raise ValueError(f"evaluate takes one target, but y is {y.shape}. Pass one column.")
        return y.ravel()

    def plan(
        self,
        folds: int | None,
        repeats: int | None,
        train_size: float | None,
        splits: Any,
        test: tuple[Any, Any] | None,
        seed: int,
    ) -> None:
        ways = {"folds": folds, "train_size": train_size, "splits": splits, "test": test}
        if len(chosen := [name for name, value in ways.items() if value is not None]) > 1:
            raise ValueError(f"{listing(chosen)} are different ways to hold samples out. Give one.")
        if repeats is not None:
            check_number("repeats", repeats, at_least=1, whole=True)
            if splits is not None or test is not None:
                raise ValueError("repeats draws new splits, so it cannot be used with fixed ones.")
        check_number("random_state", seed, at_least=0, whole=True)
        rows, n_rows = self.rows, len(self.rows.y)
        strata = None if self.regression else self.classes.searchsorted(rows.y)
        if test is not None:
            self._keep_test(*test)
            self.splits = [(np.arange(n_rows), np.arange(len(test[1])))]
            self.protocol = f"A separate test set of {len(test[1]):,} samples"
        elif splits is not None:
            if hasattr(splits, "split"):
                splits = splits.split(np.zeros(n_rows), rows.y, rows.groups)
            self.splits = checked(splits, n_rows, rows.groups)
            self.protocol = counted(len(self.splits), "given split")
        elif train_size is not None:
            repeats = repeats or _RANDOM_SPLITS
            self.splits = random_splits(strata, rows.groups, n_rows, train_size, repeats, seed)
            size = np.mean([len(train) for train, _ in self.splits])
            self.protocol = f"{counted(repeats, 'random split')} with {size:,.0f} training samples"
        else:
            folds = _FOLDS if folds is None else folds
            self.splits = cross_validation(strata, rows.groups, n_rows, folds, repeats or 1, seed)
            times = f", {repeats} times" if (repeats or 1) > 1 else ""
            self.protocol = f"{folds}-fold cross-validation{times}"
        if rows.groups is not None and test is None:
            self.protocol += ", groups kept whole"

    def _keep_test(self, X: Any, y: Any) -> None:
        _check_joined(X, y)
        sample = self.layout.read(X, "evaluate")
        y = self._read_y(y, len(sample))
        self.test = Rows.of(X, y, None, self.layout, sample)
        if not self.regression and (new := set(y.tolist()) - set(self.classes.tolist())):
            raise ValueError(
                f"The test set has the classes {listing(new)}, but the training set only "
                f"{listing(self.classes, 20)}. Spell them alike, or leave those samples out."
            )
        offered = np.flatnonzero(self.test.present.any(axis=1)).tolist()
        self.entries = [own for own in self.entries if own.view in (None, *offered)]

    def _check_classes(self) -> None:
        strata = self.classes.searchsorted(self.rows.y)
        counts = np.array(
            [np.bincount(strata[t], minlength=len(self.classes)) for t, _ in self.splits]
        )
        if ((counts > 0).sum(axis=1) < 2).any():
            raise ValueError(
                "A split has only one class to train on. Each class needs at least two samples, "
                "in different groups if there are groups."
            )
        if (untrained := (counts == 0).any(axis=0)).any():
            warnings.warn(
                f"Some splits have no training sample of {listing(self.classes[untrained])}, and "
                "cannot predict them.",
                stacklevel=2,
            )

    def training_folds(self) -> list[Split]:
        """For whatever needs several splits although the test set is separate."""
        rows = self.rows
        strata = None if self.regression else self.classes.searchsorted(rows.y)
        folds = min(_FOLDS, len(rows.y) if rows.groups is None else rows.groups.max() + 1)
        return cross_validation(strata, rows.groups, len(rows.y), folds, 1, 0)

    def describe(self) -> str:
        views = zip(self.layout.names, self.rows.present.sum(axis=1), strict=True)
        lines = [f"  view {name}: present for {count:,}" for name, count in views]
        return "\n".join([f"{len(self.rows.y):,} samples", *lines])

    def parts(self) -> Iterator[tuple[Rows, Rows]]:
        for train, test in self.splits:
            yield self.rows.take(train, train), self.test or self.rows.take(test, train)

    def run(self, verbose: int) -> Evaluation:
        if not self.regression:
            self._check_classes()
        warn_if_missingness_predicts(self.rows.present, self.rows.y, self.regression)
        scores, predictions, weights = [], [], []
        gained: dict[str, list[Array]] = {entry.name: [] for entry in self.entries}
        total = len(self.splits) * len(self.entries)
        with tqdm(total=total, unit="fit", disable=not verbose, leave=False) as bar:
            for number, (train, test) in enumerate(self.parts(), 1):
                truth = test.y if self.regression else self.classes.searchsorted(test.y)
                for entry in self.entries:
                    outcome = train_and_test(entry, train, test, self.classes)
                    own = (
                        target_scores(truth, outcome.predicted)
                        if self.regression
                        else class_scores(truth, outcome.predicted, outcome.ranking)
                    )
                    scores.append({"method": entry.name, "split": number, **own})
                    gained[entry.name].append(gains(truth, outcome.predicted, self.regression))
                    if entry is self.entries[0]:
                        predictions.append(self._predictions(number, test, outcome))
                        weights.append(getattr(outcome.model, "view_weights_", {}))
                        if number == 1:
                            self.first_model = outcome.model
                    bar.update()
        table = pd.DataFrame(scores)
        return Evaluation(
            table,
            pd.concat(predictions, ignore_index=True),
            pd.DataFrame(weights, pd.RangeIndex(1, len(weights) + 1, name="split")),
            self._differences(table, gained),
            self.splits,
            self.protocol,
        )

    def _predictions(self, number: int, test: Rows, outcome: Outcome) -> pd.DataFrame:
        predicted = outcome.predicted if self.regression else self.classes[outcome.predicted]
        columns = {"sample": test.ids, "split": number, "label": test.y, "prediction": predicted}
        if hasattr(outcome.model, "predict_proba"):
            columns |= dict(zip(probability_names(self.classes), outcome.ranking.T, strict=True))
        return pd.DataFrame(columns)

    def _differences(self, scores: pd.DataFrame, gained: dict[str, list[Array]]) -> dict[str, Any]:
        means = scores.groupby("method")[scores.columns[2]].mean().fillna(-np.inf)
        singles = [entry.name for entry in self.entries if entry.view is not None]
        if not singles:
            return {}
        best = means[singles].idxmax()
        groups = self.rows.groups if self.test is None else None
        units = [test if groups is None else groups[test] for _, test in self.splits]
        ratio = float(np.mean([len(test) / len(train) for train, test in self.splits]))
        return {
            name: paired_difference(best, list(map(np.subtract, own, gained[best])), units, ratio)
            for name, own in gained.items()
            if name not in singles
        }


def _check_joined(X: Any, y: Any) -> None:
    if is_tables(X):
        raise ValueError("evaluate needs one X. Use X, y, views = join_views(tables, labels).")
    check_paired(X, y, "y")


def probability_names(classes: Array) -> list[str]:
    return [f"p({name})" for name in classes]


def _entries(estimators: Any) -> list[Entry]:
    if not isinstance(estimators, Mapping):
        estimators = {method_name(estimators): estimators}
    for kind in (is_classifier, is_regressor):
        if estimators and all(
            isinstance(own, MultiViewEstimator) and kind(own) for own in estimators.values()
        ):
            return [
                Entry(name, clone(own).set_params(verbose=0)) for name, own in estimators.items()
            ]
    raise ValueError(
        "evaluate takes one of kernelweave's classifiers or regressors, or a dict of name to "
        "estimator, all of one kind."
    )
