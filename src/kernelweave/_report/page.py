"""Running a study, and writing its report as one HTML file that needs nothing else."""

import os
import sys
import warnings as python_warnings
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata, resources
from typing import Any

import jinja2
import pandas as pd

from kernelweave import __version__
from kernelweave._evaluation.result import TITLES, Evaluation, cells, metric_names, split_scores
from kernelweave._evaluation.study import Study
from kernelweave._io.atomic import replacing
from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.numbers import Numbers
from kernelweave._report import figures, findings


@dataclass
class Panel:
    """A figure as the page has it."""

    name: str
    title: str
    caption: str
    axes: Any
    wide: bool = False

    def __post_init__(self) -> None:
        self.svg = figures.as_svg(self.axes, self.name)
        self.link = f"data:image/svg+xml;base64,{b64encode(self.svg.encode()).decode()}"


def run_and_report(
    study: Study,
    path: str | os.PathLike[str],
    verbose: int,
    data: str,
    command: str,
    warnings: Sequence[str],
) -> Evaluation:
    noted = list(warnings)
    with _noting_warnings(noted):
        result = study.run(verbose)
    if verbose:
        print("Refitting without each view, for the report", file=sys.stderr)
    losses = findings.view_losses(study, result)
    verdicts = [findings.how_good(result), findings.does_combining_help(result)]
    verdicts += filter(None, [findings.which_views(result, losses)])
    with figures.styled():
        scores, predictions = [_comparison(study, result)], _PREDICTIONS[type(study.outcome)]
        sections = {
            "The views": list(_views(study, result, losses)),
            "Leading features": list(_features(study)),
            "The predictions": [*predictions(study, result.predictions), _map(study)],
        }
    n_views = len(study.layout.names)
    libraries = (f"{name} {metadata.version(name)}" for name in ("scikit-learn", "numpy"))
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        title=f"{study.entries[0].name} on {len(study.rows):,} samples"
        + (f" with {n_views} views" if n_views > 1 else ""),
        protocol=study.protocol,
        answers=verdicts,
        warnings=dict.fromkeys(noted),
        cells=cells(result),
        notes=list(findings.notes(study, result)),
        comparison=scores,
        sections=sections,
        data=data,
        command=command,
        versions=", ".join([f"kernelweave {__version__}", *libraries]),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))
    return result


@contextmanager
def _noting_warnings(noted: list[str]) -> Iterator[None]:
    """The report's reader should see the warnings that its author saw."""
    with python_warnings.catch_warnings():
        show, origins = python_warnings.showwarning, set()

        def note(message: Any, category: Any, file: str, line: int, *rest: Any) -> None:
            if (opening := str(message)[:40]) not in origins:  # each split may repeat it
                origins.add(opening)
                noted.append(str(message))
            show(message, category, file, line, *rest)

        python_warnings.showwarning = note  # type: ignore[assignment]
        yield


def _comparison(study: Study, result: Evaluation) -> Panel:
    metric = metric_names(result)[0]
    table = split_scores(result)[result.summary.index]
    axes = figures.spread(table, TITLES[metric], metric == "accuracy", study.n_methods, zero=False)
    caption = "A dot is one split, and the bar is the mean."
    return Panel("comparison", "Scores by split", caption, axes, wide=True)


def _views(study: Study, result: Evaluation, losses: pd.DataFrame) -> Iterator[Panel]:
    weights = result.view_weights
    if weights.shape[1] < 2:
        return
    caption = "Each view's share of the kernel weight. Dots that lie close mean a stable choice."
    axes = figures.spread(weights, "share of the weight", percent=True)
    yield Panel("view-weights", "View weights by split", caption, axes, wide=True)
    if losses.size:
        caption = (
            "What is lost on held-out samples when the model is fitted without that view. Views "
            "that carry the same information cover for each other, and then each loses little."
        )
        if study.test is not None and weights.shape[1] > 2:
            caption += " These are folds of the training set."
        metric = metric_names(result)[0]
        axes = figures.spread(losses, f"{TITLES[metric]} lost", percent=metric == "accuracy")
        yield Panel("view-losses", "The loss from dropping each view", caption, axes, wide=True)


def _features(study: Study) -> Iterator[Panel]:
    caption = "How far the first split's model moves its scores when a column is shuffled."
    if study.layout.column_names is None:
        caption += " Columns are numbered from 0."
    by_view = findings.leading_features(study, study.first_model)
    for number, (view, leading) in enumerate(by_view.items(), 1):
        axes = figures.bars(leading, "change in the score")
        yield Panel(f"features-{number}", view, caption, axes)


def _number_figures(study: Study, table: pd.DataFrame) -> Iterator[Panel]:
    axes = figures.agreement(table["label"].to_numpy(), table["prediction"].to_numpy())
    caption = "Held-out predictions. Perfect ones would lie on the dashed line."
    yield Panel("agreement", "Predicted against true", caption, axes)


def _class_figures(study: Study, table: pd.DataFrame) -> Iterator[Panel]:
    classes = study.outcome.labels
    truth = study.outcome.codes(table["label"].to_numpy())
    predicted = study.outcome.codes(table["prediction"].to_numpy())
    caption = "Held-out predictions of every split, shaded by their share of the true class."
    axes = figures.confusion(truth, predicted, classes)
    yield Panel("confusion", "Confusion matrix", caption, axes)
    if (probabilities := table.iloc[:, 4:].to_numpy()).size:
        caption = "A class against the rest, over every split. The dashed line is chance."
        yield Panel("roc", "ROC", caption, figures.roc(truth, probabilities, classes))
        which = classes[1] if len(classes) == 2 else "the predicted class"
        caption = f"The probability of {which}. On the dashed line, it can be taken as stated."
        axes = figures.calibration(truth, probabilities)
        yield Panel("calibration", "Calibration", caption, axes)


_PREDICTIONS = {Classes: _class_figures, Numbers: _number_figures}


def _map(study: Study) -> Panel:
    points, values = findings.map_samples(study)
    caption = (
        f"Kernel PCA of {len(values):,} samples under the combined kernel. Any learned weights saw "
        "these labels, so this is a picture, not a test."
    )
    axes = figures.sample_map(points, values, getattr(study.outcome, "labels", ()))
    return Panel("map", "Map of the samples", caption, axes)
