"""The report of a clustering."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._checks import counted
from kernelweave._data.sampling import evenly_spaced
from kernelweave._estimators.base import layout_for
from kernelweave._evaluation.statements import LISTED_VIEWS
from kernelweave._evaluation.subtypes import Subtypes
from kernelweave._inspection.markers import cluster_markers
from kernelweave._outcomes.survival import Survival
from kernelweave._report import figures
from kernelweave._report.page import Answer, Panel, Provenance, Section, Table, write_page
from kernelweave._report.predictions import colouring

_MAPPED_ROWS, _MARKERS, _MOST_DRAWN = 2000, 10, 15


def write_report(
    found: Subtypes, X: Any, path: str | os.PathLike[str], provenance: Provenance
) -> None:
    title = f"Clusters among {counted(len(found.ids), 'sample')}"
    parts = list(_answers(found)), _sections(found, X), _methods(found.model)
    write_page(path, title, "The clusters were found without labels.", *parts, provenance)


def _answers(found: Subtypes) -> Iterator[Answer]:
    model = found.model
    headline = counted(model.n_clusters_, "cluster") if found.is_divided else "No clusters"
    yield Answer("How many clusters?", headline, found.sizes())
    if found.is_divided and len(model.view_weights_) > 1:
        shares = pd.Series(model.view_agreement_).nlargest(4)
        listed = ", ".join(f"{view} {share:.2f}" for view, share in shares.items())
        detail = f"From 0 for chance to 1: {listed}."
        yield Answer("Which view agrees most?", f"“{shares.index[0]}”", detail)
    if found.agreement:
        headline = f"p = {found.agreement['p_value']:.2g}"
        yield Answer("Do they go with the labels?", headline, found.against_known())


def _sections(found: Subtypes, X: Any) -> Iterator[Section]:
    model, table = found.model, found.table
    names = np.array([f"cluster {k}" for k in range(model.n_clusters_)])
    points, shown = table.iloc[:, 2:].to_numpy(), evenly_spaced(np.arange(len(table)), _MAPPED_ROWS)
    shares = points.var(axis=0) / (model.embedding_.var(axis=0).sum() or 1)
    axes = figures.sample_map(points[shown], shares, model.labels_[shown], names)
    caption = (
        "The first two axes of the diffusion map that was clustered, which draws groups apart."
    )
    panels = [Panel("map", "Map of the samples", caption, axes, table=table.iloc[shown])]
    yield _stability(model.stability_, panels)
    if not found.is_divided:
        return
    yield _views(model)
    if found.agreement:
        known, rows = found.known, evenly_spaced(np.arange(len(found.labelled)), _MAPPED_ROWS)
        colours = colouring(known.outcome, known.values[rows])
        axes = figures.sample_map(points[found.labelled[rows]], shares, *colours)
        yield _known(found, names, [Panel("known-map", "The map by label", "", axes)])
    markers, panels = cluster_markers(*layout_for(model, X), model.labels_, _MARKERS), []
    for cluster, own in list(markers.groupby("cluster"))[:_MOST_DRAWN]:
        axes = figures.bars(own.set_index("feature")["difference"], "standard deviations")
        caption = "The largest differences from the mean of the other samples."
        panels.append(Panel(f"markers-{cluster}", f"Cluster {cluster}", caption, axes, table=own))
    note = (
        "These markers are descriptive. The same data made the clusters, so differences are bound "
        "to appear, and no p-value is given. Confirm them on other samples."
    )
    yield Section("Markers", panels, [note])


def _stability(tried: pd.DataFrame, panels: list[Panel]) -> Section:
    if tried.empty:
        return Section("The clusters", panels)
    caption = "How well the clusters of two subsamples agree, as the adjusted Rand index."
    axes = figures.stability(tried["stability"], tried["reference_stability"])
    note = (
        "The reference is data without clusters. Leakage is the largest share of a cluster's links "
        "that leave it. Evidence is above 0 where the data beats the reference by more than luck."
    )
    cells = tried.map("{:.2f}".format).rename(columns=lambda name: name.replace("_", " "))
    table = Table("alternatives", cells.rename_axis("clusters"), tried.reset_index())
    return Section(
        "The clusters", [*panels, Panel("stability", "Stability", caption, axes)], [note], table
    )


def _views(model: Any) -> Section:
    table = pd.DataFrame({"weight": model.view_weights_, "agreement": model.view_agreement_})
    table = table.sort_values(["weight", "agreement"], ascending=False).rename_axis("view")
    note = (
        "Agreement says how often a sample's neighbours in that view alone are in its cluster, "
        "from 0 for chance to 1."
    )
    cells = table[:LISTED_VIEWS].map("{:.2f}".format)
    return Section("The views", [], [note], Table("views", cells, table.reset_index()))


def _known(found: Subtypes, names: Any, panels: list[Panel]) -> Section:
    known, clusters = found.known, found.model.labels_[found.labelled]
    section = Section("The labels", panels, [found.against_known()])
    if known.outcome.has_classes:
        counts = pd.crosstab(pd.Series(known.y, name="label"), names[clusters])
        section.table = Table("known", counts, counts.reset_index())
    elif isinstance(known.outcome, Survival):
        axes = figures.survival_curves(known.values, clusters, names)
        panels.append(Panel("survival", "Survival by cluster", "Kaplan-Meier curves.", axes))
    return section


def _methods(model: Any) -> str:
    text = (
        f"We clustered {len(model.labels_):,} samples by k-means on the diffusion map (Coifman and "
        "Lafon, 2006) of a nearest-neighbour graph, built on a weighted sum of squared distances "
        f"in {counted(len(model.view_weights_), 'view')} (random seed {model.random_state})."
    )
    if isinstance(model.weights, str) and model.weights == "auto" and len(model.view_weights_) > 1:
        text += " The weights were learned from the views' agreement on neighbours, without labels."
    if model.stability_.empty:
        return f"{text} The number of clusters was given."
    return (
        f"{text} The number of clusters was chosen by the adjusted Rand index (Hubert and Arabie, "
        "1985) between subsamples, and by the share of links that leave a cluster, against uniform "
        "reference data with the same covariance."
    )
