"""The public function `evaluate`: a study, and its report if one is asked for."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelweave._estimators.base import Estimator
from kernelweave._evaluation.result import Evaluation
from kernelweave._evaluation.study import Question, Study

_LONGEST_SETTING = 2000  # characters; past that, as with hundreds of views, its name stands for it


def evaluate(
    estimators: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    folds: int | None = None,
    repeats: int | None = None,
    train_size: float | None = None,
    splits: Any = None,
    test: tuple[Any, Any] | None = None,
    metric: str | None = None,
    baselines: bool = False,
    reference: str | None = None,
    permutations: int = 0,
    signature: bool | int | str = False,
    threshold: Mapping[str, float] | None = None,
    positive: Any = None,
    report: str | os.PathLike[str] | None = None,
    provenance: Mapping[str, Any] | None = None,
    random_state: int = 0,
    verbose: int = 0,
) -> Evaluation:
    """Score estimators on held-out rows, beside each view alone and the views' plain average.

    Every estimator is fitted, and so tuned, anew on the training rows of each split.

    Parameters
    ----------
    estimators : any scikit-learn classifier, regressor or pipeline, an `MKLSurvival`, or a dict of
        name to estimator. The first is the one judged, and the first of kernelweave's own gives
        the views.
    X, y : as for `fit`, with X joined
    groups : rows of one group stay on one side of every split; optional
    folds : the number of folds of cross-validation; 5 unless one of the next three is given
    train_size : random splits that train on this share of the rows, or on this many
    splits : pairs of training and test positions, or one of scikit-learn's splitters
    test : (X_test, y_test), a separate test set
    repeats : how often to draw the folds (1 by default) or the random splits (10)
    metric : the score that decides the verdict and the best view, such as "auc" or "mae"; by
        default "accuracy", "r2" or "c_index"
    baselines : also score a tuned elastic net, forest and boosting; for survival, a ridge Cox model
    reference : a view, such as the clinical one, to measure what the others add to
    permutations : how often to repeat the first estimator's evaluation on permuted labels
    signature : True, or a number of features, to choose a `Signature` and score it
    threshold : a target for two classes, as ``{"sensitivity": 0.9}`` or ``{"specificity": 0.95}``
    positive : the one of two classes that is to be detected; by default the second in sorted order
    report : an HTML file to write; optional, and needs the extra `plot`
    provenance : what the report says of its origin, in place of what can be told here: a dict with
        any of `data` and `command`, as text; `warnings`, a list of those given earlier; and `ids`
        and `test_ids`, which name the rows of X and of the test set in every table
    random_state : the seed of the splits, permutations, baselines and signature
    verbose : 1 shows a progress bar

    Returns
    -------
    An `Evaluation`. Printing it gives the comparison. docs/results.md explains the figures.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from kernelweave import MKMEDClassifier
    >>> evaluate(MKMEDClassifier(), *load_wine(return_X_y=True), folds=3).above_chance
    True
    """
    asked = metric, baselines, reference, permutations or 0, signature, threshold, positive
    question = Question(*asked, random_state)
    ways = {"folds": folds, "repeats": repeats, "train_size": train_size}
    study = Study(estimators, X, y, groups, question)
    given = dict(provenance or {})
    study.plan(test, given.pop("ids", None), given.pop("test_ids", None), splits=splits, **ways)
    if report is None:
        return Evaluation.of(study.run(verbose, for_report=False))
    from kernelweave._report.evaluation import run_and_report
    from kernelweave._report.page import Provenance

    if not Path(report).parent.is_dir():
        raise FileNotFoundError(f"The folder for the report {os.fspath(report)!r} does not exist.")
    usual = vars(Question(random_state=-1)) | dict.fromkeys(ways)
    settings = ways | vars(question)
    written = [f"{name}={value!r}" for name, value in settings.items() if value != usual[name]]
    data = {"groups": groups, "splits": splits, "test": test}
    written[-1:-1] = [f"{name}={name}" for name, value in data.items() if value is not None]
    command = f"evaluate({', '.join([_in_full(estimators), 'X', 'y', *written])})"
    given = {"data": study.describe(), "command": command} | given
    given["warnings"] = list(given.get("warnings", ()))
    return run_and_report(study, report, verbose, Provenance(**given))


def _in_full(estimators: Any) -> str:
    if isinstance(estimators, Mapping):
        return "{" + ", ".join(f"{n!r}: {_in_full(value)}" for n, value in estimators.items()) + "}"
    if not isinstance(estimators, Estimator):
        return " ".join(repr(estimators).split())
    defaults = type(estimators)().get_params(deep=False)
    params = {name: repr(value) for name, value in estimators.get_params(deep=False).items()}
    changed = [
        f"{name}={text if len(text) < _LONGEST_SETTING else name}"
        for name, text in params.items()
        if text != repr(defaults[name])
    ]
    return f"{type(estimators).__name__}({', '.join(changed)})"
