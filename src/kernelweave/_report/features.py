"""The sections of a report that name features: the signature, and the leading ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, reciprocal
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import evenly_spaced
from kernelweave._estimators.base import Estimator, layout_for
from kernelweave._evaluation import statements
from kernelweave._evaluation.findings import Findings, SignatureFindings
from kernelweave._evaluation.study import Study
from kernelweave._fit.signature.dependence import Dependence, label_columns
from kernelweave._fit.signature.features import EncodedColumns, tamed
from kernelweave._inspection.confounding import categories_in, closest_confounder
from kernelweave._inspection.importance import feature_importance
from kernelweave._outcomes.outcome import Targets
from kernelweave._report import figures, marker_figures
from kernelweave._report.page import Panel, Section, Table
from kernelweave._transforms.reference import Reference, reference_views

_EXPLAINED_ROWS = 100
_LEADING_FEATURES = 10
_FEATURED_VIEWS = 6
_FEATURED_WEIGHT = 0.1  # of the heaviest view's
_DRAWN_MARKERS = 30
_DRAWN_ROWS = 400


def feature_sections(study: Study, findings: Findings) -> Iterator[Section]:
    if study.signature is not None and findings.signature is not None:
        yield _signature(findings, findings.signature, _Columns.of(study, study.signature.selector))
    if study.ours is not None and study.judges_ours and not study.rows.pairwise:
        yield _leading_features(study, findings, _Columns.of(study, study.ours))


@dataclass
class _Columns:
    """A study's features in all of its rows, as the signature sees them."""

    layout: Layout
    sample: Sample
    targets: Targets
    transforms: object
    known: list[int]

    @classmethod
    def of(cls, study: Study, estimator: Estimator) -> Self:
        layout, sample = layout_for(estimator, study.rows.X, study.rows.targets.y)
        known = reference_views(study.question.reference, layout.names)
        return cls(layout, sample, study.rows.targets, estimator.transforms, known)

    @cached_property
    def encoded(self) -> EncodedColumns:
        return EncodedColumns.of(self.layout, self.sample, self.transforms, self.known)

    @cached_property
    def reference(self) -> Reference:
        return Reference.of(self.layout, self.sample, self.known)

    def values(self, named: pd.DataFrame) -> Array:
        """The features with these names of "view" and "feature". Any other name is passed over."""
        features = self.encoded.table.drop_duplicates(["view", "feature"])
        return self.encoded.values(named[["view", "feature"]].merge(features))

    @property
    def given(self) -> Reference:
        """The reference, with any groups that the signature was tested within."""
        return Dependence.of(self.reference, self.targets).reference

    def confounding(self, named: pd.DataFrame, given: Reference) -> list[str]:
        """A note, if these features follow a column of categories as closely as the label."""
        categories = list(categories_in(self.layout, self.sample))
        if not categories:
            return []
        found = closest_confounder(
            categories, self.values(named), label_columns(self.targets), given
        )
        if found is None:
            return []
        return [
            f"{found.follow.sum()} of these {len(found.follow)} features follow “{found.column}” "
            "as closely as they follow the label, so they may mark that instead. To find markers "
            f"given it, name its view, “{found.view}”, with reference= or --reference."
        ]


def _signature(findings: Findings, signature: SignatureFindings, columns: _Columns) -> Section:
    section = Section("The signature", notes=list(statements.signature(findings, signature)))
    table = signature.table
    if len(table):
        cells = statements.signature_cells(findings, signature).rename_axis("rank")
        section.table = Table("signature", cells, exact=table)
        section.cautions = columns.confounding(table, columns.given)
        section.notes.append(
            "Stability is the share of resamples that chose the feature. A q-value is that of the "
            "feature's own association, among all features, and says nothing of the whole panel."
        )
        drawn = table[:_DRAWN_MARKERS]
        section.panels += [_heat_map(findings, drawn, columns), _effects(findings, drawn)]
    section.panels.append(_panel_sizes(findings, signature))
    return section


def _heat_map(findings: Findings, table: pd.DataFrame, columns: _Columns) -> Panel:
    values = tamed(columns.values(table))
    gaps = np.isnan(values)
    given = columns.given
    left = given.residuals(np.where(gaps, np.nanmean(values, axis=0), values))
    scores = np.where(gaps, np.nan, left * reciprocal(left.std(axis=0)))
    colouring = findings.scorer.colouring(columns.targets.values)
    rows = evenly_spaced(np.argsort(colouring.values, kind="stable"), _DRAWN_ROWS)
    # Features that go the same way lie together.
    order = np.argsort(table["direction"].to_numpy(), kind="stable")
    shown = pd.DataFrame(scores[np.ix_(rows, order)], columns=table["feature"].to_numpy()[order])
    axes = marker_figures.heat_map(shown, replace(colouring, values=colouring.values[rows]))

    caption = f"Each column is one of {len(rows):,} samples, in the order of their labels."
    if given.design.shape[1] > 1:
        caption += (
            f" The effect of {findings.question.reference_name or 'the groups'} is taken out."
        )
    caption += " These samples chose the features, so this is a picture, not a test."
    shown.insert(0, "sample", findings.design.rows.ids[rows], allow_duplicates=True)
    return Panel("heat-map", "The signature in each sample", caption, axes, wide=True, table=shown)


def _effects(findings: Findings, table: pd.DataFrame) -> Panel:
    effect = findings.scorer.effect
    caption = (
        f"A {effect.title} is {effect.meaning}{statements.given_reference(findings)}. The features "
        "were chosen for standing out, so expect smaller effects in new samples."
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


def _leading_features(study: Study, findings: Findings, columns: _Columns) -> Section:
    """The features of the heaviest views in the first split's model, on its training rows."""
    caption = (
        f"How far each column moves the first split's scores{statements.given_reference(findings)}"
        ". This describes, and tests nothing."
    )
    if columns.layout.column_names is None:
        caption += " Columns are numbered from 0."
    assert findings.first_model is not None
    train, _ = study.design.part(0)
    shares = findings.view_weights.mean()[train.present.sum(axis=1) > 1]
    shares = shares.drop(findings.question.reference_views, errors="ignore")
    featured = shares[shares >= _FEATURED_WEIGHT * shares.max()].nlargest(_FEATURED_VIEWS).index
    section = Section("Leading features")
    for number, view in enumerate(featured, 1):
        found = feature_importance(
            findings.first_model,
            train.X,
            view,
            reference=findings.question.reference,
            max_rows=_EXPLAINED_ROWS,
        )
        leading = found[found > 0].nlargest(_LEADING_FEATURES)
        if not len(leading):
            continue
        named = pd.DataFrame({"view": view, "feature": leading.index.astype(str)})
        axes = figures.bars(leading, "change in the score")
        table = named.assign(importance=leading.to_numpy())
        section.panels.append(Panel(f"features-{number}", view, caption, axes, table=table))
        notes = columns.confounding(named, columns.reference)
        section.cautions += [f"In {view}, {note}" for note in notes]
    return section
