"""The flags of a signature, and the locked panel that `fit --signature` saves."""

from kernelweave._checks import counted, listing
from kernelweave._cli.console import Given, inform
from kernelweave._cli.files import write_csv
from kernelweave._cli.methods import layout_of
from kernelweave._estimators.base import Estimator
from kernelweave._estimators.fewer_views import on_views
from kernelweave._estimators.signature import Signature
from kernelweave._outcomes.kinds import outcome_for, scorer_for
from kernelweave._readers.roles.dataset import Dataset, reading_of


def panel_size(given: Given) -> int | str | None:
    """A number, "auto", or None without a signature. In `--signature 10`, 10 is no file."""
    if (given["signature"] or "").isdecimal():
        given["signature_size"] = int(given["signature"])
        given["signature"] = None
    return given["signature_size"] or ("auto" if given["signature"] else None)


def reference_of(given: Given) -> str | list[str] | None:
    views = list(given["reference"])
    return views if len(views) > 1 else next(iter(views), None)


def on_panel(model: Estimator, dataset: Dataset, size: int | str, given: Given) -> Estimator:
    """The unfitted model, with no columns but those of the data's signature."""
    if dataset.y is None or dataset.precomputed:
        raise ValueError("--signature needs labels, and features rather than kernels.")
    signature = Signature(
        model.views,
        size,
        reference=reference_of(given),
        transforms=model.transforms,
        random_state=given["seed"],
    )
    targets = outcome_for(model, dataset.y).encoded(dataset.y, len(dataset.y))
    labels = scorer_for(targets.outcome).unambiguous_labels(targets.values)
    table = signature.fit(dataset.X, labels, groups=dataset.groups).table_
    if table.empty:
        raise ValueError(
            "No feature is associated with the labels beyond chance, so there is no panel to save."
        )
    if given["signature"]:
        write_csv(table, given["signature"])
    features = listing(table["feature"], 20)
    inform(given, f"Chose a panel of {counted(len(table), 'feature')}: {features}")
    if not all(reading_of(dataset).columns.values()):
        inform(
            given, "Columns without names go by position: give predict only these, in their order."
        )
    views = model.views or layout_of(dataset).views
    return on_views(model, views, signature.views_).set_params(views=signature.views_)
