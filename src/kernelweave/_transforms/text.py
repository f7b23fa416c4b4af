"""The public transformer for text."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from kernelweave._arrays import Array, Table
from kernelweave._data.converters.words import Prose
from kernelweave._data.frames import as_pandas
from kernelweave._data.raw_table import RawTable
from kernelweave._data.records import Records
from kernelweave._transforms.encoders import Encoding


# Its output is sparse, so scikit-learn must not try to make a frame of it.
class Text(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Words and character n-grams under tf-idf, and optionally a pretrained embedding too.

    As a view's entry in `transforms`, it takes all the view's strings for text. Given for every
    view, as ``transforms=Text(model)``, it applies to the columns that are text anyway.

    Parameters
    ----------
    model : str, path-like or None, default=None
        The name or folder of a sentence-transformers model, whose embeddings are then used too.
        This needs the extra `text`. A model that needs its own code is refused.

    Examples
    --------
    >>> import kernelweave as kw
    >>> import pandas as pd
    >>> X = pd.DataFrame({"review": ["a lovely fit", "an awful fit", "lovely", "awful"] * 5})
    >>> views, transforms = {"words": ["review"]}, {"words": kw.transforms.Text()}
    >>> model = kw.MKMEDClassifier(views, transforms=transforms).fit(X, ["kept", "returned"] * 10)
    >>> model.predict(pd.DataFrame({"review": ["an awful colour"]})).tolist()
    ['returned']
    """

    def __init__(self, model: str | os.PathLike[str] | None = None) -> None:
        self.model = model

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the terms and their weights.

        Parameters
        ----------
        X : sequence of str, or table of str
            The texts. Each column of a table gets terms of its own.
        y : object, default=None
            It is ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        records = _as_text(X)
        self._encoding = self._learn(records, np.ones(records.shape[0]))
        self._columns = [str(name) for name in records.frame.columns]
        return self

    def _learn(self, records: Records, weights: Array) -> Encoding:
        return Encoding.learn(records, weights, text_model=self.model)

    def transform(self, X: Any) -> Table:
        """Turn texts into numbers.

        Parameters
        ----------
        X : sequence of str, or table of str
            The texts, in as many columns as `fit` had.

        Returns
        -------
        features : sparse matrix of shape (n_rows, n_features)
            The features of each column's text have a length of about 1.
        """
        check_is_fitted(self, "_encoding")
        return self._encoding.transform(_as_text(X))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the numbers that the texts become.

        Parameters
        ----------
        input_features : sequence of str, default=None
            The columns' names. By default they are those that `fit` saw.

        Returns
        -------
        names : ndarray of str
            Each column's name and a term, as in ``review: lovely``. No two are the same.
        """
        check_is_fitted(self, "_encoding")
        columns = self._columns if input_features is None else list(map(str, input_features))
        names = pd.Series(self._encoding.feature_names(columns), dtype=object)
        repeats = names.groupby(names).cumcount()
        return names.where(repeats == 0, names + "#" + (repeats + 1).astype(str)).to_numpy(object)


def _as_text(X: Any) -> Records:
    frame = pd.DataFrame(as_pandas(X))
    return Records.of(RawTable.of_frame(frame), [Prose()] * frame.shape[1])
