"""The report of an evaluation, with a function for each of its sections."""

import os
import warnings
from collections.abc import Iterator

from kernelweave._evaluation import statements
from kernelweave._evaluation.findings import Findings
from kernelweave._evaluation.result import Evaluation
from kernelweave._evaluation.running import run_study
from kernelweave._evaluation.study import MANY_VIEWS, Study
from kernelweave._report import figures
from kernelweave._report.answers import answers
from kernelweave._report.features import feature_sections
from kernelweave._report.methods import methods_paragraph
from kernelweave._report.page import Panel, Provenance, Section, Table, write_page
from kernelweave._report.sample_map import SampleMap, map_samples


def run_and_report(
    study: Study, path: str | os.PathLike[str], verbose: int, provenance: Provenance
) -> Evaluation:
    with provenance.noting_warnings():
        findings = run_study(study, verbose, for_report=True)
    result = Evaluation.of(findings)
    title = f"{findings.first.name} on {len(study.rows):,} samples"
    if len(study.views) > 1:
        title += f" with {len(study.views):,} views"
    subtitle = (
        f"{findings.design.description}. Every score is on samples that the model was neither "
        "trained nor tuned on."
    )
    with warnings.catch_warnings(action="ignore"):  # the study has raised them
        sample_map = None
        if study.ours is not None:
            # Weights learned from noise would draw the classes apart.
            sample_map = map_samples(
                study.ours, study.rows, study.scorer, learns_weights=findings.above_chance
            )
            result.map = sample_map.table
        write_page(
            path,
            title=title,
            subtitle=subtitle,
            answers=answers(findings),
            sections=_sections(study, findings, sample_map),
            methods=methods_paragraph(study, findings),
            provenance=provenance,
        )
    return result


def _sections(study: Study, findings: Findings, sample_map: SampleMap | None) -> Iterator[Section]:
    yield _comparison(findings)
    yield _groups(findings)
    if findings.above_chance:
        if findings.view_weights.shape[1] > 1:
            yield _views(findings)
        yield from feature_sections(study, findings)
    yield _predictions(findings, sample_map)


def _comparison(findings: Findings) -> Section:
    form = findings.form(findings.lead)
    listed = {scores.name: scores for scores in statements.listed(findings)}
    axes = figures.spread(
        findings.side_by_side(listed, findings.lead),
        form.title,
        percent=form.percent,
        n_featured=len(findings.given),
        marks_zero=False,
    )
    caption = "A dot is one split, and the bar is the mean."
    if findings.thresholded is not None and findings.scorer.detection is not None:
        caption += f" The threshold is for detecting {findings.scorer.detection.label}."
    panels = [Panel("comparison", "Scores by split", caption, axes, wide=True)]
    if len(findings.permuted):
        panels.append(_permutations(findings))
    cells = statements.cells(findings).rename_axis("method")
    exact = findings.means.reset_index()
    if findings.scorer.detection is not None:
        exact["positive"] = findings.scorer.detection.label
    table = Table("scores", cells, exact=exact)
    return Section("Comparison", panels, list(_comparison_notes(findings)), table)


def _comparison_notes(findings: Findings) -> Iterator[str]:
    n_splits = len(findings.design.splits)
    if n_splits > 1:
        yield f"Mean ± standard deviation over {n_splits} splits."
    yield statements.with_intervals(findings)
    yield from statements.omitted(findings)
    if findings.singles:
        yield "The plain average gives every kernel of every view the same weight."
    if not findings.design.rows.present.all():
        yield "Where a sample lacks a view, that view alone guesses from the training labels."
    if findings.above_chance:
        yield from statements.comparisons(findings)


def _groups(findings: Findings) -> Section:
    section = Section("The groups", [])
    cells = statements.group_cells(findings)
    if findings.by_group is not None and findings.by_group.table is not None and cells is not None:
        section.table = Table("groups", cells, exact=findings.by_group.table.reset_index())
        section.notes.append(f"{findings.first.name} in each group, while it was held out.")
    return section


def _permutations(findings: Findings) -> Panel:
    metric = findings.tested_metric
    observed = findings.first.means[metric]
    axes = figures.permutations(findings.permuted[metric], observed, findings.form(metric).title)
    caption = f"The line marks the score with the true labels: p = {findings.p_value:.2g}."
    return Panel("permutations", "Scores with permuted labels", caption, axes)


def _views(findings: Findings) -> Section:
    panels = [_view_weights(findings)]
    if findings.without_view:
        panels.append(_view_losses(findings))
    return Section("The views", panels)


def _view_weights(findings: Findings) -> Panel:
    means = findings.view_weights.mean()
    heaviest = means.nlargest(statements.LISTED_VIEWS).index
    caption = "Each view's share of the kernel weight. Dots that lie close mean a stable choice."
    if len(heaviest) < len(means):
        caption += f" These are the {len(heaviest)} heaviest of {len(means):,} views."
    axes = figures.spread(findings.view_weights[heaviest], "share of the weight", percent=True)
    table = means.sort_values(ascending=False).rename_axis("view").reset_index(name="weight")
    return Panel("view-weights", "View weights by split", caption, axes, wide=True, table=table)


def _view_losses(findings: Findings) -> Panel:
    caption = (
        "What is lost on held-out samples when the model is fitted without that view. Views "
        "that carry the same information cover for each other, and then each loses little."
    )
    if findings.view_weights.shape[1] > MANY_VIEWS:
        caption += " Only the heaviest were tried."
    losses = findings.view_losses()
    costliest_first = losses.mean().sort_values().index[::-1]
    form = findings.form(findings.lead)
    axes = figures.spread(losses[costliest_first], f"loss in {form.title}", percent=form.percent)
    return Panel("view-losses", "The loss from dropping each view", caption, axes, wide=True)


def _predictions(findings: Findings, sample_map: SampleMap | None) -> Section:
    design = findings.design
    targets = design.tested_rows.targets
    predictions = findings.first.predictions
    charts = findings.scorer.charts(targets.values, design.tested, predictions, targets.groups)
    panels = [Panel.of(chart) for chart in charts]
    if sample_map is not None:
        panels.append(_map(findings, sample_map))
    return Section("The predictions", panels, list(statements.detection(findings)))


def _map(findings: Findings, sample_map: SampleMap) -> Panel:
    shown = sample_map.shown
    caption = f"Kernel PCA of {len(shown):,} samples, with "
    if findings.above_chance:
        caption += (
            "the combined kernel. Its weights saw these labels, so this is a picture, not a test."
        )
    else:
        caption += "every kernel at the same weight."
    colouring = findings.scorer.colouring(findings.design.rows.targets.values[shown])
    axes = figures.sample_map(sample_map.points[shown], sample_map.shares, colouring)
    return Panel("map", "Map of the samples", caption, axes, table=sample_map.table.iloc[shown])
