"""The result of an evaluation, as tables, as text and as JSON data."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from kernelweave._evaluation.by_group import GroupScores
from kernelweave._evaluation.findings import Findings
from kernelweave._evaluation.scoreboard import Difference
from kernelweave._evaluation.splits import Split
from kernelweave._evaluation.statements import as_text


@dataclass(repr=False)
class Evaluation:
    """What `evaluate` measured.

    Printing it gives the comparison and the verdict. Only `evaluate` makes one.

    Attributes
    ----------
    summary : DataFrame
        It has a row for each method, with each metric's mean, and its standard deviation between
        splits in a column such as "accuracy_std". A metric that some split cannot give comes from
        the pooled predictions.
    scores : DataFrame
        It has a row for each method and split, and a column for each metric.
    predictions : DataFrame
        The first method's prediction for each tested sample, in each split.
    view_weights : DataFrame
        The first method's shares of the views, with a row for each split.
    metric : str
        The name of the metric that `interval` and the differences are in.
    intervals : dict
        The first method's 95% interval in every metric, as a pair of bounds by name.
    above_chance : bool
        Whether the first method beats chance, at the 5% level.
    p_value : float or None
        The p-value of the permutation test, if there was one.
    differences : dict of str to Difference
        Each method's difference from the best single view. It is empty if there is one view.
    against_reference : Difference or None
        The first method's difference from the reference view alone, if one was named.
    positive : object
        Of two classes, the one that sensitivity, specificity and precision are for detecting. The
        argument of the same name changes it. It is None for any other outcome.
    threshold : float or None
        The median of the splits' thresholds on the positive class's probability, if a target was
        given.
    signature : DataFrame or None
        The `table_` of a `Signature` on all rows, if one was asked for.
    signature_scores : DataFrame or None
        The signature's held-out scores, with a row for each split and a column for each panel size.
    splits : list of tuple
        The positions of the training rows and of the test rows in each split.
    map : DataFrame or None
        The samples' coordinates in the report's map, or None without one.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> model = kw.MKMEDClassifier({"sepal": [0, 1], "petal": [2, 3]}, kernels="rbf", c=4)
    >>> result = kw.evaluate(model, *load_iris(return_X_y=True), folds=2)
    >>> list(result.summary.index)
    ['MKMED', 'plain average', 'sepal alone', 'petal alone']
    >>> result.differences["MKMED"].baseline
    'petal alone'
    """

    summary: pd.DataFrame
    scores: pd.DataFrame
    predictions: pd.DataFrame
    view_weights: pd.DataFrame
    metric: str
    intervals: dict[str, tuple[float, float]]
    above_chance: bool
    p_value: float | None
    differences: dict[str, Difference]
    against_reference: Difference | None
    positive: object
    threshold: float | None
    signature: pd.DataFrame | None
    signature_scores: pd.DataFrame | None
    splits: list[Split]
    _protocol: str
    _text: str
    _by_group: GroupScores | None
    map: pd.DataFrame | None = None

    @classmethod
    def of(cls, findings: Findings) -> Self:
        metric = findings.metric
        by_method = {name: scores.by_split for name, scores in findings.scores.items()}
        by_split = pd.concat(by_method, names=["method", "split"])
        spreads = by_split.groupby("method", sort=False).std().add_suffix("_std")
        scores = by_split.reset_index().sort_values("split", kind="stable", ignore_index=True)
        scores["split"] += 1
        detection = findings.scorer.detection
        signature = None
        signature_scores = None
        if findings.signature is not None:
            signature = findings.signature.table
            signature_scores = findings.side_by_side(findings.signature.by_size, metric)
        return cls(
            summary=findings.means.join(spreads),
            scores=scores,
            predictions=_predictions(findings),
            view_weights=findings.view_weights,
            metric=metric,
            intervals=findings.first.intervals,
            above_chance=findings.above_chance,
            p_value=findings.p_value,
            differences=findings.against_best_view(metric),
            against_reference=findings.against_reference(metric),
            positive=None if detection is None else detection.label,
            threshold=None if findings.thresholded is None else findings.thresholded.threshold,
            signature=signature,
            signature_scores=signature_scores,
            splits=findings.design.splits,
            _protocol=findings.design.description,
            _text=as_text(findings),
            _by_group=findings.by_group,
        )

    @property
    def interval(self) -> tuple[float, float]:
        """The first method's 95% interval in `metric`, as its lower and upper bound."""
        return self.intervals[self.metric]

    @property
    def by_group(self) -> pd.DataFrame | None:
        """The first method's held-out scores, with a row for each of the `groups`, or None.

        Its columns are "n_samples" and the metrics. One that a group cannot give is NaN.
        """
        return None if self._by_group is None else self._by_group.table

    def __repr__(self) -> str:
        return self._text

    def to_dict(self) -> dict[str, Any]:
        """Give the results as JSON data, which is what ``kernelweave evaluate --json`` prints.

        Returns
        -------
        facts : dict
            The top level describes the first method, and "methods" has the scores of all. Numbers
            that are not finite become None.
        """
        methods = {name: row.to_dict() for name, row in self.summary.iterrows()}
        for name, difference in self.differences.items():
            methods[name]["against_best_view"] = _with_verdict(difference)
        first = next(iter(methods))
        facts = {"method": first, **methods[first]}
        if self.positive is not None:
            facts["positive"] = _plain_label(self.positive)
        facts["metric"] = self.metric
        facts["interval"] = self.interval
        facts["intervals"] = self.intervals
        facts["above_chance"] = self.above_chance
        if self.p_value is not None:
            facts["p_value"] = self.p_value
        if self.threshold is not None:
            facts["threshold"] = self.threshold
        if self.against_reference is not None:
            facts["against_reference"] = _with_verdict(self.against_reference)
        if self.signature is not None and self.signature_scores is not None:
            facts["signature"] = self.signature.to_dict("records")
            facts["signature_scores"] = self.signature_scores.mean().rename(str).to_dict()
        if self.by_group is not None:
            facts["by_group"] = self.by_group.rename(str).to_dict("index")
        facts["protocol"] = self._protocol
        facts["n_splits"] = len(self.splits)
        facts["view_weights"] = self.view_weights.mean().to_dict()
        facts["methods"] = methods
        return {name: _as_json(value) for name, value in facts.items()}


def _predictions(findings: Findings) -> pd.DataFrame:
    """The first method's prediction for each tested sample, beside its label."""
    design = findings.design
    sizes = [len(test) for test in design.tested]
    columns = {
        "sample": design.tested_rows.ids[np.concatenate(design.tested)],
        "split": np.repeat(np.arange(1, len(sizes) + 1), sizes),
    }
    columns |= findings.scorer.label_columns(findings.first.board.pooled_truth)
    columns |= findings.scorer.columns(findings.first.pooled_prediction)
    return pd.DataFrame(columns)


def _with_verdict(difference: Difference) -> dict[str, str | float]:
    return asdict(difference) | {"verdict": difference.verdict}


def _plain_label(label: object) -> object:
    """A class as a number or a truth value if it is one, and otherwise as text."""
    plain = np.asarray(label).item()
    return plain if isinstance(plain, int | float) else str(label)


def _as_json(value: object) -> object:
    """The value with lists for tuples, and None for the numbers that JSON lacks."""
    if isinstance(value, dict):
        return {name: _as_json(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(part) for part in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value
