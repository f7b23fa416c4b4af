"""A short panel of features, as a scikit-learn selector."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from kernelweave._arrays import Array, Table
from kernelweave._checks import warn
from kernelweave._data.by_row import group_codes, read_groups, refuse_one_group
from kernelweave._data.columns import SomeViews, goes_by_name, named_positions
from kernelweave._data.counts.cut import replaced
from kernelweave._data.frames import as_pandas, column_names
from kernelweave._data.join import is_tables, join_views, match_rows
from kernelweave._data.layout import Layout
from kernelweave._data.raw_table import as_records
from kernelweave._data.sample import as_table
from kernelweave._estimators.docstrings import COLUMNS, SETTINGS, documented
from kernelweave._fit.reading import training_of
from kernelweave._fit.signature.features import as_tested
from kernelweave._fit.signature.panel import Candidates
from kernelweave._outcomes.guess import outcome_of
from kernelweave._outcomes.kinds import scorer_for
from kernelweave._transforms.reference import with_reference_apart


@documented(SETTINGS, COLUMNS)
class Signature(SelectorMixin, BaseEstimator):
    """A short panel of features, across views, that predicts classes, numbers or survival.

    The panel holds the columns that forward selection takes earliest on random halves of the rows.
    To score it, put it in a pipeline or use ``evaluate(signature=True)``: rows that chose a panel
    cannot test it. Counts are compared with the steady columns of their row, and not with its
    total, so that one rising column does not make markers of the rest.

    Parameters
    ----------
    size : "auto" or int, default="auto"
        The number of features to keep. "auto" keeps at most 20 that have a stability of at least
        0.25 and a q-value of at most 0.05, which on noise is none. A feature is a column, a word of
        a text or an entry of a list, and `transform` keeps the columns that hold them.
    reference : str, list of str or None, default=None
        The views that are already known, such as the site, the subject or the clinical sheet. The
        other views' columns are tested and chosen given them, and none of their own is listed.
        Without `views`, it may name columns of a frame.
    transforms : transformer, dict or None, default=None
        As for the estimators, whose features are then the transformers' outputs. They are fitted
        without the labels, and one that needs those is passed over.
    random_state : int, RandomState or None, default=0
        The seed of the resamples and permutations.

    Attributes
    ----------
    table_ : DataFrame
        A row for each feature of the panel, the leading one first. It gives the feature's "view",
        "feature" and "direction"; its "stability", the share of resamples that chose it; and the
        "q_value" of its own association with y, among all columns. A q-value speaks of one column,
        and not of the panel as a whole. Its "effect" is a standardised difference between classes,
        a standardised slope or a hazard ratio, with a 95% interval from "lower" to "upper".
    views_ : dict
        The panel's columns by view. An estimator with these as its `views` needs no other column
        to predict, and `save` can keep it.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> signature = kw.Signature(size=3).fit(X, y)
    >>> signature.transform(X).shape
    (178, 3)
    >>> list(signature.table_.columns)
    ['view', 'feature', 'direction', 'stability', 'q_value', 'effect', 'lower', 'upper']
    """

    __metadata_request__fit = {"groups": True}  # noqa: RUF012, scikit-learn reads it by name

    def __init__(
        self,
        views: Mapping[str, Any] | None = None,
        size: int | str = "auto",
        *,
        reference: str | list[str] | None = None,
        transforms: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.views = views
        self.size = size
        self.reference = reference
        self.transforms = transforms
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose the panel.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The training rows, of shape (n_rows, n_features), or a dict with a table for each view.
        y : array-like or data frame
            Classes, numeric targets, or a survival outcome as for `MKLSurvival`. Numbers are
            classes if they are whole and take few values, by the rule that the command line
            follows.
        groups : array-like of shape (n_rows,), default=None
            The group of each row. The rows of a group are resampled and permuted together.

        Returns
        -------
        self : object
            The fitted selector.
        """
        if y is None:
            raise ValueError("Signature requires y to be passed, but the target y is None.")
        X, by_row = match_rows(X, y=y, groups=groups)
        X = with_reference_apart(X, self.views, self.reference)
        training = training_of(X, by_row["y"], self.transforms)
        layout, sample = Layout.learn(X, self.views, training)
        layout.announce_counts()
        targets = outcome_of(by_row["y"]).encoded(by_row["y"], len(sample))
        groups = read_groups(by_row["groups"], len(sample))
        refuse_one_group(groups)
        targets.groups = group_codes(groups)
        seed = check_random_state(self.random_state).randint(2**31)

        sample = as_tested(layout, sample, X, targets)
        candidates = Candidates.of(
            layout, sample, targets, seed, transforms=self.transforms, reference=self.reference
        )
        panel = candidates.panel(candidates.read_size(self.size), seed)
        self.table_ = candidates.described(panel, scorer_for(targets.outcome))
        self._layout = layout
        columns = candidates.encoded.columns_of(panel)
        self.views_ = _as_views(columns, layout)
        self._columns = np.unique(np.concatenate([np.arange(0), *columns.values()]))
        self.n_features_in_ = layout.width
        self.__dict__.pop("feature_names_in_", None)
        if layout.column_names is not None and layout.textual:
            self.feature_names_in_ = np.array(layout.column_names, object)
        return self

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self._columns)

    def transform(self, X: Any) -> pd.DataFrame | Table:
        """Keep the panel's columns.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The rows, as for `fit`. A frame whose columns are matched by name needs only the
            panel's, and the rest of any table of counts that they are in.

        Returns
        -------
        panel : ndarray, sparse matrix or DataFrame
            The columns, in the order that they had in training. A frame stays a frame only if they
            are not all numbers. Counts come as shares of their whole table.
        """
        check_is_fitted(self)
        X = _one_table(X)
        columns = self._found_in(X, self._columns)
        if not len(columns):
            warn("No column is associated with y beyond chance, so the signature is empty.")
        if sparse.issparse(X):
            X = sparse.csr_array(X)
        by_position = getattr(X, "iloc", X)
        panel = by_position[:, columns]
        for table in self._layout.counts:
            if np.isin(self._columns, table.columns).any():
                counts = as_table(by_position[:, self._found_in(X, table.columns)], "X")
                shares = table.shares(counts, table.name)
                panel = replaced(panel, self._columns, table.columns, shares)
        if (
            not isinstance(panel, pd.DataFrame)
            or panel.select_dtypes(exclude=["number", "bool"]).size
        ):
            return panel
        return panel.to_numpy(np.float64, na_value=np.nan)

    def _found_in(self, X: pd.DataFrame | Table, columns: Array) -> Array:
        """The positions in X of some training columns: by name where both have names."""
        given = column_names(X)
        known = self._layout.column_names
        if goes_by_name(given, known):
            names = np.array(known)[columns].tolist()
            return named_positions("panel", names, pd.Index(given))
        if X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but Signature is expecting {self.n_features_in_} "
                "features as input."
            )
        return columns


def _as_views(columns: dict[str, Array], layout: Layout) -> SomeViews:
    """Positions by view as an estimator's `views`, by name where the columns have names."""
    has_names = layout.column_names is not None and layout.textual
    labels = np.array(layout.column_names if has_names else range(layout.width))
    return SomeViews({view: labels[own].tolist() for view, own in columns.items()})


def _one_table(X: Any) -> pd.DataFrame | Table:
    """The user's rows as one table, which keeps any names of columns."""
    records = as_records(X)
    if records:
        return pd.DataFrame(records)
    if is_tables(X):
        X, _ = join_views(X)
    X = as_pandas(X)
    if isinstance(X, pd.DataFrame) or column_names(X):
        return X
    return as_table(X, "X")
