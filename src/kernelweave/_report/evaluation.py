"""Running a study, and the sections of its report."""

import os
import warnings
from collections.abc import Iterator

import pandas as pd

from kernelweave._evaluation import statements
from kernelweave._evaluation.findings import Findings
from kernelweave._evaluation.metrics import METRICS
from kernelweave._evaluation.result import Evaluation
from kernelweave._evaluation.study import MANY_VIEWS, Study
from kernelweave._report import figures
from kernelweave._report.answers import answers
from kernelweave._report.methods import methods_paragraph
from kernelweave._report.page import Panel, Provenance, Section, Table, write_page
from kernelweave._report.predictions import colouring, prediction_panels
from kernelweave._report.sample_map import map_samples
from kernelweave.inspection import feature_importance

_EXPLAINED_ROWS, _FEATURED_VIEWS, _LEADING_FEATURES = 100, 6, 10
_FEATURED_WEIGHT = 0.1  # of the heaviest view's


def run_and_report(
    study: Study, path: str | os.PathLike[str], verbose: int, provenance: Provenance
) -> Evaluation:
    with provenance.noting_warnings():
        findings = study.run(verbose, for_report=True)
    result, n_views = Evaluation.of(findings), len(study.views)
    title = f"{findings.first} on {len(study.rows):,} samples"
    title += f" with {n_views:,} views" * (n_views > 1)
    subtitle = (
        f"{findings.design.description}. Every score is on samples that the model was neither "
        "trained nor tuned on."
    )

    def sections() -> Iterator[Section]:
        yield _comparison(study, findings)
        if findings.above_chance:
            yield Section("The views", list(_views(findings)))
            yield _signature(findings)
            yield Section("Leading features", list(_features(study, findings)))
        panels = list(prediction_panels(study.outcome, findings))
        if study.ours is not None:
            result.map, panel = _map(study, findings)
            panels.append(panel)
        yield Section("The predictions", panels, list(statements.detection(findings)))

    methods = methods_paragraph(study, findings)
    with warnings.catch_warnings(action="ignore"):  # the study has raised them
        write_page(path, title, subtitle, answers(findings), sections(), methods, provenance)
    return result


def _comparison(study: Study, findings: Findings) -> Section:
    count = len(findings.design.splits)
    notes = [f"Mean ± standard deviation over {count} splits."] * (count > 1)
    notes += [statements.with_intervals(findings), *statements.omitted(findings)]
    if findings.singles:
        notes.append("The plain average gives every kernel of every view the same weight.")
    if not study.rows.present.all():
        notes.append(
            "Where a sample lacks a view, that view alone guesses from the training labels."
        )
    if findings.above_chance:
        notes += statements.comparisons(findings)

    lead, names = METRICS[findings.lead], statements.listed_names(findings)
    by_split = findings.by_split(dict(zip(names, names, strict=True)), findings.lead)
    axes = figures.spread(by_split, lead.title, lead.percent, findings.n_given, zero=False)
    caption = "A dot is one split, and the bar is the mean."
    panels = [Panel("comparison", "Scores by split", caption, axes, wide=True)]
    if len(findings.permuted):
        metric = findings.tested_metric
        observed = findings.means[metric].iloc[0]
        axes = figures.permutations(findings.permuted[metric], observed, METRICS[metric].title)
        caption = f"The line marks the score with the true labels: p = {findings.p_value:.2g}."
        panels.append(Panel("permutations", "Scores with permuted labels", caption, axes))
    cells = statements.cells(findings).rename_axis("method")
    return Section(
        "Comparison", panels, notes, Table("scores", cells, findings.means.reset_index())
    )


def _views(findings: Findings) -> Iterator[Panel]:
    if (weights := findings.view_weights).shape[1] < 2:
        return
    caption = "Each view's share of the kernel weight. Dots that lie close mean a stable choice."
    heaviest = weights.mean().nlargest(statements.LISTED_VIEWS)
    if len(heaviest) < weights.shape[1]:
        caption += f" These are the {len(heaviest)} heaviest of {weights.shape[1]:,} views."
    axes = figures.spread(weights[heaviest.index], "share of the weight", percent=True)
    table = (
        weights.mean().sort_values(ascending=False).rename_axis("view").reset_index(name="weight")
    )
    yield Panel("view-weights", "View weights by split", caption, axes, wide=True, table=table)
    if (losses := findings.view_losses()).size:
        caption = (
            "What is lost on held-out samples when the model is fitted without that view. Views "
            "that carry the same information cover for each other, and then each loses little."
        )
        caption += " Only the heaviest were tried." * (weights.shape[1] > MANY_VIEWS)
        lead, losses = METRICS[findings.lead], losses[losses.mean().sort_values().index[::-1]]
        axes = figures.spread(losses, f"loss in {lead.title}", lead.percent)
        yield Panel("view-losses", "The loss from dropping each view", caption, axes, wide=True)


def _signature(findings: Findings) -> Section:
    section = Section("The signature")
    if findings.signature is None:
        return section
    section.notes.append(statements.signature(findings))
    if len(findings.signature):
        cells = statements.signature_cells(findings).rename_axis("rank")
        section.table = Table("signature", cells, findings.signature)
        section.notes.append(
            "Stability is the share of resamples that chose the feature. A q-value is that of the "
            "feature's own association, among all features, and says nothing of the whole panel."
        )
    lead, whole = METRICS[findings.lead], findings.means[findings.lead].iloc[0]
    axes = figures.by_size(findings.panel_scores(findings.lead), whole, lead.title, lead.percent)
    caption = "Panels chosen within each split. The dashed line is the model on every feature."
    section.panels.append(Panel("panel-sizes", "Score against the panel's size", caption, axes))
    return section


def _features(study: Study, findings: Findings) -> Iterator[Panel]:
    """For the heaviest views of the first split's model, on its training rows."""
    if study.ours is not study.entries[0].estimator or study.rows.pairwise:
        return
    caption = (
        "How far each column moves the first split's scores. This describes, and tests nothing."
    )
    if study.layout and study.layout.column_names is None:
        caption += " Columns are numbered from 0."
    train, shares = study.design.part(0)[0], findings.view_weights.mean()
    is_featured = (shares >= _FEATURED_WEIGHT * shares.max()) & (train.present.sum(axis=1) > 1)
    for number, view in enumerate(shares[is_featured].nlargest(_FEATURED_VIEWS).index, 1):
        found = feature_importance(findings.first_model, train.X, view, max_rows=_EXPLAINED_ROWS)
        if found.max() > 0:
            axes = figures.bars(found.nlargest(_LEADING_FEATURES), "change in the score")
            yield Panel(f"features-{number}", view, caption, axes)


def _map(study: Study, findings: Findings) -> tuple[pd.DataFrame, Panel]:
    """Weights learned from noise would draw the classes apart."""
    points, shown, shares = map_samples(study, learns_weights=findings.above_chance)
    values = study.rows.targets.values
    labels = study.outcome.label_columns(values)
    table = pd.DataFrame({"sample": study.rows.ids, **labels}).join(points)
    caption = f"Kernel PCA of {len(shown):,} samples, with "
    if findings.above_chance:
        caption += (
            "the combined kernel. Its weights saw these labels, so this is a picture, not a test."
        )
    else:
        caption += "every kernel at the same weight."
    axes = figures.sample_map(
        points.to_numpy()[shown], shares, *colouring(study.outcome, values[shown])
    )
    return table, Panel("map", "Map of the samples", caption, axes, table=table.iloc[shown])
