"""The public transformer for text."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from kernelweave._arrays import Table
from kernelweave._data.frames import as_pandas
from kernelweave._data.records import TEXT, Records
from kernelweave._transforms.encoders import Encoding


class Text(TransformerMixin, BaseEstimator):
    """Words and character n-grams under tf-idf, and optionally a pretrained embedding too.

    As a view's entry in `transforms`, it takes all the view's strings for text. Given for every
    view, as ``transforms=Text(model)``, it applies to the columns that are text anyway.

    Parameters
    ----------
    model : the name or folder of a sentence-transformers model; optional, and needs the extra
        `text`. A model that needs its own code is refused.
    """

    def __init__(self, model: Any = None) -> None:
        self.model = model

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the terms of a sequence of strings, or of each column of a table of them."""
        records = _as_text(X)
        self._encoding = Encoding.learn(records, np.ones(records.shape[0]), self.model)
        return self

    def transform(self, X: Any) -> Table:
        """A sparse matrix, in which each column's text has a length of about 1."""
        check_is_fitted(self, "_encoding")
        return self._encoding.transform(_as_text(X).frame)


def _as_text(X: Any) -> Records:
    frame = pd.DataFrame(as_pandas(X))
    return Records.of(frame, [TEXT] * frame.shape[1], None)
