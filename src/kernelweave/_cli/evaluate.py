"""The command evaluate."""

import json
from typing import Any

import numpy as np
import pandas as pd

from kernelweave import evaluate
from kernelweave._checks import warn
from kernelweave._cli.console import Given, inform, provenance, show, shows_progress
from kernelweave._cli.files import read_given, write_csv
from kernelweave._cli.methods import build_estimators, layout_of, reading_hints, threshold_of
from kernelweave._cli.panel import panel_size, reference_of
from kernelweave._evaluation.result import Evaluation
from kernelweave._readers.roles.dataset import Dataset

_PASSED_ON = (
    *("folds", "repeats", "train_size", "metric", "baselines", "permutations"),
    "positive",
)


def run_evaluate(given: Given) -> None:
    hints = reading_hints(given)
    if not hints["labelled"]:
        raise ValueError("one-class has no labels to be scored on. Use fit and predict.")
    if given["map"] and not given["report"]:
        raise ValueError("--map writes the coordinates of the report's map, so it needs --report.")
    size = panel_size(given)
    is_ungrouped = given["groups"] == "none"
    if is_ungrouped:
        given["groups"] = None
    dataset = read_given(given, **hints)
    test = _read_test(given, dataset)
    if test is not None:  # its matrices hold the training samples too
        dataset.kernels |= test.kernels
    options = {name: given[name] for name in _PASSED_ON}
    options["signature"] = size == "auto" or size or False
    options["reference"] = reference_of(given)
    options["threshold"] = given["threshold"] and threshold_of(given["threshold"])
    options["groups"] = np.arange(len(dataset.ids)) if is_ungrouped else dataset.groups
    options |= {"order": dataset.order, "splits": dataset.splits, "random_state": given["seed"]}
    estimators = build_estimators(given, dataset)
    for estimator in estimators.values():
        estimator.set_params(allow_absent_columns=given["allow_absent_columns"])
    result = evaluated(estimators, dataset, test, given, **options)
    for name in ("scores", "predictions", "signature", "map"):
        if given[name]:
            write_csv(getattr(result, name), given[name])
    if given["signature"] and not result.above_chance and size not in (None, "auto"):
        warn(
            f"The model is not above chance, so the features in {given['signature']} are no "
            "findings."
        )
    if given["save_splits"]:
        write_csv(_splits_table(result, dataset), given["save_splits"])
    if given["as_json"]:
        sizes = {name: table.shape[1] for name, table in dataset.tables.items()}
        if dataset.views is None:
            layout = layout_of(dataset)
            sizes = dict(zip(layout.names, layout.table_widths(), strict=True))
        facts = {"task": dataset.task, "n_samples": len(dataset.ids), "views": sizes}
        show(json.dumps(result.to_dict() | facts, indent=2))
    else:
        show(result)


def evaluated(
    estimators: object, dataset: Dataset, test: Dataset | None, given: Given, **options: Any
) -> Evaluation:
    options["provenance"] = provenance() | {
        "data": f"{dataset}" + ("" if test is None else f"\nTest set: {test}"),
        "ids": dataset.ids,
        "test_ids": test and test.ids,
    }
    options |= {"test": test and (test.X, test.y), "verbose": shows_progress(given)}
    result = evaluate(estimators, dataset.X, dataset.y, report=given["report"], **options)
    if given["report"]:
        inform(given, f"Saved {given['report']}")
    return result


def _read_test(given: Given, dataset: Dataset) -> Dataset | None:
    if not (given["test"] or given["test_view"] or given["test_labels"]):
        return None
    if given["save_splits"]:
        raise ValueError("--save-splits has nothing to save when the test set is separate.")
    files = {"data": given["test"], "view": given["test_view"], "labels": given["test_labels"]}
    if not (files["data"] or files["view"]):
        raise ValueError("--test-labels needs the test set itself: --test or --test-view.")
    if given["labels"] and not files["labels"]:
        files["labels"] = given["labels"]
        if not dataset.has_ids:
            raise ValueError("Give the test set's labels with --test-labels.")
    columns = given["columns"] if given["test"] else ()
    for_test = given | files | {"groups": None, "splits": None, "order": None, "columns": columns}
    test = read_given(for_test, "Test set:", like=dataset, labelled=True)
    n_shared = test.ids.isin(dataset.ids).sum() if dataset.has_ids and test.has_ids else 0
    if n_shared:
        warn(f"{n_shared:,} test samples have IDs of training samples.")
    return test


def _splits_table(result: Evaluation, dataset: Dataset) -> pd.DataFrame:
    table = {"sample": dataset.ids.to_numpy()}
    for number, (train, test) in enumerate(result.splits, 1):
        roles = np.full(len(dataset.ids), "", object)
        roles[train] = "train"
        roles[test] = "test"
        table[f"split{number}"] = roles
    return pd.DataFrame(table)
