"""The command fit with --scheduler."""

from typing import Any

from kernelweave._cli.console import shows_progress, tell
from kernelweave._cli.files import named, refuse_overwriting, table_options
from kernelweave._cli.methods import build_estimators, reading_hints
from kernelweave._extras import require


def fit_on_cluster(given: dict[str, Any]) -> Any:
    distributed = require("distributed", "dask", "--scheduler")
    from kernelweave._readers.cluster import read_on_cluster

    refuse_overwriting(given)
    hints, options = reading_hints(given), table_options(given)
    for name in (*options, "by_position"):
        if given[name] and name not in ("id_column", "drop", "categorical"):
            raise ValueError(f"--{name.replace('_', '-')} does not apply with --scheduler.")
    if hints.pop("precomputed"):
        raise ValueError("--kernel precomputed does not apply with --scheduler.")

    with distributed.Client(given["scheduler"]):
        dataset: Any = read_on_cluster(
            given["data"],
            named("view", given["view"]),
            named("columns", given["columns"]),
            given["labels"],
            given["label_column"],
            given["groups"],
            **hints,
            **options,
        )
        if given["verbose"] is not False:
            tell(f"Read {dataset.summary}")
        (model,) = build_estimators(given, dataset).values()
        model.set_params(verbose=shows_progress(given))
        return model.fit(dataset.X, dataset.y, groups=dataset.groups)
