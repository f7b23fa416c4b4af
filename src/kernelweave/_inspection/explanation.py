"""One model's scores, feature by feature and by name."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Index, Sparse, Table, dense, is_sparse, reciprocal, spans
from kernelweave._checks import listing
from kernelweave._data.frames import as_pandas
from kernelweave._data.join import align, is_tables
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.raw_table import as_records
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
from kernelweave._transforms.terms import Texts, texts_of

_ENTRIES_AT_ONCE = 1 << 22
_ROWS_AT_ONCE = 256
_MOST_DENSE_CELLS = 1_000_000


@dataclass
class Named:
    """Some rows' amounts, and a name for each column. Those under one name add up."""

    amounts: Table
    names: list[Hashable]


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

    def has_text(self, view: int) -> bool:
        step = self.model.transforms.steps[view]
        return isinstance(step, Encoding) and step.has_text

    def _starts_empty(self, view: int) -> bool:
        """Whether a view's baseline is a row of zeros."""
        if self.has_text(view):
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

    def amounts(self, sample: Sample, contrast: Array) -> list[Table]:
        """For each view, the features' parts as (n_rows, n_features), after its transform.

        They are sparse where it has text.
        """
        rows = self.with_baseline(sample)
        totals = [
            (sparse.csr_array if self.has_text(view) else np.zeros)((len(rows), _width_of(table)))
            for view, table in enumerate(rows.tables)
        ]
        for part in self.parts(rows, contrast):
            view = part.representation.view
            totals[view] = _added(totals[view], part.amounts, part.columns)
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
        pairs = zip(totals, claims, strict=True)
        return [(total + _times_rows(claim, rest))[:-1] for total, claim in pairs]

    def _claims(
        self, rows: Sample, contrast: Array, totals: list[Table], rest: Array
    ) -> list[Table]:
        """Each feature's claim on the `rest` of a score, which the kernels' parts leave over.

        What a missing view does to the score goes to its columns; any other rest is pro rata.
        """
        is_used = np.array([bool(self.representations(view)) for view in range(len(totals))])
        lacking = ~rows.present & is_used[:, None]
        lacks_none = ~lacking.any(axis=0)
        claims = []
        for view, (total, lacks) in enumerate(zip(totals, lacking, strict=True)):
            evenly = sparse.csr_array(lacks[:, None] * 1.0) @ self._even_shares(view, total)
            claims.append(_added(_times_rows(abs(total), lacks_none), evenly, slice(None)))
        # Under "sphere" a row at the origin has no slopes; its distances from the baseline serve.
        is_claimed = np.any([claim.sum(axis=1) > 0 for claim in claims], axis=0)
        unclaimed = (rest != 0) & ~is_claimed
        if unclaimed.any():
            for part in self.parts(rows, contrast):
                view = part.representation.view
                values = dense(part.values)
                distances = np.where(unclaimed[:, None], np.abs(values - values[-1]), 0)
                claims[view] = _added(claims[view], distances, part.columns)
        return claims

    def _even_shares(self, view: int, total: Table) -> Sparse:
        """A row of equal shares for a view's features. A text's first feature has all of its."""
        width = total.shape[1]
        shares = np.full((1, width), 1 / width)
        if self.has_text(view):
            widths = [encoder.width for encoder in self.model.transforms.steps[view].encoders]
            shares[:] = 0
            shares[0, np.cumsum(widths) - widths] = np.divide(widths, width)
        return sparse.csr_array(shares)

    def named(self, sample: Sample, contrast: Array) -> Iterator[Named]:
        """The `amounts` of all views, under the names of X's columns, and text under its words."""
        for view, amounts in enumerate(self.amounts(sample, contrast)):
            yield from self._named(view, amounts, sample)

    def _named(self, view: int, amounts: Table, sample: Sample) -> Iterator[Named]:
        layout = self.model.layout
        step = self.model.transforms.steps[view]
        names = layout.positions(view).tolist()
        if layout.column_names is not None:
            names = [layout.column_names[k] for k in names]
        if step is None:
            yield Named(amounts, names)
            return
        if not isinstance(step, Encoding):
            made = output_names(step, amounts.shape[1])
            yield Named(amounts, [f"{layout.names[view]}:{name}" for name in made])
            return
        given = sample.tables[view]
        start = 0
        for k, (name, encoder) in enumerate(zip(names, step.encoders, strict=True)):
            block = amounts[:, start : start + encoder.width]
            start += encoder.width
            if isinstance(encoder, Texts) and isinstance(given, Records):
                yield from _by_word(name, encoder, texts_of(given.series(k)), block)
            elif isinstance(encoder, Images):
                for part, own in encoder.parts.items():
                    yield Named(block[:, own].sum(axis=1)[:, None], [f"{name} ({part})"])
            else:
                yield Named(block.sum(axis=1)[:, None], [name])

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


