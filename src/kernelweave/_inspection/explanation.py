"""One model's scores, feature by feature and by name."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, dense, is_sparse, reciprocal, spans
from kernelweave._checks import listing
from kernelweave._data.frames import as_pandas
from kernelweave._data.join import align, is_tables
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.records import Records
from kernelweave._data.sample import Sample, stacked
from kernelweave._estimators.base import Estimator, fitted_model, read_rows
from kernelweave._kernels.representation import Representation
from kernelweave._model.attribution import Explainable, Part, Query, attribute
from kernelweave._model.model import Model
from kernelweave._model.slopes import linear_slopes
from kernelweave._runtime.resources import Resources
from kernelweave._transforms.encoders import Encoding
from kernelweave._transforms.images import Images
from kernelweave._transforms.scaling import TfIdf
from kernelweave._transforms.terms import Texts

_ENTRIES_AT_ONCE = 1 << 22
_ROWS_AT_ONCE = 256


@dataclass
class Explainer:
    """A model's attributions, computed on the host."""

    model: Model
    predictor: Explainable
    resources: Resources

    @classmethod
    def of(cls, estimator: Estimator) -> "Explainer":
        model = fitted_model(estimator)
        if isinstance(model.layout, KernelLayout):
            raise ValueError("Precomputed kernels have no features. Use view_contributions.")
        if not isinstance(model.predictor, Explainable):
            raise ValueError(f"{type(estimator).__name__} has no scores to explain.")
        return cls(model, model.predictor, Resources(estimator.n_jobs, estimator.max_memory))

    def representations(self, view: int) -> list[Representation]:
        """The representations of a view that the model's scores use."""
        return [one for one in self.predictor.representations if one.view == view]

    @property
    def _whole_views(self) -> list[int]:
        """The views whose kernels take their cells as they are, and which so have no features."""
        layout = self.model.layout
        return [layout.index(name) for name in layout.cells]

    def with_baseline(self, sample: Sample) -> Sample:
        """The transformed rows and then the baseline: the training means, or zeros if sparse."""
        rows = self.model.transforms(sample)
        tables = []
        for view, table in enumerate(rows.tables):
            if view in self._whole_views:  # whose representation fills the gap
                gaps = self.model.layout.gaps(view, len(rows) + 1)
                tables.append(gaps if table is None else stacked([table, gaps[:1]]))
                continue
            if table is None:
                table = sparse.csr_array((len(rows), self._width(view)))
            # The representations fill gaps with the training means.
            value = 0 if self._starts_empty(view) else np.nan
            tables.append(stacked([table, np.full((1, _width_of(table)), value)]))
        return Sample(tables, np.pad(rows.present, ((0, 0), (0, 1)), constant_values=True))

    def _starts_empty(self, view: int) -> bool:
        """Whether a view's baseline is a row of zeros."""
        step = self.model.transforms.steps[view]
        if isinstance(step, Encoding) and step.has_text:
            return True
        used = self.representations(view)
        return any(one.is_sparse or isinstance(one.scaling, TfIdf) for one in used)

    def _width(self, view: int) -> int:
        """The number of a view's features after its transform."""
        step = self.model.transforms.steps[view]
        if step is None:
            return self.model.layout.table_widths()[view]
        if isinstance(step, Encoding):
            return step.width
        # A user's transformer does not say, and only the columns that kernels read matter.
        width = 1
        for one in self.representations(view):
            width = max(width, one.width if one.columns is None else one.columns.max() + 1)
        return width

    def parts(self, rows: Sample, contrast: Array, view: int | None = None) -> Iterator[Part]:
        """The parts of a contrast of the scores, for rows `with_baseline`: all, or one view's."""
        views = set(range(len(rows.tables)) if view is None else [view]) - set(self._whole_views)
        with self.resources:
            mix = np.tile(contrast, (len(rows), 1))
            yield from attribute(self.predictor, Query(rows, mix, sorted(views), self.resources))

    def amounts(self, sample: Sample, contrast: Array) -> list[Array]:
        """For each view, the features' parts as (n_rows, n_features), after its transform."""
        rows = self.with_baseline(sample)
        totals = [np.zeros((len(rows), _width_of(table))) for table in rows.tables]
        for part in self.parts(rows, contrast):
            totals[part.representation.view][:, part.columns] += part.amounts
        with self.resources:
            scores = self.predictor.scores(rows, self.resources) @ contrast
            if self._whole_views:
                by_view = self.predictor.contributions(rows, len(totals), self.resources) @ contrast
                for view in self._whole_views:
                    totals[view] += by_view[:, [view]] / totals[view].shape[1]
        rest = scores - sum(total.sum(axis=1) for total in totals)
        rest -= rest[-1]
        claims = self._claims(rows, contrast, totals, rest)
        rest *= reciprocal(np.sum([claim.sum(axis=1) for claim in claims], axis=0))
        for total, claim in zip(totals, claims, strict=True):
            total += claim * rest[:, None]
        return [total[:-1] for total in totals]

    def _claims(
        self, rows: Sample, contrast: Array, totals: list[Array], rest: Array
    ) -> list[Array]:
        """Each feature's claim on the `rest` of a score, which the kernels' parts leave over.

        What a missing view does to the score goes to its columns; any other rest is pro rata.
        """
        is_used = np.array([bool(self.representations(view)) for view in range(len(totals))])
        lacking = ~rows.present & is_used[:, None]
        lacks_any = lacking.any(axis=0)
        claims = []
        for total, lacks in zip(totals, lacking, strict=True):
            evenly = lacks[:, None] / total.shape[1]
            claims.append(np.where(lacks_any[:, None], evenly, np.abs(total)))
        # Under "sphere" a row at the origin has no slopes; its distances from the baseline serve.
        is_claimed = np.any([claim.any(axis=1) for claim in claims], axis=0)
        unclaimed = (rest != 0) & ~is_claimed
        if unclaimed.any():
            for part in self.parts(rows, contrast):
                values = dense(part.values)
                distances = np.where(unclaimed[:, None], np.abs(values - values[-1]), 0)
                claims[part.representation.view][:, part.columns] += distances
        return claims

    def frame(self, sample: Sample, contrast: Array) -> pd.DataFrame:
        """The `amounts` of all views, under the names of X's columns, and text under its words."""
        by_view = enumerate(self.amounts(sample, contrast))
        frames = [self._named(view, amounts, sample) for view, amounts in by_view]
        frame = pd.concat(frames, axis=1)
        if frame.columns.has_duplicates:  # views may overlap
            return frame.T.groupby(level=0, sort=False).sum().T
        return frame

    def _named(self, view: int, amounts: Array, sample: Sample) -> pd.DataFrame:
        layout = self.model.layout
        step = self.model.transforms.steps[view]
        names = layout.positions(view).tolist()
        if layout.column_names is not None:
            names = [layout.column_names[k] for k in names]
        if step is None:
            return pd.DataFrame(amounts, columns=names)
        if not isinstance(step, Encoding):
            made = output_names(step, amounts.shape[1])
            return pd.DataFrame(amounts, columns=[f"{layout.names[view]}:{name}" for name in made])
        ends = np.cumsum([encoder.width for encoder in step.encoders])
        blocks = np.split(amounts, ends[:-1], axis=1)
        given = sample.tables[view]
        frames = []
        for k, (name, encoder, block) in enumerate(zip(names, step.encoders, blocks, strict=True)):
            if isinstance(encoder, Texts) and isinstance(given, Records):
                frames.append(_by_word(name, encoder, given.frame.iloc[:, k], block))
            elif isinstance(encoder, Images):
                sums = {part: block[:, own].sum(axis=1) for part, own in encoder.parts.items()}
                frames.append(pd.DataFrame({f"{name} ({part})": sums[part] for part in sums}))
            else:
                frames.append(pd.DataFrame({name: block.sum(axis=1)}))
        return pd.concat(frames, axis=1)

    def contrast(self, target: Hashable) -> Array:
        """The weight of each task's score in what `target` asks to have explained."""
        outcome = self.model.outcome
        contrasts = outcome.contrasts()
        if target is None and outcome.n_tasks == 1:
            return np.ones(1)
        if target not in contrasts:
            raise ValueError(
                f"Say what to explain: target must be one of {listing(contrasts, 20)}."
            )
        return contrasts[target]


