"""The report of a clustering, with a function for each of its sections."""

import os
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from kernelweave._arrays import Array
from kernelweave._checks import counted, listing
from kernelweave._data.sampling import evenly_spaced
from kernelweave._estimators.base import fitted_model
from kernelweave._estimators.clustering import MKLClustering
from kernelweave._evaluation.statements import LISTED_VIEWS
from kernelweave._evaluation.subtypes import Subtypes
from kernelweave._fit.clustering.method import are_learned
from kernelweave._inspection.markers import cluster_markers
from kernelweave._model.cluster_map import ClusterMap
from kernelweave._outcomes.kinds import scorer_for
from kernelweave._outcomes.outcome import Targets
from kernelweave._outcomes.reporters.reporter import Colouring
from kernelweave._phrases import in_series, phrase_of
from kernelweave._report import figures
from kernelweave._report.model_sentences import transform_sentences
from kernelweave._report.page import Answer, Panel, Provenance, Section, Table, write_page
from kernelweave._transforms.scaling import Scaling

_MAPPED_ROWS = 2000
_TOTAL_VARIANCE = 0.5  # as the mean squared distance between two rows is 1
_NAMED_VIEWS = 4
_MARKERS_PER_CLUSTER = 10
_MOST_DRAWN_CLUSTERS = 15


def write_report(found: Subtypes, path: str | os.PathLike[str], provenance: Provenance) -> None:
    write_page(
        path,
        title=f"Clusters among {counted(len(found.ids), 'sample')}",
        subtitle=f"The clusters were found without labels{_given(found)}.",
        answers=list(_answers(found)),
        sections=_sections(found),
        methods=" ".join(_methods(found)),
        provenance=provenance,
    )


def _given(found: Subtypes) -> str:
    return f", given {listing(found.reference)}" if found.reference else ""


def _answers(found: Subtypes) -> Iterator[Answer]:
    model = found.model
    headline = counted(model.n_clusters_, "cluster") if found.is_divided else "No clusters"
    yield Answer("How many clusters?", headline, found.sizes())
    if found.is_divided and len(model.view_weights_) - len(found.reference) > 1:
        agreement = pd.Series(model.view_agreement_).drop(found.reference).nlargest(_NAMED_VIEWS)
        listed = ", ".join(f"{view} {value:.2f}" for view, value in agreement.items())
        detail = f"From 0 for chance to 1: {listed}."
        yield Answer("Which view agrees most?", f"“{agreement.index[0]}”", detail)
    if found.agreement:
        headline = f"p = {found.agreement['p_value']:.2g}"
        yield Answer("Do they go with the labels?", headline, found.against_known())
    if found.followed:
        headline = f"They follow “{found.followed.column}”"
        yield Answer("Are they already known?", headline, found.against_categories())


def _sections(found: Subtypes) -> Iterator[Section]:
    yield _clusters(found)
    if not found.model.stability_.empty:
        yield _number(found.model.stability_)
    if not found.is_divided:
        return
    yield _views(found.model)
    if found.known is not None and found.agreement:
        yield _labels(found, found.known)
    yield _markers(found)


def _cluster_names(model: MKLClustering) -> Array:
    return np.array([f"cluster {number}" for number in range(model.n_clusters_)])


def _map(found: Subtypes, rows: Array, colouring: Colouring) -> Axes:
    shares = found.points.var(axis=0) / _TOTAL_VARIANCE
    return figures.sample_map(found.points[rows], shares, colouring)


def _clusters(found: Subtypes) -> Section:
    model = found.model
    shown = evenly_spaced(np.arange(len(found.ids)), _MAPPED_ROWS)
    axes = _map(found, shown, Colouring(model.labels_[shown], names=_cluster_names(model)))
    caption = (
        "The first two principal axes of the distance that was clustered, less any view of a few "
        "categories. Clusters that overlap here may lie apart on other axes."
    )
    panels = [Panel("map", "Map of the samples", caption, axes, table=found.table.iloc[shown])]
    cautions = []
    if len(model.outliers_):
        cautions.append(
            f"The clusters were found without {listing(found.ids[model.outliers_], 20)}, far from "
            "the rest. The map shows each among its nearest samples."
        )
    return Section("The clusters", panels, cautions=cautions)


def _number(tried: pd.DataFrame) -> Section:
    caption = "How well the clusters of two subsamples agree, as the adjusted Rand index."
    axes = figures.stability(tried["stability"], tried["reference_stability"])
    panels = [Panel("stability", "Stability", caption, axes)]
    note = (
        "The reference figures are those of simulated data without clusters. Leakage is the "
        "largest share of a cluster's links that leave it. Evidence is above 0 where the data "
        "beats the simulation by more than luck."
    )
    cells = tried.map("{:.2f}".format).rename(columns=lambda name: name.replace("_", " "))
    table = Table("alternatives", cells.rename_axis("clusters"), exact=tried.reset_index())
    return Section("The number of clusters", panels, [note], table)


