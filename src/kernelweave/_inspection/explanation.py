"""One model's scores, feature by feature and by name."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Table, dense, reciprocal, spans
from kernelweave._checks import listing
from kernelweave._data.frames import as_pandas
from kernelweave._data.join import align, is_tables
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.sample import Sample, stacked
from kernelweave._estimators.base import fitted_model, read_rows
from kernelweave._kernels.representation import Representation
from kernelweave._model.attribution import Part, Query, attribute, linear_slopes
from kernelweave._model.expansion import Expansion, ViewMean
from kernelweave._model.model import Model
from kernelweave._model.row_expansion import RowExpansion
from kernelweave._runtime.resources import Resources
from kernelweave._transforms.encoders import Encoding, Texts
from kernelweave._transforms.scaling import TfIdf

_ENTRIES_AT_ONCE, _ROWS_AT_ONCE = 1 << 22, 256


@dataclass
class Explainer:
    """Runs a model's attributions on the host, a block of rows at a time."""

    model: Model
    resources: Resources

    @classmethod
    def of(cls, estimator: Any) -> "Explainer":
        model = fitted_model(estimator)
        if isinstance(model.layout, KernelLayout):
            raise ValueError("Precomputed kernels have no features. Use view_contributions.")
        if not isinstance(model.predictor, Expansion | ViewMean | RowExpansion):
            raise ValueError(f"{type(estimator).__name__} has no scores to explain.")
        return cls(model, Resources(estimator.n_jobs, estimator.max_memory))

    def representations(self, view: int) -> list[Representation]:
        predictor: Any = getattr(self.model.predictor, "expansion", self.model.predictor)
        holders = [getattr(predictor, name, None) for name in ("basis", "planes")]
        lists = [getattr(holder, "kernels", holder).representations for holder in holders if holder]
        return [
            representation
            for representations in lists
            for representation in representations
            if representation.view == view
        ]

    def with_baseline(self, sample: Sample) -> Sample:
        """The transformed rows and then the baseline: the training means, or zeros if sparse."""
        rows, tables = self.model.transforms(sample), []
        table: Any
        for view, table in enumerate(rows.tables):
            representations = self.representations(view)
            if table is None:
                table = sparse.csr_array((len(rows), self._width(view)))
            is_sparse = any(c.is_sparse or isinstance(c.scaling, TfIdf) for c in representations)
            is_sparse |= self.model.transforms.scaled[view]
            baseline = np.full((1, table.shape[1]), 0 if is_sparse else np.nan)
            tables.append(stacked([table, baseline]))
        return Sample(tables, np.pad(rows.present, ((0, 0), (0, 1)), constant_values=True))

    def _width(self, view: int) -> int:
        """The number of a view's features after its transform."""
        if (step := self.model.transforms.steps[view]) is None:
            return self.model.layout.table_widths()[view]
        representations: list[Any] = self.representations(view)
        ends = [
            len(c.column_means) if c.columns is None else c.columns.max() + 1
            for c in representations
        ]
        return getattr(step, "width", max(ends, default=1))

    def parts(self, rows: Sample, contrast: Array, view: int | None = None) -> Iterator[Part]:
        """With `view`, only those of that one."""
        views = range(len(rows.tables)) if view is None else [view]
        with self.resources:
            mix = np.tile(contrast, (len(rows), 1))
            yield from attribute(self.model.predictor, Query(rows, mix, views, self.resources))

    def amounts(self, sample: Sample, contrast: Array) -> list[Array]:
        """For each view, (n_rows, n_features) after its transform."""
        rows = self.with_baseline(sample)
        totals: list[Array] = [np.zeros(table.shape) for table in rows.tables]  # type: ignore[union-attr]
        for part in self.parts(rows, contrast):
            totals[part.representation.view][:, part.columns] += part.amounts
        with self.resources:
            scores = self.model.predictor.scores(rows, self.resources) @ contrast
        # What a missing view does to the score goes to its columns; any other rest is pro rata.
        rest = scores - scores[-1] - sum(total.sum(axis=1) for total in totals)
        used = np.array([bool(self.representations(view)) for view in range(len(totals))])
        lacking = ~rows.present & used[:, None]
        claims = [
            np.where(lacking.any(axis=0)[:, None], lacks[:, None] / total.shape[1], np.abs(total))
            for total, lacks in zip(totals, lacking, strict=True)
        ]
        # Under "sphere" a row at the origin has no slopes; its distances from the baseline serve.
        unclaimed = (rest != 0) & ~np.any([claim.any(axis=1) for claim in claims], axis=0)
        for part in self.parts(rows, contrast) if unclaimed.any() else ():
            distances = np.abs((values := dense(part.values)) - values[-1])
            claims[part.representation.view][:, part.columns] += distances * unclaimed[:, None]
        rest *= reciprocal(np.sum([claim.sum(axis=1) for claim in claims], axis=0))
        return [(t + claim * rest[:, None])[:-1] for t, claim in zip(totals, claims, strict=True)]

    def named(self, view: int, amounts: Array, given: Table) -> pd.DataFrame:
        """One view's amounts under the names of X's columns, and text under its words."""
        layout, step = self.model.layout, self.model.transforms.steps[view]
        positions = layout.positions(view)
        names = (
            positions.tolist()
            if layout.column_names is None
            else [layout.column_names[k] for k in positions]
        )
        if step is None:
            return pd.DataFrame(amounts, columns=names)
        if not isinstance(step, Encoding):
            made = output_names(step, amounts.shape[1])
            return pd.DataFrame(amounts, columns=[f"{layout.names[view]}:{name}" for name in made])
        ends = np.cumsum([encoder.width for encoder in step.encoders])[:-1]
        blocks, frames = np.split(amounts, ends, axis=1), []
        for k, (name, encoder, block) in enumerate(zip(names, step.encoders, blocks, strict=True)):
            rest = block.sum(axis=1)
            if isinstance(encoder, Texts) and given is not None:
                texts = given.frame.iloc[:, k]
                words = [
                    encoder.by_word(t, row) if t == t and t else {}
                    for t, row in zip(texts, block, strict=True)
                ]
                frames.append(pd.DataFrame(words, range(len(block))).add_prefix(str(name)))
                if not (rest := rest * [not found for found in words]).any():
                    continue
            frames.append(pd.DataFrame({name: rest}))
        return pd.concat(frames, axis=1)

    def contrast(self, target: Any) -> Array:
        outcome = self.model.outcome
        contrasts = outcome.contrasts()
        if target is None and outcome.n_tasks == 1:
            return np.ones(1)
        if target not in contrasts:
            raise ValueError(
                f"Say what to explain: target must be one of {listing(contrasts, 20)}."
            )
        return contrasts[target]


