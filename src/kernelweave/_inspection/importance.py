"""Which features a model relies on, found from its attributions."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_random_state

from kernelweave._arrays import Array, dense
from kernelweave._checks import check_number
from kernelweave._estimators.base import read_rows
from kernelweave._inspection.explanation import Explainer, output_names
from kernelweave._model.attribution import Part
from kernelweave._transforms.encoders import Encoding

_MOST_COLUMNS = 500
_LEAST_SPREAD = 0.1  # of the typical one, lest a column that is all but constant be blown up


def feature_importance(
    model: Any, X: Any, view: str, *, max_rows: int = 200, random_state: Any = 0
) -> pd.Series:
    """Measure how much each feature of a view moves the scores, whatever its spread.

    The figure is the standard deviation, over rows, of the feature's part in `explain`, as a root
    mean square over classes or targets. Some kernels give a column more say the more it varies, and
    that is divided out. It needs no labels, and sees curves and interactions. Features that carry
    the same signal share their importance. It is no test: a model of noise has leading features
    too.

    Parameters
    ----------
    model : estimator
        A fitted kernelweave estimator that has scores. Its kernels must not be precomputed.
    X : array-like, sparse matrix, data frame or dict
        The rows, as for the model's `predict`. At least two must have the view.
    view : str
        The name of a view. A model that was not divided into views has the one view "all".
    max_rows : int, default=200
        The most rows of X that are used.
    random_state : int, RandomState or None, default=0
        The seed that draws those rows.

    Returns
    -------
    importances : Series
        It is indexed by feature name, with the most important first. Past the leading 500, the
        figures are NaN.

    See Also
    --------
    FeatureImportanceDisplay : Plots the result.

    Examples
    --------
    >>> import kernelweave as kw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = kw.MKMEDClassifier(kernels="rbf").fit(X, y)
    >>> sorted(kw.inspection.feature_importance(model, X, "all").index[:2])
    ['petal length (cm)', 'petal width (cm)']
    """
    check_number("max_rows", max_rows, at_least=2, whole=True)
    explainer = Explainer.of(model)
    layout, steps = explainer.model.layout, explainer.model.transforms
    position, sample = layout.index(view), read_rows(model, X)
    rows = check_random_state(random_state).permutation(np.flatnonzero(sample.present[position]))
    if len(rows) < 2:
        raise ValueError(f"At least two rows of X must have the view {view!r}.")
    sample = explainer.with_baseline(sample.take(rows[:max_rows]))
    names = layout.feature_names(position)
    width = sample.tables[position].shape[1]  # type: ignore[union-attr]
    if isinstance(step := steps.steps[position], Encoding | None):
        origins = steps.origins(layout, position)[0]
    else:
        origins, names = np.arange(width), output_names(step, width)
    to_columns = sparse.csr_array((np.ones(width), (np.arange(width), origins)))
    contrasts, variances = list(explainer.model.outcome.contrasts().values()), []
    for contrast in contrasts[: 1 if explainer.model.outcome.n_tasks == 1 else None]:
        total = np.zeros((len(sample) - 1, len(names)))
        for part in explainer.parts(sample, contrast, position):
            folding = to_columns[part.columns]
            total += part.amounts[:-1] @ folding * _against_spread(part, folding)
        variances.append(total.var(axis=0))
    series = pd.Series(np.sqrt(np.mean(variances, axis=0)), names, name=view)
    series = series.sort_values(ascending=False, kind="stable")
    return series.where(np.arange(len(series)) < _MOST_COLUMNS)


def _against_spread(part: Part, to_columns: Any) -> Array:
    """Factors that give each column of X the say that it would have at the typical spread."""
    spreads = dense(part.values)[:-1].var(axis=0) ** (part.power / 2) @ to_columns
    if not spreads.any():
        return np.zeros_like(spreads)
    typical = np.median(spreads[spreads > 0])
    return typical / np.maximum(spreads, _LEAST_SPREAD * typical)