def _added(total: Table, amounts: Table, columns: Index) -> Table:
    """The total with amounts for some of its columns. A dense one is changed in place."""
    if not is_sparse(total):
        total[:, columns] += dense(amounts)
        return total
    own = sparse.csr_array(amounts)
    places = own.indices if isinstance(columns, slice) else columns[own.indices]
    return total + sparse.csr_array((own.data, places, own.indptr), total.shape)


def _times_rows(table: Table, factors: Array) -> Table:
    return sparse.diags_array(factors, dtype=float) @ table


def _by_word(name: Hashable, encoder: Texts, texts: list[str], amounts: Sparse) -> Iterator[Named]:
    """A column of text's amounts by word. Those of a row without words go under its own name."""
    has_words = np.array(list(map(bool, texts)))
    by_word, suffixes = encoder.by_word(texts, _times_rows(amounts, has_words))
    by_word.eliminate_zeros()
    used = np.unique(by_word.indices)
    yield Named(by_word[:, used], [f"{name}{suffixes[k]}" for k in used.tolist()])
    rest = np.where(has_words, 0, amounts.sum(axis=1))
    if rest.any():
        yield Named(rest[:, None], [name])


def _gathered(blocks: Iterable[Iterable[Named]], has_text: bool) -> pd.DataFrame:
    """One frame from the pieces of each block of rows, with a column for each name."""
    places: dict[Hashable, int] = {}
    tables = []
    for pieces in map(list, blocks):
        columns = [places.setdefault(name, len(places)) for one in pieces for name in one.names]
        folding = sparse.eye_array(len(places), format="csr")[columns]
        if has_text:
            table = sparse.hstack([sparse.csr_array(one.amounts) for one in pieces], format="csr")
        else:
            table = np.hstack([one.amounts for one in pieces])
        tables.append(table @ folding)
    if not has_text:
        return pd.DataFrame(np.vstack(tables), columns=list(places), copy=False)
    for table in tables:
        table.resize((table.shape[0], len(places)))
    whole = sparse.vstack(tables, format="csr")
    if prod(whole.shape) <= _MOST_DENSE_CELLS:
        return pd.DataFrame(whole.toarray(), columns=list(places))
    frame = pd.DataFrame.sparse.from_spmatrix(whole, columns=list(places))
    # Some versions of pandas take what is not stored for NaN.
    return frame if frame.iloc[:, 0].dtype.fill_value == 0 else frame.fillna(0.0)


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
        `Similarity`, or of a function on cells, has its view's whole contribution. With text, a
        result of over a million cells has sparse columns.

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
    blocks = (explainer.named(sample.take(rows), contrast) for rows in spans(len(sample), height))
    frame = _gathered(blocks, any(map(explainer.has_text, range(len(sample.tables)))))
    if as_records(X):
        return frame
    index = align(X).ids if is_tables(X) else getattr(as_pandas(X), "index", None)
    if isinstance(index, pd.Index):
        frame.index = index  # set_axis would go through each sparse column
    return frame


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