def _views(model: MKLClustering) -> Section:
    views = pd.DataFrame({"weight": model.view_weights_, "agreement": model.view_agreement_})
    views = views.sort_values(["weight", "agreement"], ascending=False).rename_axis("view")
    note = (
        "Agreement says how often a sample's neighbours in that view alone are in its cluster, "
        "from 0 for chance to 1."
    )
    cells = views[:LISTED_VIEWS].map("{:.2f}".format)
    table = Table("views", cells, exact=views.reset_index())
    return Section("The views", notes=[note], table=table)


def _labels(found: Subtypes, known: Targets) -> Section:
    scorer = scorer_for(known.outcome)
    shown = evenly_spaced(np.arange(len(found.labelled)), _MAPPED_ROWS)
    axes = _map(found, found.labelled[shown], scorer.colouring(known.values[shown]))
    panels = [Panel("known-map", "The map by label", "", axes)]

    clusters = found.model.labels_[found.labelled]
    names = _cluster_names(found.model)
    panels += [Panel.of(chart) for chart in scorer.cluster_charts(known.values, clusters, names)]
    counts = scorer.cluster_table(known.values, clusters, names)
    table = None if counts is None else Table("known", counts, exact=counts.reset_index())
    return Section("The labels", panels, [found.against_known()], table)


def _markers(found: Subtypes) -> Section:
    model = found.model
    by_cluster = cluster_markers(
        *found.views, model.labels_, _MARKERS_PER_CLUSTER, model.transforms, model.reference
    )
    caption = f"The largest differences from the mean of the other samples{_given(found)}."
    panels = []
    for cluster, markers in list(by_cluster.groupby("cluster"))[:_MOST_DRAWN_CLUSTERS]:
        axes = figures.bars(markers.set_index("feature")["difference"], "standard deviations")
        title = f"Cluster {cluster}"
        panels.append(Panel(f"markers-{cluster}", title, caption, axes, table=markers))
    note = (
        "These markers are descriptive. The same data made the clusters, so differences are bound "
        "to appear, and no p-value is given. Confirm them on other samples."
    )
    return Section("Markers", panels, [note])


def _methods(found: Subtypes) -> Iterator[str]:
    model = found.model
    n_views = len(model.view_weights_) - len(found.reference)
    fitted = fitted_model(model)
    assert isinstance(fitted.predictor, ClusterMap)
    yield from transform_sentences(fitted)
    if found.reference:
        yield (
            f"We regressed the mean and the variance of each column on {listing(found.reference)}, "
            "and kept the scaled residuals."
        )
    yield (
        f"We clustered {len(model.labels_):,} samples by k-means on the diffusion map (Coifman and "
        "Lafon, 2006) of a nearest-neighbour graph, built on a weighted sum of squared distances "
        f"in {counted(n_views, 'view')} (random seed {model.random_state})."
    )
    yield from _distance(fitted.predictor)
    if len(model.outliers_):
        outliers = counted(len(model.outliers_), "sample")
        yield f"We set aside {outliers} far from the rest, and put each in the nearest cluster."
    if are_learned(model.weights) and n_views > 1:
        yield "The weights were learned from the views' agreement on neighbours, without labels."
    if model.stability_.empty:
        yield "The number of clusters was given."
    else:
        yield (
            "The number of clusters was chosen by the adjusted Rand index (Hubert and Arabie, "
            "1985) between subsamples, and by the share of links that leave a cluster, against "
            "uniform simulated data with the same covariance."
        )


def _distance(predictor: ClusterMap) -> Iterator[str]:
    """Which columns the samples were compared on, and how they were scaled."""
    landmarks = predictor.placement.landmarks
    used = [one for one in landmarks.representations if landmarks.weights[one.source]]
    scalings = []
    for one in used:
        regression = predictor.adjustment and predictor.adjustment.regressions[one.source]
        # Counts and flags get their scaling before the regression, and none after it.
        if regression and type(one.scaling) is Scaling:
            scalings.append(regression.scaling)
        else:
            scalings.append(one.scaling)
    yield f"The distances were taken on {in_series(map(phrase_of, scalings))}."
    if predictor.tamings is not None:
        yield "The long tails of skewed columns were first drawn in by an inverse hyperbolic sine."
    if any(one.columns is not None for one in used):
        yield "We left out the columns of categories that no other column bore out."
    if any(gaps is not None for gaps in landmarks.gaps) or not landmarks.sample.present.all():
        yield "Samples with missing values were compared on the views and columns that both had."
