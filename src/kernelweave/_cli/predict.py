"""The command predict."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import warn
from kernelweave._cli import files
from kernelweave._cli.console import inform
from kernelweave._cli.methods import RESOURCES, threshold_of
from kernelweave._estimators.base import fitted_model
from kernelweave._io.model_file import load
from kernelweave._outcomes.outcome import Prediction
from kernelweave._readers.roles.dataset import Dataset
from kernelweave.inspection import explain


def run_predict(given: dict[str, Any]) -> None:
    model = _loaded(given)
    outcome: Any = fitted_model(model).outcome
    if given["times"]:
        outcome = replace(outcome, horizons=_times(given["times"], model))
    if given["positive"] or given["threshold"]:
        if len(getattr(model, "classes_", ())) != 2:
            raise ValueError("--threshold and --positive need a model of two classes.")
        outcome = outcome.for_scoring(None, given["positive"])
    dataset = files.read_given(given, like=model, labelled=False)
    # Gene sets are not the files' tables.
    by_table = not dataset.precomputed and dataset.tables.keys() <= model.view_weights_.keys()
    X = dataset.tables if by_table else dataset.X
    prediction = outcome.predicted_by(model, X)
    if given["threshold"]:
        prediction.values = _thresholded(given, model, outcome, prediction)
    if given["explain"]:
        files.write_csv(_explanations(model, X, dataset, outcome, prediction), given["explain"])
    if prediction.are_probabilities:
        prediction.scores = prediction.scores.round(6)
    columns = {"sample": dataset.ids} | outcome.columns(prediction)
    if given["interval"] is not None:
        columns |= _bounds(model, X, given["interval"])
    files.write_csv(pd.DataFrame(columns), given["output"])


def _loaded(given: dict[str, Any]) -> Any:
    model = load(given["model"])
    if not hasattr(model, "predict"):
        raise ValueError(
            f"{given['model']} holds a {type(model).__name__}, which makes no predictions. Load it "
            "in Python, and call transform."
        )
    # The machine that fitted the model may have had more memory, more cores or a GPU.
    for name, default in type(model)().get_params(deep=False).items():
        if name in RESOURCES:
            model.set_params(**{name: default if given[name] is None else given[name]})
    return model


def _times(text: str, model: Any) -> Array:
    if not hasattr(model, "predict_survival_function"):
        raise ValueError("--times needs a survival model.")
    if np.isnan(times := pd.to_numeric(text.split(","), errors="coerce")).any():
        raise ValueError(f"--times {text} must be numbers between commas, as in 12,60.")
    if times.max() > (last := model.event_times_[-1]):
        warn(
            f"The last event in training was at {last:,.6g}. The curves stay level from there, so "
            f"they say nothing of time {times.max():,.6g}. Check that the units agree."
        )
    return times


def _bounds(model: Any, X: Any, coverage: float) -> dict[str, Array]:
    if not hasattr(model, "predict_interval"):
        raise ValueError("--interval needs a regression model.")
    if (bounds := model.predict_interval(X, coverage)).ndim == 2:
        return {"lower": bounds[:, 0], "upper": bounds[:, 1]}
    return {
        f"{name}{target + 1}": bounds[:, target, side]
        for target in range(bounds.shape[1])
        for side, name in enumerate(("lower", "upper"))
    }


def _thresholded(given: dict[str, Any], model: Any, outcome: Any, prediction: Prediction) -> Array:
    if not prediction.are_probabilities:
        raise ValueError("--threshold needs probabilities, and this model has calibrate=False.")
    positive, target = outcome.positive, threshold_of(given["threshold"])
    if isinstance(target, dict):
        threshold = outcome.threshold(*outcome.recall_for(target))
        shown = threshold if positive else 1 - threshold
        inform(given, f"The threshold on p({model.classes_[positive]}) is {shown:.4g}")
        return (prediction.scores[:, 1] >= threshold).astype(int)
    if not 0 <= target <= 1:
        raise ValueError(f"--threshold {target} must be a probability, from 0 to 1.")
    return np.where(prediction.scores[:, positive] >= target, positive, 1 - positive)


def _explanations(
    model: Any, X: Any, dataset: Dataset, outcome: Any, prediction: Prediction
) -> pd.DataFrame:
    """Of more than two classes, each row's own is explained. Several targets give a row each."""
    targets = list(outcome.contrasts())
    if (n_classes := len(getattr(model, "classes_", ()))) > 2:
        rows = {targets[k]: prediction.values == k for k in np.unique(prediction.values)}
    else:
        rows = dict.fromkeys([targets[outcome.positive]] if n_classes else targets, slice(None))
    parts = {
        key: explain(model, X, target=key).reset_index(drop=True)[own] for key, own in rows.items()
    }
    table = pd.concat(parts).swaplevel().sort_index(level=0, sort_remaining=False).fillna(0)
    positions, explained = map(table.index.get_level_values, (0, 1))
    front = pd.DataFrame({"sample": dataset.ids[positions]})
    if len(targets) > 1:
        front["explained"] = explained
    return pd.concat([front, table.reset_index(drop=True)], axis=1)
