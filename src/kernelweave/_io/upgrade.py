"""Files of format 1, which held the estimator's whole `__dict__`, as today's models."""

from typing import Any

from kernelweave._io.schema.tables import check_layout
from kernelweave._model.basis import CombinedKernel
from kernelweave._model.expansion import ViewMean
from kernelweave._model.model import FitRecord, Model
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
    fields = {_FIELDS.get(tag, {}).get(name, name): value for name, value in content.items()}
    return {tag: {name: with_todays_fields(value) for name, value in fields.items() if name}}


def take_model(state: dict[str, Any]) -> Model:
    """The model in an estimator's decoded attributes. Its private ones are removed from those."""
    layout, always_present = state.pop("_layout"), state.pop("_always_present")
    check_layout(layout, len(always_present))
    shares, n_rows = list(state["view_weights_"].values()), state.pop("_n_rows", 1)
    mass = state.pop("_mass", 0)
    record = FitRecord(state["kernel_names_"], state["weights_"], shares, n_rows, mass)
    record.rank = state["rank_"]
    if "_mix" in state:
        predictor: Any = CombinedKernel(state.pop("_basis"), state.pop("_mix"), state.pop("_onto"))
        record.n_rows = state.pop("_n_features_out")
    else:
        predictor = state.pop("_expansion")
        chosen = [name for name in ("c", "C", "alpha", "delta", "rho") if f"{name}_" in state]
        record.chosen = {name: state[f"{name}_"] for name in chosen}
        record.support, record.dual_coef = state["support_"], state["dual_coef_"]
        record.objective, record.gap = state["objective_"], state["duality_gap_"]
        record.steps, record.converged = state["n_iter_"], state["converged_"]
    if "view_intercepts_" in state:
        predictor = ViewMean(predictor, layout.table_views())

    outcome = Outcome()
    if "_scheme" in state:
        n_classes, pairwise = state.pop("_scheme")
        if n_classes != len(state["classes_"]):
            raise ValueError("the rest of the model disagrees with its classes")
        outcome = Classes(state["classes_"], "ovo" if pairwise else "ovr", state.pop("_sharpness"))
    elif "_flat" in state:
        outcome = Numbers(len(state["intercept_"]), state.pop("_flat"))
    transforms, stream = Transforms([None] * len(always_present)), state.pop("_stream", None)
    return Model(layout, transforms, outcome, predictor, always_present, record, stream)


def rehash(model: Model) -> None:
    """The rows' hash has changed, and a stream must recognise those that it has seen."""
    if model.stream is not None:
        reservoir = model.stream.reservoir
        priorities = reservoir.shard(model.outcome).hashed().priorities(model.stream.seed)
        reservoir.priorities = priorities * reservoir.threshold
