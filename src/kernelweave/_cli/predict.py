"""The command predict."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, Table
from kernelweave._checks import warn
from kernelweave._cli import files
from kernelweave._cli.console import Given, inform
from kernelweave._cli.methods import RESOURCES, threshold_of
from kernelweave._data.settled import Settled, with_settled
from kernelweave._estimators.base import Estimator, fitted_model
from kernelweave._io.model_file import load
from kernelweave._outcomes.kinds import reporter_for
from kernelweave._outcomes.reporters.detection import Detection
from kernelweave._outcomes.reporters.prediction import Prediction
from kernelweave._outcomes.reporters.reporter import Reporter
from kernelweave._readers.roles.dataset import Dataset, reading_of
from kernelweave.inspection import explain

Rows: TypeAlias = Table | pd.DataFrame | Mapping[str, Table | pd.DataFrame]


def run_predict(given: Given) -> None:
    model = _loaded(given)
    reporter = reporter_for(fitted_model(model).outcome)
    if given["times"]:
        reporter = reporter.at_times(_times(given["times"], model))
    if given["positive"] or given["threshold"]:
        if reporter.detection is None:
            raise ValueError("--threshold and --positive need a model of two classes.")
        reporter = reporter.detecting(given["positive"])
    dataset = files.read_given(given, like=model, labelled=False)
    records = reading_of(dataset)
    if not len(dataset.ids):
        files.write_csv(
            pd.DataFrame({"sample": records.all_ids, "prediction": ""}), given["output"]
        )
        return
    _take_up_matrices(model, dataset)
    X = _rows(dataset, model)
    prediction = reporter.predict(model, X)
    if given["threshold"] and reporter.detection is not None:
        prediction = _thresholded(given, reporter.detection, prediction)
    if given["explain"]:
        files.write_csv(_explanations(model, X, dataset, reporter, prediction), given["explain"])
    if prediction.are_probabilities:
        prediction = replace(prediction, scores=prediction.scores.round(6))
    columns = reporter.columns(prediction)
    if given["interval"] is not None:
        columns |= _bounds(model, X, given["interval"])
    if given["std"]:
        columns |= _deviations(model, X)
    table = pd.DataFrame(columns, index=records.rows)
    if len(table) < len(records.all_ids):  # the records that have no value get empty cells
        whole = table.select_dtypes(exclude="float").columns
        table = table.astype(dict.fromkeys(whole, object)).reindex(range(len(records.all_ids)))
    table.insert(0, "sample", records.all_ids)
    files.write_csv(table, given["output"])


def _loaded(given: Given) -> Estimator:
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


def _take_up_matrices(model: Estimator, dataset: Dataset) -> None:
    """Put the matrices that the files hold in the place of the model's own."""
    for view, kernel in dataset.kernels.items():
        prefix = f"kernels__{view}__" if isinstance(model.kernels, Mapping) else "kernels__"
        parameters = model.get_params()
        keys = [key for key in parameters if key.startswith(prefix) and key.endswith("__matrix")]
        if not all(parameters[key].equals(parameters[keys[0]]) for key in keys):
            raise ValueError(
                f"View {view!r} has several matrices, and a file holds one. Use set_params in "
                "Python, and call the model's predict."
            )
        model.set_params(**dict.fromkeys(keys, kernel.matrix))


def _rows(dataset: Dataset, model: Estimator) -> Rows:
    """The files' own tables, which need not be joined, unless the views cut across them."""
    layout = fitted_model(model).layout
    are_views = dataset.tables.keys() <= set(layout.names) and not layout.reads_beyond_views
    if dataset.precomputed or not are_views:
        return dataset.X
    tables = dict(dataset.tables)
    for name, table in tables.items():
        if isinstance(table, pd.DataFrame):  # its IDs may repeat, and its rows are matched already
            tables[name] = with_settled(table.reset_index(drop=True), Settled())
    return tables


def _times(text: str, model: Estimator) -> Array:
    if not hasattr(model, "event_times_"):
        raise ValueError("--times needs a survival model.")
    times = pd.to_numeric(text.split(","), errors="coerce")
    if np.isnan(times).any():
        raise ValueError(f"--times {text} must be numbers between commas, as in 12,60.")
    last = model.event_times_[-1]
    if times.max() > last:
        warn(
            f"The last event in training was at {last:,.6g}. The curves stay level from there, so "
            f"they say nothing of time {times.max():,.6g}. Check that the units agree."
        )
    return times


def _bounds(model: Estimator, X: Rows, coverage: float) -> dict[str, Array]:
    if not hasattr(model, "predict_interval"):
        raise ValueError("--interval needs a regression model.")
    bounds = model.predict_interval(X, coverage)
    if bounds.ndim == 2:
        return {"lower": bounds[:, 0], "upper": bounds[:, 1]}
    return {
        f"{name}{target + 1}": bounds[:, target, side]
        for target in range(bounds.shape[1])
        for side, name in enumerate(("lower", "upper"))
    }


def _deviations(model: Estimator, X: Rows) -> dict[str, Array]:
    if not hasattr(type(model), "variance_components_"):
        raise ValueError(f"--std needs an MKLRegressor, and this is a {type(model).__name__}.")
    _, std = model.predict(X, return_std=True)
    if std.ndim == 1:
        return {"std": std}
    return {f"std{target}": values for target, values in enumerate(std.T, 1)}


def _thresholded(given: Given, detection: Detection, prediction: Prediction) -> Prediction:
    if not prediction.are_probabilities:
        raise ValueError("--threshold needs probabilities, and this model has calibrate=False.")
    target = threshold_of(given["threshold"])
    if isinstance(target, dict):
        threshold = detection.threshold_for(target)
        shown = detection.on_positive(threshold)
        inform(given, f"The target is for detecting {detection.label}, which --positive changes.")
        inform(given, f"The threshold on p({detection.label}) is {shown:.4g}")
        return detection.at_threshold(prediction, threshold)
    if not 0 <= target <= 1:
        raise ValueError(f"--threshold {target} must be a probability, from 0 to 1.")
    return detection.at_probability(prediction, target)


def _as_dense(parts: pd.DataFrame) -> pd.DataFrame:
    """A file spells out every zero, and pandas is slow to write sparse columns."""
    return pd.DataFrame(parts.to_numpy(float), columns=parts.columns, copy=False)


def _explanations(
    model: Estimator, X: Rows, dataset: Dataset, reporter: Reporter, prediction: Prediction
) -> pd.DataFrame:
    """Of more than two classes, each row's own is explained. Several targets give a row each."""
    parts = {
        target: _as_dense(explain(model, X, target=target))[rows]
        for target, rows in reporter.explained(prediction).items()
    }
    table = pd.concat(parts).swaplevel().sort_index(level=0, sort_remaining=False).fillna(0)
    front = pd.DataFrame({"sample": dataset.ids[table.index.get_level_values(0)]})
    if len(reporter.outcome.contrasts()) > 1:
        front["explained"] = table.index.get_level_values(1)
    return pd.concat([front, table.reset_index(drop=True)], axis=1)
