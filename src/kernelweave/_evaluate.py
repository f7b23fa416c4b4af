"""The public function `evaluate`: a study, and its report if one is asked for."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelweave._evaluation.question import HoldOut, Question
from kernelweave._evaluation.result import Evaluation
from kernelweave._evaluation.running import run_study
from kernelweave._evaluation.study import Study


def evaluate(
    estimators: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    order: Any = None,
    folds: int | None = None,
    repeats: int | None = None,
    train_size: float | None = None,
    splits: Any = None,
    test: tuple[Any, Any] | None = None,
    metric: str | None = None,
    baselines: bool = False,
    reference: str | list[str] | None = None,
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

    Every estimator is fitted, and so tuned, anew on the training rows of each split. Give at most
    one of `folds`, `train_size`, `splits` and `test`.

    Parameters
    ----------
    estimators : estimator or dict
        Any scikit-learn classifier, regressor or pipeline, an `MKLSurvival`, or a dict of name to
        estimator. The first is the one judged, and the first of kernelweave's own gives the views.
    X : array-like, sparse matrix or data frame
        The rows, as for `fit`. A dict of tables must first go through `join_views`.
    y : array-like or data frame
        The classes, one numeric target, or a survival outcome.
    groups : array-like of shape (n_rows,), default=None
        The group of each row. The rows of a group stay on one side of every split, in tuning too.
        Without `groups`, `order`, `splits` or `test`, repeated rows and subjects are looked for.
    order : array-like of shape (n_rows,), default=None
        A date or a number for each row. Every split then trains on earlier rows than it tests:
        `folds` is the number of periods that are tested, and `train_size` makes one split.
    folds : int, default=None
        The number of folds of cross-validation. It is 5 if no other way to hold rows out is given,
        or the number of groups if that is smaller.
    repeats : int, default=None
        How often the splits are drawn. By default folds are drawn once, and random splits 10 times.
    train_size : float or int, default=None
        Random splits train on this share of the rows, or on this many.
    splits : list of pairs or splitter, default=None
        The training and the test positions of each split, or one of scikit-learn's splitters.
    test : tuple, default=None
        A separate test set, as ``(X_test, y_test)``. If our first estimator has
        `allow_absent_columns`, every method is trained on only the columns that both sets have.
    metric : str, default=None
        The score that decides the verdict and the best view. Classes have "accuracy",
        "balanced_accuracy", "macro_f1" and "auc", and two classes also "sensitivity",
        "specificity", "precision" and "average_precision". Regression has "r2", "rmse" and "mae",
        and survival "c_index", "uno_c" and "brier". The first of each is the default.
    baselines : bool, default=False
        Whether to score a tuned elastic net, random forest and gradient boosting too. For survival,
        a ridge Cox model stands in for them.
    reference : str or list of str, default=None
        The views that are already known, such as the clinical one or the site. What the others add
        to them is measured, and the signature and the leading features are found given them.
        If the estimator has no `views`, it may name columns of a frame.
    permutations : int, default=0
        How often the first estimator's evaluation is repeated on permuted labels, for a p-value.
        From 19 on, that p-value decides whether it is above chance.
    signature : bool, int or "auto", default=False
        Whether to choose a `Signature` in each split and score it. A number gives its size.
    threshold : dict, default=None
        For two classes, a target such as ``{"sensitivity": 0.9}`` or ``{"specificity": 0.95}``.
        Each split chooses a threshold for it on the training rows, which is scored on the test
        rows.
    positive : object, default=None
        The one of two classes that is to be detected. By default it is the second in sorted order.
    report : str or path-like, default=None
        An HTML file to write the report to. This needs the extra `plot`.
    provenance : dict, default=None
        What the report says of its origin, in place of what can be told from the arguments. It may
        have "data" and "command", as text; "warnings", a list of those given earlier; and "ids" and
        "test_ids", which name the rows of X and of the test set in every table.
    random_state : int, default=0
        The seed of the splits, permutations, baselines and signature.
    verbose : int, default=0
        Above 0, a progress bar is shown.

    Returns
    -------
    result : Evaluation
        The scores, intervals and predictions. Printing it gives the comparison.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> result = kw.evaluate(kw.MKMEDClassifier(kernels="rbf", c=4), X, y, folds=2)
    >>> result.metric, result.above_chance
    ('accuracy', True)
    """
    hold_out = HoldOut(
        folds=folds, repeats=repeats, train_size=train_size, splits=splits, order=order
    )
    question = Question(
        metric=metric,
        baselines=baselines,
        reference=reference,
        permutations=permutations or 0,
        signature=signature,
        threshold=threshold,
        positive=positive,
        random_state=random_state,
    )
    origin = dict(provenance or {})
    ids = origin.pop("ids", None)
    test_ids = origin.pop("test_ids", None)
    study = Study(
        estimators,
        X,
        y,
        groups=groups,
        test=test,
        ids=ids,
        test_ids=test_ids,
        hold_out=hold_out,
        question=question,
    )
    if report is None:
        return Evaluation.of(run_study(study, verbose, for_report=False))

    # These need the extra `plot`, and say so before any work is done.
    from kernelweave._report.call import as_call
    from kernelweave._report.evaluation import run_and_report
    from kernelweave._report.page import Provenance

    if not Path(report).parent.is_dir():
        raise FileNotFoundError(f"The folder for the report {os.fspath(report)!r} does not exist.")
    data = {"groups": groups, "order": order, "splits": splits, "test": test}
    variables = [name for name, value in data.items() if value is not None]
    origin.setdefault("data", study.describe())
    origin.setdefault("command", as_call(estimators, hold_out, question, variables))
    origin["warnings"] = list(origin.get("warnings", ()))
    return run_and_report(study, report, verbose, Provenance(**origin))
