"""Files of format 1, which held the estimator's whole `__dict__`, as today's models."""

from typing import Any

from kernelweave._data.layout import Layout
from kernelweave._fit.batches.reservoir import rows_of
from kernelweave._io.schema.tables import check_layout
from kernelweave._model.basis import CombinedKernel
from kernelweave._model.expansion import ViewMean
from kernelweave._model.model import FitRecord, Model, Predictor
from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.outcome import Outcome
from kernelweave._transforms.stage import Transforms

# These fields now have other names or, with None, are gone.
_FIELDS: dict[str, dict[str, str | None]] = {
    "Channel": {"fill": "column_means"},
    "Descent": {"bends": "curvatures"},
    "Lookup": {"matrix": None, "training": None},
    "Reservoir": {
        "hashes": "priorities",
        "shown": "total_weights",
        "once": "pass_weights",
        "level": "threshold",
    },
    "Stream": {"unseen": "recent", "earlier": "prior_mass", "sharpness": None, "n_rows": None},
}


def with_todays_fields(data: Any) -> Any:
    """The JSON of a format 1 file's values, with the records as the schema has them now."""
    if isinstance(data, list):
        return list(map(with_todays_fields, data))
    if not isinstance(data, dict):
        return data
    ((tag, content),) = data.items()
    if not isinstance(content, dict):
        return {tag: with_todays_fields(content)}
    if tag == "Scheme":
        return [content["n_classes"], content["pairwise"]]
    renamed = _FIELDS.get(tag, {})
    fields = {}
    for old_name, value in content.items():
        name = renamed.get(old_name, old_name)
        if name is not None:
            fields[name] = with_todays_fields(value)
    return {tag: fields}


def take_model(state: dict[str, Any]) -> Model:
    """The model in an estimator's decoded attributes. Its private ones are removed from those."""
    layout = state.pop("_layout")
    always_present = state.pop("_always_present")
    check_layout(layout, len(always_present))
    record = _take_record(state)
    return Model(
        layout=layout,
        transforms=Transforms([None] * len(always_present)),
        outcome=_take_outcome(state),
        predictor=_take_predictor(state, layout),
        always_present=always_present,
        record=record,
        stream=state.pop("_stream", None),
    )


def _take_record(state: dict[str, Any]) -> FitRecord:
    record = FitRecord(
        kernel_names=state["kernel_names_"],
        kernel_weights=state["weights_"],
        view_weights=list(state["view_weights_"].values()),
        n_rows=state.pop("_n_rows", 1),
        mass=state.pop("_mass", 0),
        rank=state["rank_"],
    )
    if "_mix" in state:  # a fusion solves nothing
        record.n_rows = state.pop("_n_features_out")
        return record
    chosen = [name for name in ("c", "C", "alpha", "delta", "rho") if f"{name}_" in state]
    record.chosen = {name: state[f"{name}_"] for name in chosen}
    record.support = state["support_"]
    record.dual_coef = state["dual_coef_"]
    record.objective = state["objective_"]
    record.gap = state["duality_gap_"]
    record.steps = state["n_iter_"]
    record.converged = state["converged_"]
    return record


def _take_predictor(state: dict[str, Any], layout: Layout) -> Predictor:
    if "_mix" in state:
        return CombinedKernel(state.pop("_basis"), state.pop("_mix"), state.pop("_onto"))
    expansion = state.pop("_expansion")
    if "view_intercepts_" in state:
        return ViewMean(expansion, layout.table_views())
    return expansion


def _take_outcome(state: dict[str, Any]) -> Outcome:
    if "_scheme" in state:
        n_classes, pairwise = state.pop("_scheme")
        if n_classes != len(state["classes_"]):
            raise ValueError("the rest of the model disagrees with its classes")
        return Classes(state["classes_"], "ovo" if pairwise else "ovr", state.pop("_sharpness"))
    if "_flat" in state:
        return Numbers(len(state["intercept_"]), state.pop("_flat"))
    return Outcome()


def rehash(model: Model) -> None:
    """Give a stream's rows today's hash, so that it recognises those that it has seen."""
    if model.stream is not None:
        reservoir = model.stream.reservoir
        priorities = rows_of(reservoir, model.outcome).hashed().priorities(model.stream.seed)
        reservoir.priorities = priorities * reservoir.threshold
