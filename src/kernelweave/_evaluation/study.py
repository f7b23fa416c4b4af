"""One evaluation before anything is fitted: its checked data, its methods and its design."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import get_tags

from kernelweave._arrays import Array, Index, is_sparse
from kernelweave._checks import check_length, check_number, count_rows, listing, warn
from kernelweave._data.frames import as_pandas
from kernelweave._data.ids import check_paired
from kernelweave._data.join import is_tables
from kernelweave._data.leaks.labels import check_for_missing_code
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.settled import leaving_out
from kernelweave._estimators.base import Estimator, layout_for
from kernelweave._evaluation import baselines
from kernelweave._evaluation.baselines import SIGNATURE, Entry
from kernelweave._evaluation.design import design_for
from kernelweave._evaluation.features import StudyFeatures
from kernelweave._evaluation.fits import SignaturePlan
from kernelweave._evaluation.grouping import Grouping, found_grouping, given_grouping
from kernelweave._evaluation.leaks import blanked, leaks_for_others
from kernelweave._evaluation.question import HoldOut, Question
from kernelweave._evaluation.rivals import RIVALS
from kernelweave._evaluation.rows import Rows
from kernelweave._evaluation.shared_columns import on_shared_columns
from kernelweave._outcomes.kinds import scorer_for
from kernelweave._outcomes.outcome import Targets
from kernelweave._transforms.reference import reference_views, with_reference_apart

MANY_VIEWS = 20


class Study:
    """What `evaluate` is to run, with every argument checked.

    `ours` is the first of kernelweave's estimators, whose `layout` gives the `views`. If there is
    none, they are None and empty. The rows of the comparison are the user's methods (`given`), the
    `baselines`, and the `singles`, which have one view each.
    """

    def __init__(
        self,
        estimators: Any,
        X: Any,
        y: Any,
        *,
        groups: Any,
        test: tuple[Any, Any] | None,
        ids: Any,
        test_ids: Any,
        hold_out: HoldOut,
        question: Question,
    ) -> None:
        check_number("random_state", question.random_state, at_least=0, whole=True)
        check_number("permutations", question.permutations, at_least=0, whole=True)
        self.question = question
        self.given, outcome = baselines.given_entries(estimators, y)
        self.ours = next(iter(self._our_estimators()), None)

        whole = _one_table(X, y)
        check_paired(whole, groups, "groups")
        check_paired(whole, hold_out.order, "order")
        n_rows = count_rows(whole)
        if test is not None and self.ours is not None and self.ours.allow_absent_columns:
            whole, X_test = on_shared_columns(self._our_estimators(), whole, _one_table(*test), y)
            test = (X_test, test[1])
        self._hidden: set[str] = set()
        X = self._read_columns(whole, y)

        targets = outcome.encoded(_flattened(y), n_rows)
        check_for_missing_code(np.asarray(targets.y), "y")
        scorer = scorer_for(targets.outcome).for_evaluation(targets.values)
        self.scorer = scorer.detecting(question.positive)
        grouping = given_grouping(groups, n_rows)
        if all(design is None for design in (groups, hold_out.splits, hold_out.order, test)):
            grouping = found_grouping(whole, self._features(X), targets, self._is_pairwise)
        if grouping is not None and grouping.left_out is not None:
            X = self._read_columns(leaving_out(X, grouping.left_out), y)
        self.views: dict[str, Index] = {} if self.layout is None else self.layout.views
        self.rows = _grouped(self._as_rows(X, targets, ids), grouping)

        self.metric = self._read_metric()
        self._check_threshold()
        self._check_reference()
        if self.rows.pairwise and (question.baselines or question.signature):
            raise ValueError(
                "baselines and signature need features, and precomputed kernels have none."
            )
        self.baselines = self._list_baselines()
        self.singles = self._list_singles()
        self._check_names()

        test_rows = None
        if test is not None:
            X_test, y_test = test
            test_rows = self._read_test_set(blanked(X_test, self._hidden), y_test, test_ids)
            self.singles = self._testable_singles(test_rows)
        self.design = design_for(self.rows, grouping, hold_out, test_rows, question.random_state)
        self.signature = self._plan_signature()

    @property
    def entries(self) -> list[Entry]:
        """Every row of the comparison that is fitted on all of its columns."""
        return [*self.given, *self.baselines, *self.singles.values()]

    @property
    def judges_ours(self) -> bool:
        """Whether the first method, which is the one judged, is one of kernelweave's."""
        return self.ours is self.given[0].estimator

    def describe(self) -> str:
        """The data in a few lines, for a report."""
        labels = self.scorer.summary(self.rows.targets.values)
        lines = [f"{len(self.rows):,} samples" + (f": {labels}" if labels else "")]
        if len(self.views) > MANY_VIEWS:
            lines.append(f"  {len(self.views):,} views")
        else:
            for position, name in enumerate(self.views):
                lines.append(f"  view {name}: present for {self.rows.present[position].sum():,}")
        return "\n".join(lines)

    # The data

    def _our_estimators(self) -> list[Estimator]:
        return [entry.estimator for entry in self.given if isinstance(entry.estimator, Estimator)]

    @property
    def _is_pairwise(self) -> bool:
        estimator = self.given[0].estimator if self.ours is None else self.ours
        return get_tags(estimator).input_tags.pairwise

    def _read_columns(self, X: Any, y: Any) -> Any:
        """Learn the layout. The X that this returns is one that every split will read alike."""
        self.layout = None
        if self.ours is not None:
            X = with_reference_apart(X, self.ours.views, self.question.reference)
            self.layout = layout_for(self.ours, X, y)[0]
        estimators = [entry.estimator for entry in self.given]
        self._hidden |= leaks_for_others(X, y, self.layout, estimators)
        X = blanked(X, self._hidden)
        return X if self.layout is None else self.layout.settle(X)

    def _features(self, X: Any) -> Any:
        """The columns of X that some view has."""
        if self.layout is None or self._is_pairwise or len(self.layout.used) == self.layout.width:
            return X
        if isinstance(X, pd.DataFrame):
            return X.iloc[:, self.layout.used]
        return (X.tocsr() if is_sparse(X) else np.asarray(X))[:, self.layout.used]

    def _as_rows(self, X: Any, targets: Targets, ids: Any) -> Rows:
        if self.layout is None:
            present = np.ones((1, len(targets.values)), bool)
        else:
            present = self.layout.views_present(self.layout.read(X, "evaluate")).T
        rows = Rows.of(X, targets, present, self._is_pairwise)
        if isinstance(self.layout, KernelLayout):
            rows.X = np.asarray(self.layout.in_training_order(X))
        if ids is not None:
            check_length(ids, len(rows), "ids")
            rows.ids = np.asarray(ids)
        return rows

    def _read_test_set(self, X: Any, y: Any, ids: Any) -> Rows:
        X = _one_table(X, y)
        values = self.scorer.read_test_labels(_flattened(y), count_rows(X))
        return self._as_rows(X, Targets(self.scorer.outcome, values, np.ones(len(values))), ids)

    # The question

    def _read_metric(self) -> str:
        """The metric that the user named, in any of its spellings, or the outcome's first."""
        values = self.rows.targets.values
        offered = list(self.scorer.scores(values, self.scorer.guess(values, len(values))))
        asked = self.question.metric
        if asked is None:
            return offered[0]
        spelled = str(asked).lower().replace("-", "_").replace(" ", "_")
        for name in offered:
            if spelled == name or spelled in self.scorer.metrics[name].scikit_learn_names:
                return name
        raise ValueError(f"metric={asked!r} is not one of this task's: {listing(offered, 20)}.")

    def _check_threshold(self) -> None:
        if self.question.threshold is None:
            return
        detection = self.scorer.detection
        is_calibrated = self.judges_ours and getattr(self.ours, "calibrate", False)
        if detection is None or not is_calibrated:
            raise ValueError(
                "threshold needs two classes. The first estimator must be one of kernelweave's "
                "classifiers, with calibrate=True."
            )
        detection.check_target(self.question.threshold)

    def _check_reference(self) -> None:
        if self.question.reference and self.ours is None:
            raise ValueError(
                "reference must be one of several views, but no estimator is one of ours, so the "
                "views are unknown."
            )
        reference_views(self.question.reference, list(self.views))

    # The methods

    def _plan_signature(self) -> SignaturePlan | None:
        asked = self.question.signature
        if not asked:
            return None
        selector = self.ours
        if selector is None:
            selector = baselines.plain(self.given[0].estimator, self.scorer)
        seed = self.question.random_state
        features = StudyFeatures.of(self.rows, selector, self.question.reference)
        candidates = features.candidates(seed)
        size = candidates.read_size("auto" if asked is True else asked)
        table = candidates.described(candidates.panel(size, seed), self.scorer)
        return SignaturePlan(
            selector,
            entry=Entry(SIGNATURE, baselines.plain(selector, self.scorer), views=[0]),
            reference=self.question.reference,
            size=size,
            seed=seed,
            table=table,
            cautions=features.confounding(table, given_sites=True),
        )

    def _columns_for_rivals(self) -> Array:
        """Those of the views, but for the cells that only a kernel can read."""
        layout = self.layout
        if layout is None:
            return np.arange(self.rows.X.shape[1])
        tables = [k for k, name in enumerate(layout.names) if name not in layout.cells]
        if not tables:
            raise ValueError("baselines need features, and every view here has only a kernel.")
        if layout.cells:
            warn(f"The baselines do without {listing(layout.cells)}, which has no features.")
        return np.unique(np.concatenate([layout.positions(view) for view in tables]))

    def _list_baselines(self) -> list[Entry]:
        entries = []
        if self.question.baselines:
            entries += RIVALS[self.scorer.rivals](
                self._columns_for_rivals(), self.question.random_state
            )
        if self.ours is not None and len(self.views) > 1:
            entries.append(baselines.plain_average(self.ours, self.scorer))
            if len(self.question.reference_views) > 1:
                entries.append(
                    baselines.alone(self.ours, self.views, self.question.reference_views)
                )
        return entries

    def _list_singles(self) -> dict[str, Entry]:
        if self.ours is None or len(self.views) < 2:
            return {}
        return baselines.single_views(self.ours, self.views)

    def _check_names(self) -> None:
        names = [entry.name for entry in self.entries]
        if self.question.signature:
            names.append(SIGNATURE)
        if len(set(names)) < len(names):
            raise ValueError("A method has the name of a baseline, such as 'plain average'.")

    def _testable_singles(self, test: Rows) -> dict[str, Entry]:
        """The single views that a separate test set has."""
        singles = {
            view: entry for view, entry in self.singles.items() if test.present[entry.views].any()
        }
        for reference in self.question.reference_views:
            if reference not in singles:
                raise ValueError(f"The test set lacks the reference view, {reference!r}.")
        return singles


def _grouped(rows: Rows, grouping: Grouping | None) -> Rows:
    if grouping is None:
        return rows
    targets = replace(rows.targets, groups=grouping.codes)
    return replace(rows, targets=targets, groups_reach_fit=grouping.reach_fit)


def _one_table(X: Any, y: Any) -> Any:
    """The user's X, with any frame as pandas', if its rows pair up with those of y."""
    if is_tables(X):
        raise ValueError("evaluate needs one X. Use X, y, views = join_views(tables, labels).")
    X = as_pandas(X)
    check_paired(X, y, "y")
    return X


def _flattened(y: Any) -> Any:
    """The user's y, with one dimension if it is a table of one column."""
    is_one_column = np.ndim(y) == 2 and np.shape(y)[1] == 1
    return np.ravel(y) if is_one_column else y
