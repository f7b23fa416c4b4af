"""One evaluation: its data, its methods, and running every method on every split."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import get_tags
from tqdm import tqdm

from kernelweave._arrays import size_of
from kernelweave._checks import check_length, check_number, listing
from kernelweave._data.by_row import group_codes, read_groups, refuse_one_group
from kernelweave._data.frames import as_pandas
from kernelweave._data.ids import check_paired
from kernelweave._data.join import is_tables
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._estimators.base import Estimator, layout_for
from kernelweave._evaluation import baselines
from kernelweave._evaluation.baselines import Entry
from kernelweave._evaluation.design import Design
from kernelweave._evaluation.findings import SIGNATURE, Findings
from kernelweave._evaluation.fits import PanelFits, PermutedFits, SplitFit, Tested
from kernelweave._evaluation.metrics import metric_named
from kernelweave._evaluation.rows import Rows, warn_if_missingness_predicts
from kernelweave._fit.panel import Candidates, check_size
from kernelweave._runtime.crew import Crew
from kernelweave._runtime.resources import Resources

MANY_VIEWS, _DROPPED_OF_MANY = 20, 5
# Larger fits keep every core busy themselves, and would need their memory many times over.
_MOST_SHARED_ROWS, _MOST_SHARED_BYTES, _BYTES_PER_WORKER = 5000, 10**8, 2 * 10**9
# The settings under which fits can be shared: a budget, a GPU or a text model is for one process.
_SHAREABLE = {"max_memory": "auto", "device": "cpu", "model": None}


@dataclass
class Question:
    """What the user asks, as the arguments of `evaluate` with these names."""

    metric: str | None = None
    baselines: bool = False
    reference: str | None = None
    permutations: int = 0
    signature: bool | int | str = False
    threshold: Mapping[str, float] | None = None
    positive: Any = None
    random_state: int = 0


class Study:
    """`ours` is the first of kernelweave's estimators, whose `layout` gives the views; both are
    None if there is none. The first `n_methods` of the `entries` are the user's.
    """

    def __init__(self, estimators: Any, X: Any, y: Any, groups: Any, question: Question) -> None:
        check_number("random_state", question.random_state, at_least=0, whole=True)
        check_number("permutations", question.permutations, at_least=0, whole=True)
        self.question, (self.entries, outcome) = question, baselines.entries_for(estimators)
        self.n_methods, models = len(self.entries), [entry.estimator for entry in self.entries]
        ours: list[Any] = [model for model in models if isinstance(model, Estimator)]
        self.ours: Any = ours[0] if ours else None
        check_paired(X := _joined(X, y), groups, "groups")
        self.layout: Layout | None = self.ours and layout_for(self.ours, X)[0]
        self._pairwise = get_tags(self.ours or models[0]).input_tags.pairwise
        n_rows = _count_rows(X)
        targets = outcome.encoded(outcome.one_target(y), n_rows)
        self.outcome: Any = targets.outcome.for_scoring(targets.values, question.positive)  # type: ignore[attr-defined]
        refuse_one_group(groups := read_groups(groups, n_rows))
        self.rows = self._rows(
            X, replace(targets, outcome=self.outcome, groups=group_codes(groups))
        )
        self.views = {} if self.layout is None else self.layout.views
        if self.layout and self.layout.kinds and ours[0].views is None:
            for model in ours:
                model.views = model.views or self.views  # each split must divide the columns alike
        guess = self.outcome.guess(targets.values, n_rows)
        offered = list(self.outcome.metrics(targets.values, guess))
        self.metric = (
            offered[0] if question.metric is None else metric_named(question.metric, offered)
        )
        self._recall = self._read_threshold()
        self._add_baselines()

    def _rows(self, X: Any, targets: Any) -> Rows:
        present = np.ones((1, len(targets.values)), bool)
        if self.layout is not None:
            present = self.layout.views_present(self.layout.read(X, "evaluate")).T
        rows = Rows.of(X, targets, present, self._pairwise)
        if isinstance(self.layout, KernelLayout):
            rows.X = np.asarray(self.layout.in_training_order(X))
        return rows

    def _read_threshold(self) -> tuple[int, float] | None:
        if (target := self.question.threshold) is None:
            return None
        is_binary = len(getattr(self.outcome, "labels", ())) == 2
        if not (is_binary and self.ours is self.entries[0].estimator and self.ours.calibrate):
            raise ValueError(
                "threshold needs two classes. The first estimator must be one of kernelweave's "
                "classifiers, with calibrate=True."
            )
        return self.outcome.recall_for(target)

    def _add_baselines(self) -> None:
        question = self.question
        if question.reference is not None and (
            len(self.views) < 2 or question.reference not in self.views
        ):
            raise ValueError(
                f"reference is {question.reference!r}, but must be one of several views. The views "
                f"are {listing(self.views, 20) or 'unknown, as no estimator is one of ours'}."
            )
        if (question.baselines or question.signature) and self._pairwise:
            raise ValueError(
                "baselines and signature need features, and precomputed kernels have none."
            )
        if question.signature:
            self._selector = self.ours or baselines.plain(self.entries[0].estimator, self.outcome)
            size = "auto" if question.signature is True else question.signature
            self._size = check_size(size, self.layout or layout_for(self._selector, self.rows.X)[0])
        if question.baselines:
            self.entries += baselines.rivals(
                self.outcome, self.layout, self.rows.X, question.random_state
            )
        self.entries += baselines.by_view(self.ours, self.outcome, self.views)
        names = [entry.name for entry in self.entries] + [SIGNATURE] * bool(question.signature)
        if len(set(names)) < len(names):
            raise ValueError("A method has the name of a baseline, such as 'plain average'.")

    def plan(self, test: tuple[Any, Any] | None, ids: Any, test_ids: Any, **ways: Any) -> None:
        rows = None if test is None else self._test_rows(*test)
        for part, names in ((self.rows, ids), (rows, test_ids)):
            if part is not None and names is not None:
                check_length(names, len(part), "ids")
                part.ids = np.asarray(names)
        self.design = Design.of(self.rows, **ways, test=rows, seed=self.question.random_state)

    def _test_rows(self, X: Any, y: Any) -> Rows:
        X = _joined(X, y)
        y = self.outcome.read(self.outcome.one_target(y), _count_rows(X))
        test = self._rows(X, self.outcome.encode(y, np.ones(len(y))))
        if not (weights := test.targets.weights).all():
            raise ValueError(
                f"The test set has the classes {listing(pd.unique(y[weights == 0]))}, but the "
                f"training set only {listing(self.outcome.labels, 20)}. Spell them alike, or "
                "leave those samples out."
            )
        offered = np.asarray(test.present.any(axis=1))
        reference = self.question.reference
        if reference is not None and not offered[list(self.views).index(reference)]:
            raise ValueError(f"The test set lacks the reference view, {reference!r}.")
        self.entries = [e for e in self.entries if e.views is None or offered[e.views].any()]
        return test

    def run(self, verbose: int, for_report: bool) -> Findings:
        self.design.check_classes()
        warn_if_missingness_predicts(self.rows.present, self.outcome, self.rows.targets.values)
        design, question, (first, *others) = self.design, self.question, self.entries
        splits, seed = range(len(design.splits)), question.random_state
        n_workers = self._count_workers(len(splits) * len(self.entries) + question.permutations)
        for entry in self.entries if n_workers else ():
            baselines.on_one_thread(entry.estimator)
        jobs: dict[Any, list[Any]] = {
            first.name: [
                SplitFit(design, first, k, self._recall, for_report and not k) for k in splits
            ]
        }
        jobs |= {entry.name: [SplitFit(design, entry, k) for k in splits] for entry in others}
        if question.signature:
            on_panel = Entry(SIGNATURE, baselines.plain(self._selector, self.outcome), [0])
            panels = (
                PanelFits(design, on_panel, k, self._selector, self._size, seed) for k in splits
            )
            jobs[PanelFits] = list(panels)
        jobs[PermutedFits] = [
            PermutedFits(design, first, seed, k) for k in range(question.permutations)
        ]

        bar = tqdm(total=0, unit="fit", disable=not verbose, leave=False)
        with bar, Crew(n_workers, lambda job: bar.update(job.n_fits)) as crew:

            def run(jobs: dict[Any, list[Any]]) -> dict[Any, list[Any]]:
                flat = [job for part in jobs.values() for job in part]
                bar.total += sum(job.n_fits for job in flat)
                results = iter(crew.map(flat))
                return {key: [next(results) for _ in part] for key, part in jobs.items()}

            findings = self._findings(run(jobs))
            if for_report and findings.above_chance:
                fewer = self._without_views(findings)
                done = run(
                    {view: [SplitFit(design, e, k) for k in splits] for view, e in fewer.items()}
                )
                for view, tested in done.items():
                    findings.board.predictions["without", view] = [one.prediction for one in tested]
        return findings

    def _count_workers(self, n_jobs: int) -> int:
        """How many other processes may share the fits."""
        models = [entry.estimator for entry in self.entries]
        settings = [pair for model in models for pair in model.get_params().items()]
        for name, value in settings:
            usual = _SHAREABLE.get(name.rpartition("__")[2], value)
            if usual is not value and usual != value:
                return 0
        with Resources(getattr(self.ours, "n_jobs", None)) as resources:
            count = min(resources.n_threads - 1, int(resources.memory.total // _BYTES_PER_WORKER))
        X = self.rows.X
        size = X.memory_usage().sum() if isinstance(X, pd.DataFrame) else size_of(X)
        is_small = len(self.rows) <= _MOST_SHARED_ROWS and size <= _MOST_SHARED_BYTES
        return count if is_small and n_jobs >= 2 * (count + 1) else 0

    def _findings(self, done: dict[Any, list[Any]]) -> Findings:
        board, first = self.design.scoreboard(), self.entries[0].name
        permuted, panels = pd.DataFrame(done.pop(PermutedFits)), done.pop(PanelFits, [])
        board.predictions = {name: [one.prediction for one in part] for name, part in done.items()}
        tested: list[Tested] = done[first]
        weights = pd.DataFrame(
            [one.view_weights for one in tested], pd.RangeIndex(1, len(tested) + 1, name="split")
        )
        methods = [entry.name for entry in self.entries if entry.views is None]
        singles = {
            e.name: list(self.views)[e.views[0]] for e in self.entries if e.views is not None
        }
        findings = Findings(
            self.design,
            board,
            self.question.metric is not None,
            self.metric,
            methods,
            self.n_methods,
            singles,
            weights,
            permuted,
        )
        findings.reference, findings.first_model = self.question.reference, tested[0].model
        if self.question.threshold is not None:
            (target,) = self.question.threshold.items()
            findings.add_threshold(target, [one.threshold for one in tested])
        if panels:
            layout, sample = layout_for(self._selector, self.rows.X)
            candidates = Candidates.of(
                layout, sample, self.rows.targets, self.question.random_state
            )
            panel = candidates.panel(self._size, self.question.random_state)
            findings.add_signature(candidates.described(panel), panels)
        return findings

    def _without_views(self, findings: Findings) -> dict[str, Entry]:
        """Of two views, dropping one leaves the other alone, which is already scored."""
        if self.ours is not self.entries[0].estimator:
            return {}
        names, board = list(findings.singles.values()), findings.board
        if len(self.views) == len(names) == 2:
            for view, other in zip(names, reversed(findings.singles), strict=True):
                board.predictions["without", view] = board.predictions[other]
        if len(names) > MANY_VIEWS:
            names = list(findings.view_weights[names].mean().nlargest(_DROPPED_OF_MANY).index)
        return baselines.without_each(self.ours, self.views, names) if len(self.views) > 2 else {}

    def describe(self) -> str:
        views = zip(self.views, self.rows.present.sum(axis=1), strict=False)
        lines = [f"  view {name}: present for {count:,}" for name, count in views]
        if len(lines) > MANY_VIEWS:
            lines = [f"  {len(lines):,} views"]
        return "\n".join([f"{len(self.rows):,} samples", *lines])


def _count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def _joined(X: Any, y: Any) -> Any:
    if is_tables(X):
        raise ValueError("evaluate needs one X. Use X, y, views = join_views(tables, labels).")
    check_paired(X := as_pandas(X), y, "y")
    return X