def _width_of(table: object) -> int:
    """The number of columns of a transformed table, dense or sparse."""
    assert isinstance(table, np.ndarray | Records) or is_sparse(table)
    return table.shape[1]


def _by_word(name: str | int, encoder: Texts, texts: pd.Series, amounts: Array) -> pd.DataFrame:
    """A column of text's amounts by word. Those of a row without words go under its own name."""
    words = [
        encoder.by_word(text, row) if pd.notna(text) and text else {}
        for text, row in zip(texts, amounts, strict=True)
    ]
    frame = pd.DataFrame(words, range(len(amounts))).add_prefix(str(name))
    rest = np.where([bool(found) for found in words], 0, amounts.sum(axis=1))
    if not rest.any():
        return frame
    return pd.concat([frame, pd.DataFrame({name: rest})], axis=1)


def output_names(step: Any, width: int) -> list[Any]:
    """What a user's transformer calls its columns, or else their numbers."""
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
        text gives one for each word and phrase, as ``review: too small``. One of images gives
        one for each descriptor, as ``photo (colours)``. The column of a
        `Similarity`, or of a function on cells, has its view's whole contribution.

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
    contrast = explainer.contrast(target)
    sample = read_rows(model, X)
    first = explainer.with_baseline(sample.take(slice(1)))
    width = sum(map(_width_of, first.tables))
    height = min(_ENTRIES_AT_ONCE // width, _ROWS_AT_ONCE)
    blocks = [explainer.frame(sample.take(rows), contrast) for rows in spans(len(sample), height)]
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
    learned = explainer.model
    contrasts = learned.outcome.contrasts()
    by_kernel = linear_slopes(explainer.predictor)
    frames = {}
    for view, name in enumerate(learned.layout.names):
        step = learned.transforms.steps[view]
        own = [slopes for slopes in by_kernel if slopes.representation.view == view]
        if step is None or isinstance(step, Encoding):
            _, features = learned.transforms.origins(learned.layout, view)
        else:
            features = output_names(step, len(own[0].values) if own else 0)
        total = np.zeros((len(features), learned.outcome.n_tasks))
        for slopes in own:
            total[slopes.representation.kept_columns] += slopes.values
        if learned.transforms.scaled[view]:
            total *= step.factors[:, None]
        by_target = {target: total @ contrast for target, contrast in contrasts.items()}
        frames[name] = pd.DataFrame(by_target, index=features)
    return pd.concat(frames, names=["view", "feature"])
