"""The public function `evaluate`: a study, and its report if one is asked for."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelweave._evaluation.result import Evaluation
from kernelweave._evaluation.study import Study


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
    report: str | os.PathLike[str] | None = None,
    provenance: Mapping[str, Any] | None = None,
    random_state: int = 0,
    verbose: int = 0,
) -> Evaluation:
    """Score estimators on held-out rows, beside each view alone and the views' plain average.

    Every estimator is fitted, and so tuned, anew on the training rows of each split.

    Parameters
    ----------
    estimators : a classifier or regressor, or a dict of name to estimator. The baselines are made
        from the first.
    X, y : as for `fit`, with X joined
    groups : rows of one group stay on one side of every split; optional
    folds : the number of folds of cross-validation; 5 unless one of the next three is given
    train_size : random splits that train on this share of the rows, or on this many
    splits : pairs of training and test positions, or one of scikit-learn's splitters
    test : (X_test, y_test), a separate test set
    repeats : how often to draw the folds (1 by default) or the random splits (10)
    report : an HTML file to write; optional, and needs the extra `plot`
    provenance : what the report says of its origin, in place of what can be told here: a dict with
        any of `data` and `command`, as text, and `warnings`, a list of those given earlier

    Returns
    -------
    An object with `summary`, `scores`, `predictions`, `view_weights`, `differences`, `splits` and
    `to_dict()`. Printing it gives the comparison. docs/results.md explains the figures.
    """
    study = Study(estimators, X, y, groups)
    study.plan(folds, repeats, train_size, splits, test, random_state)
    if report is None:
        return study.run(verbose)
    from kernelweave._report.page import run_and_report

    if not Path(report).parent.is_dir():
        raise FileNotFoundError(f"The folder for the report {os.fspath(report)!r} does not exist.")
    settings = {"folds": folds, "repeats": repeats, "train_size": train_size}
    written = [f"{name}={value}" for name, value in settings.items() if value is not None]
    data = {"groups": groups, "splits": splits, "test": test}
    written += [f"{name}={name}" for name, value in data.items() if value is not None]
    call = ", ".join([_in_full(estimators), "X", "y", *written, f"{random_state=}"])
    command = f"evaluate({call})"
    origin: dict[str, Any] = {"data": study.describe(), "command": command, "warnings": ()}
    return run_and_report(study, report, verbose, **origin | dict(provenance or {}))


def _in_full(estimators: Any) -> str:
    if isinstance(estimators, Mapping):
        return "{" + ", ".join(f"{n!r}: {_in_full(value)}" for n, value in estimators.items()) + "}"
    defaults = type(estimators)().get_params(deep=False)
    params = estimators.get_params(deep=False).items()
    changed = [f"{name}={value!r}" for name, value in params if repr(value) != repr(defaults[name])]
    return f"{type(estimators).__name__}({', '.join(changed)})"
