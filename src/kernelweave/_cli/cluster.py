"""The command cluster."""

import json
from importlib import import_module

import numpy as np

from kernelweave import MKLClustering, save
from kernelweave._cli import files
from kernelweave._cli.console import Given, inform, provenance, show, shows_progress
from kernelweave._cli.methods import cluster_settings
from kernelweave._cli.panel import reference_of
from kernelweave._evaluation.subtypes import Subtypes
from kernelweave._outcomes.guess import BY_TASK


def run_cluster(given: Given) -> None:
    report = given["report"] and import_module("kernelweave._report.clusters")
    if given["as_json"] and given["output"] == "-":
        raise ValueError("--json and the clusters cannot both go to standard output.")
    dataset = files.read_given(given, task=given["task"], labelled="aside")
    model = MKLClustering(
        **cluster_settings(given, dataset),
        reference=reference_of(given),
        verbose=shows_progress(given),
    )
    model.fit(dataset.X)
    rows, y = dataset.aside or (np.arange(0), None)
    known = None if y is None else BY_TASK[str(dataset.task)]().encoded(y, len(y))
    found = Subtypes(model, dataset.X, dataset.ids, rows, known)
    if given["output"] or not given["as_json"]:
        files.write_csv(found.table, given["output"])
    if given["as_json"]:
        show(json.dumps(found.to_dict(), indent=2))
    weights = ", ".join(f"{view} {share:.2f}" for view, share in model.view_weights_.items())
    lines = [found.sizes()]
    if len(dataset.tables) > 1:
        lines.append(f"View weights: {weights}")
    lines += [found.against_known(), found.against_categories()]
    inform(given, "\n".join(filter(None, lines)))
    if given["save"]:
        save(model.set_params(verbose=0), given["save"])
        inform(given, f"Saved {given['save']}")
    if report:
        origin = report.Provenance(str(dataset), **provenance())
        report.write_report(found, given["report"], origin)
        inform(given, f"Saved {given['report']}")