def output_names(step: Any, width: int) -> list[Any]:
    names = step.get_feature_names_out() if hasattr(step, "get_feature_names_out") else []
    return list(names if len(names) == width else range(width))


def explain(model: Any, X: Any, *, target: Any = None) -> pd.DataFrame:
    """Divide each row's score among its features.

    A row of the result adds up to the row's score less one constant: the score of a row at the
    training means, or of an empty one where a view is sparse. The score is `decision_function` for
    classes, and otherwise `predict`. It says what the model did, which need not be a cause.

    Parameters
    ----------
    model : estimator
        A fitted kernelweave estimator that has scores. Its kernels must not be precomputed.
    X : array-like, sparse matrix, data frame or dict
        The rows to explain, as for the model's `predict`.
    target : object, default=None
        The class, or the position of the target, whose score is explained. It is needed if there
        are more than two classes or several targets. Where pairs of classes vote, a class's mean
        margin over the others is its score.

    Returns
    -------
    parts : DataFrame
        It has the rows of X, and a column for each of X's columns that a view uses. A column of
        text gives one for each word and phrase, as ``review: too small``.

    See Also
    --------
    ExplanationDisplay : Plots one row of the result.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = kw.MKMEDClassifier(kernels="rbf").fit(X, y)
    >>> parts = kw.inspection.explain(model, X[:5], target=0)
    >>> parts.shape
    (5, 4)
    >>> parts.iloc[0].idxmax()
    'petal length (cm)'
    """
    explainer = Explainer.of(model)
    contrast, sample, blocks = explainer.contrast(target), read_rows(model, X), []
    first = explainer.with_baseline(sample.take(slice(1)))
    width = sum(table.shape[1] for table in first.tables)  # type: ignore[union-attr]
    for rows in spans(len(sample), min(_ENTRIES_AT_ONCE // width, _ROWS_AT_ONCE)):
        block = sample.take(rows)
        by_view = enumerate(zip(explainer.amounts(block, contrast), block.tables, strict=True))
        frame = pd.concat([explainer.named(view, *pair) for view, pair in by_view], axis=1)
        if frame.columns.has_duplicates:  # views may overlap
            frame = frame.T.groupby(level=0, sort=False).sum().T
        blocks.append(frame)
    frame = pd.concat(blocks, ignore_index=True).fillna(0.0)
    index = align(X).ids if is_tables(X) else getattr(as_pandas(X), "index", None)
    return frame.set_axis(index) if isinstance(index, pd.Index) else frame


def coefficients(model: Any) -> pd.DataFrame:
    """Give the slope of each score in each feature, for a model whose kernels are all linear.

    Slopes are for one unit of the column as it was given. Those of words, and of counts that were
    scaled by tf-idf, are for one unit of tf-idf.

    Parameters
    ----------
    model : estimator
        A fitted kernelweave estimator, such as ``MKLClassifier(views, kernels="linear")``.

    Returns
    -------
    slopes : DataFrame
        It is indexed by "view" and "feature", and has a column for each class or target.

    Examples
    --------
    >>> import kernelweave as kw
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> model = kw.MKLRegressor(kernels="linear").fit(X, 3 * X[:, 0] - X[:, 1])
    >>> kw.inspection.coefficients(model)[0].round(1).tolist()
    [3.0, -1.0]
    """
    explainer = Explainer.of(model)
    learned, frames = explainer.model, {}
    contrasts = learned.outcome.contrasts()
    normals = linear_slopes(learned.predictor)
    for view, name in enumerate(learned.layout.names):
        step = learned.transforms.steps[view]
        own = [pair for pair in normals if pair[0].view == view]
        if step is None or isinstance(step, Encoding):
            features = learned.transforms.origins(learned.layout, view)[1]
        else:
            features = output_names(step, len(own[0][1]) if own else 0)
        slopes = np.zeros((len(features), learned.outcome.n_tasks))
        for representation, normal in own:
            slopes[slice(None) if representation.columns is None else representation.columns] += (
                normal
            )
        if learned.transforms.scaled[view]:
            slopes *= step.factors[:, None]
        frames[name] = pd.DataFrame({k: slopes @ c for k, c in contrasts.items()}, features)
    return pd.concat(frames, names=["view", "feature"])
