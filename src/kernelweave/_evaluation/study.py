"""One evaluation: its methods, its splits, and running every method on every split."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from tqdm import tqdm

from kernelweave._arrays import Array
from kernelweave._checks import check_number, counted, listing, warn
from kernelweave._data.by_row import group_codes, read_groups, refuse_one_group
from kernelweave._data.frames import as_pandas
from kernelweave._data.ids import check_paired
from kernelweave._data.join import is_tables
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.sample import Sample
from kernelweave._estimators.base import Estimator, layout_for, outcome_for
from kernelweave._evaluation.baselines import Entry, baselines, method_name
from kernelweave._evaluation.result import Evaluation, paired_difference
from kernelweave._evaluation.splits import Split, checked, cross_validation, random_splits
from kernelweave._outcomes.outcome import Prediction, Supervised, Targets

_SIGNIFICANCE, _LEAST_PER_PATTERN = 0.01, 5
_FOLDS, _RANDOM_SPLITS = 5, 10


@dataclass
class Rows:
    """`present` is (n_views, n_rows). With `pairwise`, X has a column for each training row."""

    X: Any
    targets: Targets
    ids: Array
    present: Array
    pairwise: bool

    @classmethod
    def of(cls, X: Any, targets: Targets, layout: Layout, sample: Sample) -> Self:
        ids = X.index.to_numpy() if isinstance(X, pd.DataFrame) else np.arange(len(sample))
        if isinstance(layout, KernelLayout):
            X = np.asarray(layout.in_training_order(X))
        elif not isinstance(X, pd.DataFrame):
            X = X.tocsr() if sparse.issparse(X) else np.asarray(X)
        present = layout.views_present(sample).T
        return cls(X, targets, ids, present, isinstance(layout, KernelLayout))

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Array, training: Array) -> Self:
        """`training` says which columns of a precomputed kernel stay."""
        X = getattr(self.X, "iloc", self.X)[np.ix_(rows, training) if self.pairwise else rows]
        by_row = self.targets.take(rows), self.ids[rows], self.present[:, rows]
        return type(self)(X, *by_row, self.pairwise)


def train_and_test(
    entry: Entry, outcome: Supervised, train: Rows, test: Rows
) -> tuple[Prediction, Any]:
    """The prediction and its model. A sample that lacks a single view gets the plain guess."""
    guess, tested = outcome.guess(train.targets.values, len(test)), np.arange(len(test))
    if entry.view is not None and not all(rows.present[entry.view].all() for rows in (train, test)):
        trained, tested = (np.flatnonzero(rows.present[entry.view]) for rows in (train, test))
        if len(np.unique(train.targets.values[trained])) < 2 or not len(tested):
            return guess, None
        train, test = train.take(trained, trained), test.take(tested, trained)
    groups = train.targets.groups
    groups = groups if groups is not None and np.ptp(groups) else None
    model = clone(entry.estimator).fit(train.X, train.targets.y, groups=groups)
    prediction = outcome.predicted_by(model, test.X)
    guess.scores *= prediction.are_probabilities
    guess.values[tested], guess.scores[tested] = prediction.values, prediction.scores
    return replace(guess, are_probabilities=prediction.are_probabilities), model


def warn_if_missingness_predicts(present: Array, outcome: Supervised, values: Array) -> None:
    """`present` is (n_views, n_rows)."""
    _, patterns, counts = np.unique(present.T, axis=0, return_inverse=True, return_counts=True)
    patterns = np.where(counts[patterns] < _LEAST_PER_PATTERN, -1, patterns).ravel()
    kinds, sizes = np.unique(patterns, return_counts=True)
    if (sizes >= _LEAST_PER_PATTERN).sum() < 2 or len(np.unique(values)) < 2:
        return
    kept = np.isin(patterns, kinds[sizes >= _LEAST_PER_PATTERN])
    if (chance := outcome.independence(values[kept], patterns[kept])) < _SIGNIFICANCE:
        warn(
            f"The pattern of missing views alone predicts the label (p = {chance:.1g}), so these "
            "scores may reflect how the data was collected. Check them on the complete samples."
        )


class Study:
    def __init__(self, estimators: Any, X: Any, y: Any, groups: Any) -> None:
        self.entries = _entries(estimators)
        self.estimator = first = self.entries[0].estimator
        X = _joined(X, y)
        check_paired(X, groups, "groups")
        self.layout, sample = layout_for(first, X)
        targets = outcome_for(first).encoded(_one_column(y), len(sample))
        refuse_one_group(groups := read_groups(groups, len(sample)))
        self.outcome: Any = targets.outcome
        targets.groups = self.groups = group_codes(groups)
        self.rows = Rows.of(X, targets, self.layout, sample)
        self.n_methods = len(self.entries)
        views = dict(zip(self.layout.names, self.layout.columns, strict=True))
        if first.views is None and self.layout.kinds:  # each split must divide the columns alike
            for entry in self.entries:
                entry.estimator.views = entry.estimator.views or views
        self.entries += baselines(first, views)
        if len({entry.name for entry in self.entries}) < len(self.entries):
            raise ValueError("A method has the name of a baseline, such as 'plain average'.")
        self.test: Rows | None = None
        self.splits: list[Split] = []
        self.protocol = ""
        self.first_model: Any = None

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
        strata, groups, n_rows = self.rows.targets.strata, self.groups, len(self.rows)
        if test is not None:
            self._keep_test(*test)
            self.splits = [(np.arange(n_rows), np.arange(len(test[1])))]
            self.protocol = f"A separate test set of {len(test[1]):,} samples"
        elif splits is not None:
            if hasattr(splits, "split"):
                splits = splits.split(np.zeros(n_rows), self.rows.targets.y, groups)
            self.splits = checked(splits, n_rows, groups)
            self.protocol = counted(len(self.splits), "given split")
        elif train_size is not None:
            repeats = repeats or _RANDOM_SPLITS
            self.splits = random_splits(strata, groups, train_size, repeats, seed)
            size = np.mean([len(train) for train, _ in self.splits])
            self.protocol = f"{counted(repeats, 'random split')} with {size:,.0f} training samples"
        else:
            folds = _FOLDS if folds is None else folds
            self.splits = cross_validation(strata, groups, folds, repeats or 1, seed)
            times = f", {repeats} times" if (repeats or 1) > 1 else ""
            self.protocol = f"{folds}-fold cross-validation{times}"
        if groups is not None and test is None:
            self.protocol += ", groups kept whole"

    def _keep_test(self, X: Any, y: Any) -> None:
        sample = self.layout.read(X := _joined(X, y), "evaluate")
        y = self.outcome.read(_one_column(y), len(sample))
        targets = self.outcome.encode(y, np.ones(len(y)))
        self.test = Rows.of(X, targets, self.layout, sample)
        if not targets.weights.all():
            raise ValueError(
                f"The test set has the classes {listing(pd.unique(y[targets.weights == 0]))}, but "
                f"the training set only {listing(self.outcome.labels, 20)}. Spell them alike, or "
                "leave those samples out."
            )
        offered = np.flatnonzero(self.test.present.any(axis=1)).tolist()
        self.entries = [entry for entry in self.entries if entry.view in (None, *offered)]

    def _check_strata(self) -> None:
        strata = self.rows.targets.strata
        counts = [np.bincount(strata[rows], minlength=strata.max() + 1) for rows, _ in self.splits]
        trained = np.array(counts) > 0
        if strata.any() and (trained.sum(axis=1) < 2).any():
            raise ValueError(
                "A split has only one class to train on. Each class needs at least two samples, "
                "in different groups if there are groups."
            )
        if len(untrained := np.flatnonzero(~trained.all(axis=0))):
            names = listing(self.outcome.decode(untrained))
            warn(f"Some splits have no training sample of {names}, and cannot predict them.")
        if self.test is None and strata.any():
            classes = np.arange(strata.max() + 1)
            absent = np.sum([~np.isin(classes, strata[rows]) for _, rows in self.splits], axis=0)
            if absent[rare := absent.argmax()]:
                warn(
                    f"The class {listing(self.outcome.decode(classes[[rare]]))} is absent from "
                    f"{absent[rare]} of the {len(self.splits)} test folds. Their scores leave it "
                    "out, so balanced accuracy and macro-F1 may be too high."
                )

    def training_folds(self) -> list[Split]:
        """Folds of the training rows, for figures that need several splits beside a test set."""
        folds = min(_FOLDS, len(self.rows) if self.groups is None else self.groups.max() + 1)
        return cross_validation(self.rows.targets.strata, self.groups, folds, 1, 0)

    def describe(self) -> str:
        views = zip(self.layout.names, self.rows.present.sum(axis=1), strict=True)
        lines = [f"  view {name}: present for {count:,}" for name, count in views]
        return "\n".join([f"{len(self.rows):,} samples", *lines])

    def parts(self) -> Iterator[tuple[Rows, Rows]]:
        for train, test in self.splits:
            yield self.rows.take(train, train), self.test or self.rows.take(test, train)

    def run(self, verbose: int) -> Evaluation:
        self._check_strata()
        outcome = self.outcome
        warn_if_missingness_predicts(self.rows.present, outcome, self.rows.targets.values)
        scores, predictions, weights = [], [], []
        gained: dict[str, list[Array]] = {entry.name: [] for entry in self.entries}
        total = len(self.splits) * len(self.entries)
        with tqdm(total=total, unit="fit", disable=not verbose, leave=False) as bar:
            for number, (train, test) in enumerate(self.parts(), 1):
                for entry in self.entries:
                    prediction, model = train_and_test(entry, outcome, train, test)
                    metrics = outcome.metrics(test.targets.values, prediction)
                    scores.append({"method": entry.name, "split": number, **metrics})
                    gained[entry.name].append(outcome.gains(test.targets.values, prediction))
                    if entry is self.entries[0]:
                        columns = {"sample": test.ids, "split": number, "label": test.targets.y}
                        predictions.append(pd.DataFrame(columns | outcome.columns(prediction)))
                        weights.append(model.view_weights_)
                        self.first_model = self.first_model or model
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

    def _differences(self, scores: pd.DataFrame, gained: dict[str, list[Array]]) -> dict[str, Any]:
        means = scores.groupby("method")[scores.columns[2]].mean().fillna(-np.inf)
        singles = [entry.name for entry in self.entries if entry.view is not None]
        if not singles:
            return {}
        best = means[singles].idxmax()
        groups = self.groups if self.test is None else None
        units = [test if groups is None else groups[test] for _, test in self.splits]
        ratio = float(np.mean([len(test) / len(train) for train, test in self.splits]))
        return {
            name: paired_difference(best, list(map(np.subtract, gains, gained[best])), units, ratio)
            for name, gains in gained.items()
            if name not in singles
        }


def _joined(X: Any, y: Any) -> Any:
    if is_tables(X):
        raise ValueError("evaluate needs one X. Use X, y, views = join_views(tables, labels).")
    check_paired(X := as_pandas(X), y, "y")
    return X


def _one_column(y: Any) -> Any:
    if np.ndim(y) == 2 and np.shape(y)[1] != 1:
        raise ValueError(f"evaluate takes one target, but y is {np.shape(y)}. Pass one column.")
    return np.ravel(y) if np.ndim(y) == 2 else y


def _entries(estimators: Any) -> list[Entry]:
    if not isinstance(estimators, Mapping):
        estimators = {method_name(estimators): estimators}
    models = estimators.values()
    for kind in (is_classifier, is_regressor):
        if models and all(isinstance(model, Estimator) and kind(model) for model in models):
            return [Entry(name, clone(m).set_params(verbose=0)) for name, m in estimators.items()]
    raise ValueError(
        "evaluate takes one of kernelweave's classifiers or regressors, or a dict of name to "
        "estimator, all of one kind."
    )
