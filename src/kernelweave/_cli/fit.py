"""The command fit."""

import numpy as np

from kernelweave._cli import files
from kernelweave._cli.console import Given, inform, shows_progress
from kernelweave._cli.describe import choices
from kernelweave._cli.methods import build_estimators, reading_hints
from kernelweave._cli.panel import on_panel, panel_size
from kernelweave._estimators.base import Estimator
from kernelweave._evaluation.missingness import warn_if_missingness_predicts
from kernelweave._extras import require
from kernelweave._io.model_file import save
from kernelweave._outcomes.kinds import outcome_for
from kernelweave._readers.roles.dataset import rows_present

_ONLY_HERE = (
    "by_position",
    "match_ids",
    "text_model",
    "image_model",
    "time",
    "gene_sets",
    "signature",
    "signature_size",
)
_ON_A_CLUSTER_TOO = "id_column", "drop", "categorical"


def run_fit(given: Given) -> None:
    if len(given["method"]) > 1 or len(given["weights"]) > 1:
        raise ValueError("fit takes one --method and one --weights. To compare, use evaluate.")
    size = panel_size(given)
    if given["reference"] and size is None:
        raise ValueError("fit uses --reference only to choose a panel, so it needs --signature.")
    model = _fit_here(given, size) if given["scheduler"] is None else _fit_on_cluster(given)
    save(model.set_params(verbose=0), given["output"])
    inform(given, "\n".join([*choices(model), f"Saved {given['output']}"]))


def _fit_here(given: Given, size: int | str | None) -> Estimator:
    dataset = files.read_given(given, **reading_hints(given))
    (model,) = build_estimators(given, dataset).values()
    model.set_params(verbose=shows_progress(given))
    if dataset.y is not None:
        present = np.array([rows_present(table, name) for name, table in dataset.tables.items()])
        targets = outcome_for(model, dataset.y).encoded(dataset.y, len(dataset.y))
        warn_if_missingness_predicts(present, targets.outcome, targets.values)
    if size is not None:
        model = on_panel(model, dataset, size, given)
    return model.fit(dataset.X, dataset.y, groups=dataset.groups)


def _fit_on_cluster(given: Given) -> Estimator:
    distributed = require("distributed", "dask", "--scheduler")
    from kernelweave._readers.cluster import read_on_cluster

    files.refuse_overwriting(given)
    hints = reading_hints(given)
    for name in (*files.table_options(given), *_ONLY_HERE):
        if given[name] and name not in _ON_A_CLUSTER_TOO:
            raise ValueError(f"--{name.replace('_', '-')} does not apply with --scheduler.")
    if hints.pop("precomputed") is True:
        raise ValueError("--kernel precomputed does not apply with --scheduler.")

    with distributed.Client(given["scheduler"]):
        dataset = read_on_cluster(**files.file_arguments(given), **hints)
        inform(given, f"Read {dataset.summary}")
        (model,) = build_estimators(given, dataset).values()
        model.set_params(verbose=shows_progress(given))
        return model.fit(dataset.X, dataset.y, groups=dataset.groups)
