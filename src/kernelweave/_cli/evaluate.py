"""The commands evaluate and demo."""

import json
import shlex
import warnings
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

from kernelweave._cli.console import show, shows_progress, tell
from kernelweave._cli.files import read_given
from kernelweave._cli.methods import build_estimators, reading_hints
from kernelweave._cli.output import write_csv
from kernelweave._estimators.mkmed import MKMEDClassifier
from kernelweave._evaluation.result import Evaluation
from kernelweave._evaluation.study import Study
from kernelweave._readers.roles.dataset import Dataset

_DEMO_VIEWS = ("mean", "error", "worst")
# Each split takes five self-tuning fits, and the demo should answer within a few seconds.
_DEMO_SPLITS, _DEMO_TRAINING_ROWS = 3, 150


def run_evaluate(given: dict[str, Any]) -> None:
    hints = reading_hints(given)
    if not hints["labelled"]:
        raise ValueError("one-class has no labels to be scored on. Use fit and predict.")
    dataset = read_given(given, **hints)
    test = _read_test(given, dataset)
    study = Study(build_estimators(given, dataset), dataset.X, dataset.y, dataset.groups)
    study.plan(
        given["folds"],
        given["repeats"],
        given["train_size"],
        dataset.splits,
        None if test is None else (test.X, test.y),
        given["seed"],
    )
    result = _run(study, dataset, test, given)
    if given["scores"]:
        write_csv(result.scores, given["scores"])
    if given["predictions"]:
        write_csv(result.predictions, given["predictions"])
    if given["save_splits"]:
        write_csv(_splits_table(result, dataset), given["save_splits"])
    if given["as_json"]:
        sizes = {name: table.shape[1] for name, table in dataset._tables.items()}
        facts = {"task": dataset.task, "n_samples": len(dataset.ids), "views": sizes}
        show(json.dumps(result.to_dict() | facts, indent=2))
    else:
        show(result)


def run_demo(given: dict[str, Any]) -> None:
    cancer = load_breast_cancer()
    parts = (
        np.split(own, len(_DEMO_VIEWS), axis=-1) for own in (cancer.data, cancer.feature_names)
    )
    tables, names = (dict(zip(_DEMO_VIEWS, own, strict=True)) for own in parts)
    dataset = Dataset(
        tables,
        {view: own.tolist() for view, own in names.items()},
        pd.Index(np.arange(1, len(cancer.data) + 1).astype(str)),
        cancer.target_names[cancer.target],
        task="classification",
    )
    if given["verbose"] is not False:
        tell(f"Wisconsin breast cancer: three summaries of the cell nuclei in {dataset}")
    # Fits this small lose more to starting threads and to pandas than they could gain.
    model = MKMEDClassifier(views=dataset.views, n_jobs=1)
    study = Study(model, cancer.data, dataset.y, None)
    study.plan(None, _DEMO_SPLITS, _DEMO_TRAINING_ROWS, None, None, 0)
    show(_run(study, dataset, None, given))


def _run(study: Study, dataset: Dataset, test: Dataset | None, given: dict[str, Any]) -> Evaluation:
    for rows, own in ((study.rows, dataset), (study.test, test)):
        if rows is not None and own is not None:
            rows.ids = own.ids.to_numpy()
    study.layout.column_names = dataset._column_names
    if given["report"] is None:
        return study.run(shows_progress(given))
    from kernelweave._report.page import run_and_report

    meta = click.get_current_context().meta
    data = f"{dataset}" + ("" if test is None else f"\nTest set: {test}")
    command = shlex.join(["kernelweave", *meta["arguments"]])
    result = run_and_report(
        study, given["report"], shows_progress(given), data, command, meta["warnings"]
    )
    if given["verbose"] is not False:
        tell(f"Saved {given['report']}")
    return result


def _read_test(given: dict[str, Any], dataset: Dataset) -> Dataset | None:
    if not (given["test"] or given["test_view"] or given["test_labels"]):
        return None
    if given["save_splits"]:
        raise ValueError("--save-splits has nothing to save when the test set is separate.")
    files = {"data": given["test"], "view": given["test_view"], "labels": given["test_labels"]}
    if not (files["data"] or files["view"]):
        raise ValueError("--test-labels needs the test set itself: --test or --test-view.")
    if given["labels"] and not files["labels"]:
        files["labels"] = given["labels"]
        if dataset._positional:
            raise ValueError("Give the test set's labels with --test-labels.")
    columns = given["columns"] if given["test"] else ()
    own = given | files | {"groups": None, "splits": None, "columns": columns}
    test = read_given(own, "Test set:", like=dataset, labelled=True)
    if not (dataset._positional or test._positional) and (both := test.ids.isin(dataset.ids).sum()):
        warnings.warn(f"{both:,} test samples have IDs of training samples.", stacklevel=1)
    return test


def _splits_table(result: Evaluation, dataset: Dataset) -> pd.DataFrame:
    table = {"sample": dataset.ids.to_numpy()}
    for number, (train, test) in enumerate(result.splits, 1):
        table[f"split{number}"] = roles = np.full(len(dataset.ids), "", object)
        roles[train], roles[test] = "train", "test"
    return pd.DataFrame(table)
