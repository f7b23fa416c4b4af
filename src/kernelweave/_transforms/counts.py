"""The public transformer for read counts and shares."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from kernelweave._arrays import Table
from kernelweave._data.counts.shares import Shares
from kernelweave._data.leaks.labels import Labels
from kernelweave._data.sample import as_table


class Counts(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Read counts or shares, whose row totals mean nothing, as shares of each row's total.

    A shallow row also has more zeros. So if the labels follow the rows' depths, deeper rows are
    first thinned until they no longer do. Without labels, they are thinned to the depth that 95% of
    the training rows reach.

    As a view's entry in `transforms`, it says what the default sees for itself where that is plain.
    If the view is a gene set or a panel, the totals are those of the whole table.

    Examples
    --------
    >>> import kernelweave as kw
    >>> counts = [[1, 3, 0], [2, 2, 0], [0, 1, 3]]
    >>> kw.transforms.Counts().fit(counts).transform([[10, 30, 0]]).tolist()
    [[0.25, 0.75, 0.0]]
    """

    _phrase = "dividing each row by its total, after thinning it if its depth could mislead"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.input_tags.positive_only = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the depth to thin the rows to, if any.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The counts or shares, of shape (n_rows, n_features).
        y : array-like, default=None
            The labels, which are only tested against the rows' depths.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        table = self._checked(X, reset=True)
        labels = None
        if y is not None:
            columns = pd.DataFrame(y if isinstance(y, pd.DataFrame) else np.asarray(y))
            labels = Labels([np.asarray(part) for _, part in columns.items()])
        self._shares = Shares.learn(table, labels, "X")
        return self

    def transform(self, X: Any) -> Table:
        """Turn each row into shares, whatever the other rows are.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The counts or shares, in as many columns as `fit` had.

        Returns
        -------
        shares : ndarray or sparse matrix of shape (n_rows, n_features)
            Each row adds up to 1, unless it has gaps or nothing but zeros.
        """
        check_is_fitted(self, "_shares")
        return self._shares(self._checked(X, reset=False), "X")

    def _checked(self, X: Any, reset: bool) -> Table:
        options = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": "allow-nan"}
        return as_table(
            validate_data(self, X, reset=reset, ensure_non_negative=True, **options), "X"
        )
