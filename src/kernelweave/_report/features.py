"""The sections of a report that name features: the signature, and the leading ones."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, reciprocal
from kernelweave._data.sampling import evenly_spaced
from kernelweave._evaluation import statements
from kernelweave._evaluation.features import StudyFeatures
from kernelweave._evaluation.findings import Findings, SignatureFindings
from kernelweave._evaluation.study import Study
from kernelweave._fit.signature.dependence import label_columns
from kernelweave._fit.signature.features import tamed
from kernelweave._inspection.importance import feature_importance
from kernelweave._report import figures, marker_figures
from kernelweave._report.page import Panel, Section, Table
from kernelweave._transforms.reference import Reference
from kernelweave._transforms.screening import FALSE_DISCOVERY_RATE

_EXPLAINED_ROWS = 100
_LEADING_FEATURES = 10
_FEATURED_VIEWS = 6
_FEATURED_WEIGHT = 0.1  # of the heaviest view's
_LEAST_IMPORTANCE = 0.01  # of the leading feature's
_DRAWN_MARKERS = 30
_DRAWN_ROWS = 400


def feature_sections(study: Study, findings: Findings) -> Iterator[Section]:
    reference = study.question.reference
    if study.signature is not None and findings.signature is not None:
        features = StudyFeatures.of(study.rows, study.signature.selector, reference)
        yield _signature(findings, findings.signature, features)
    if study.ours is not None and study.judges_ours and not study.rows.pairwise:
        features = StudyFeatures.of(study.rows, study.ours, reference)
        # A reference without features cannot be taken out of the others.
        if features.layout.cells.keys().isdisjoint(study.question.reference_views):
            yield _leading_features(study, findings, features)


def _signature(
    findings: Findings, signature: SignatureFindings, features: StudyFeatures
) -> Section:
    section = Section("The signature", notes=list(statements.signature(findings, signature)))
    table = signature.table
    if len(table):
        cells = statements.signature_cells(findings, signature).rename_axis("rank")
        section.table = Table("signature", cells, exact=table)
        section.cautions = signature.cautions
        section.notes.append(
            "Stability is the share of resamples that chose the feature. A q-value is that of the "
            "feature's own association, among all features, and says nothing of the whole panel."
        )
        drawn = table[:_DRAWN_MARKERS]
        section.panels += [_heat_map(findings, drawn, features), _effects(findings, drawn)]
    section.panels.append(_panel_sizes(findings, signature))
    return section


def _heat_map(findings: Findings, table: pd.DataFrame, features: StudyFeatures) -> Panel:
    values = tamed(features.values(table))
    gaps = np.isnan(values)
    filled = np.where(gaps, np.nanmean(values, axis=0), values)
    left = _adjusted(filled, label_columns(features.targets), features.given)
    scores = np.where(gaps, np.nan, left * reciprocal(left.std(axis=0)))
    colouring = findings.scorer.colouring(features.targets.values)
    rows = evenly_spaced(np.argsort(colouring.values, kind="stable"), _DRAWN_ROWS)
    # Features that go the same way lie together.
    order = np.argsort(table["direction"].to_numpy(), kind="stable")
    shown = pd.DataFrame(scores[np.ix_(rows, order)], columns=table["feature"].to_numpy()[order])
    axes = marker_figures.heat_map(shown, replace(colouring, values=colouring.values[rows]))

    caption = f"Each column is one of {len(rows):,} samples, in the order of their labels."
    known = statements.signature_given(findings)
    if known:
        caption += f" The effect of {known} is taken out."
    caption += " These samples chose the features, so this is a picture, not a test."
    shown.insert(0, "sample", findings.design.rows.ids[rows], allow_duplicates=True)
    return Panel("heat-map", "The signature in each sample", caption, axes, wide=True, table=shown)


def _adjusted(values: Array, labels: Array, given: Reference) -> Array:
    """Centred values without the reference's effect, which is fitted beside that of the labels.

    Taking out each site's plain mean would shift the sites that have more of one class.
    """
    slopes, *_ = np.linalg.lstsq(given.residuals(labels), given.residuals(values))
    by_labels = (labels - labels.mean(axis=0)) @ slopes
    return by_labels + given.residuals(values - by_labels)


def _effects(findings: Findings, table: pd.DataFrame) -> Panel:
    effect = findings.scorer.effect
    given = statements.given(statements.signature_given(findings))
    caption = (
        f"A {effect.title} is {effect.meaning}{given}. The features were chosen for standing out, "
        "so expect smaller effects in new samples."
    )
    if table["direction"].str.startswith(("extreme", "central")).any():
        caption += " That of an extreme or central feature is for its distance from the median."
    axes = marker_figures.effects(table, effect)
    return Panel("effects", "Effects, with 95% intervals", caption, axes)


def _panel_sizes(findings: Findings, signature: SignatureFindings) -> Panel:
    form = findings.form(findings.lead)
    by_split = findings.side_by_side(signature.by_size, findings.lead)
    whole = findings.first.means[findings.lead]
    axes = figures.by_size(by_split, whole, form.title, percent=form.percent)
    caption = "Panels chosen within each split. The dashed line is the model on every feature."
    return Panel("panel-sizes", "Score against the panel's size", caption, axes)


def _leading_features(study: Study, findings: Findings, features: StudyFeatures) -> Section:
    """The features of the heaviest views in the first split's model, on its training rows.

    A model leans on whatever follows the reference, and the noise of those features still moves
    its scores once the reference is taken out. So with one, a feature also needs evidence.
    """
    given = statements.given(findings.question.reference_name)
    caption = f"How far each column moves the first split's scores{given}."
    if not given:
        caption += " This describes, and tests nothing."
    if features.layout.column_names is None:
        caption += " Columns are numbered from 0."
    assert findings.first_model is not None
    train, _ = study.design.part(0)
    shares = findings.view_weights.mean()[train.present.sum(axis=1) > 1]
    shares = shares.drop(
        [*findings.question.reference_views, *features.layout.cells], errors="ignore"
    )
    featured = shares[shares >= _FEATURED_WEIGHT * shares.max()].nlargest(_FEATURED_VIEWS).index
    section = Section("Leading features")
    unsupported: dict[str, list[object]] = {}
    if given:
        unsupported = features.without_evidence(list(featured), findings.question.random_state)
        section.notes.append(
            f"Columns are left out unless they are associated with the label{given}, at a false "
            f"discovery rate of {FALSE_DISCOVERY_RATE:.0%}. The model may lean on others too."
        )
    for number, view in enumerate(featured, 1):
        found = feature_importance(
            findings.first_model,
            train.X,
            view,
            reference=findings.question.reference,
            max_rows=_EXPLAINED_ROWS,
        )
        found = found[found > _LEAST_IMPORTANCE * found.max()]
        leading = found[~found.index.isin(unsupported.get(view, []))].nlargest(_LEADING_FEATURES)
        if not len(leading):
            if given:
                section.notes.append(f"In {view}, none is left.")
            continue
        named = pd.DataFrame({"view": view, "feature": leading.index.astype(str)})
        axes = figures.bars(leading, "change in the score")
        table = named.assign(importance=leading.to_numpy())
        section.panels.append(Panel(f"features-{number}", view, caption, axes, table=table))
        notes = features.confounding(named, given_sites=False)
        section.cautions += [f"In {view}, {note}" for note in notes]
    return section
