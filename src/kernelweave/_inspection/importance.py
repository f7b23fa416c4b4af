"""Which features a model relies on, found from its attributions."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_random_state

from kernelweave._arrays import Array, Sparse, dense
from kernelweave._checks import check_number
from kernelweave._data.sample import Lookup, Sample
from kernelweave._estimators.base import Estimator, read_rows
from kernelweave._inspection.explanation import Explainer, output_names
from kernelweave._model.attribution import Part
from kernelweave._model.model import Model
from kernelweave._transforms.encoders import Encoding
from kernelweave._transforms.reference import Reference, reference_views

_MOST_COLUMNS = 500
_OUTER_SHARE = 0.025
_LEAST_SPREAD = 0.1  # of the typical one, lest a column that is all but constant be blown up


def feature_importance(
    model: Estimator,
    X: Any,
    view: str,
    *,
    reference: str | list[str] | None = None,
    max_rows: int = 200,
    random_state: Any = 0,
) -> pd.Series:
    """Measure how much each feature of a view moves the scores, whatever its spread.

    The figure is the standard deviation, over rows, of the feature's part in `explain`, as a root
    mean square over classes or targets. The outer 2.5% of the parts at each end are pulled in, so
    that outliers do not decide it. Some kernels give a column more say the more it varies, and that
    is divided out. It needs no labels, and sees curves and interactions. Features that carry the
    same signal share their importance. It is no test: a model of noise has leading features too.

    Parameters
    ----------
    model : estimator
        A fitted kernelweave estimator that has scores. Its kernels must not be precomputed.
    X : array-like, sparse matrix, data frame or dict
        The rows, as for the model's `predict`. At least two must have the view.
    view : str
        The name of a view. A model that was not divided into views has the one view "all".
    reference : str, list of str or None, default=None
        Views of the model that are already known, such as the site. Only what they leave
        unexplained of each feature's part then counts. A feature that merely follows them keeps
        some importance, as the model leans on it. `Signature` tells those from markers.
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
    layout = explainer.model.layout
    position = layout.index(view)
    if view in layout.cells:
        raise ValueError(
            f"View {view!r} has no features: its kernel takes its cells whole. Use "
            "view_contributions for it."
        )
    sample = read_rows(model, X)
    having = np.flatnonzero(sample.present[position])
    if len(having) < 2:
        raise ValueError(f"At least two rows of X must have the view {view!r}.")
    rows = check_random_state(random_state).permutation(having)[:max_rows]
    sample = sample.take(rows)
    given = Reference.of(layout, sample, reference_views(reference, layout.names))
    sample = explainer.with_baseline(sample)
    names, to_columns = _columns_of(explainer.model, sample, position)

    outcome = explainer.model.outcome
    contrasts = list(outcome.contrasts().values())
    if outcome.n_tasks == 1:
        contrasts = contrasts[:1]  # those of two classes differ only in sign
    variances = []
    for contrast in contrasts:
        total = np.zeros((len(rows), len(names)))
        for part in explainer.parts(sample, contrast, position):
            folding = to_columns[part.columns]
            amounts = dense(part.amounts[:-1] @ folding)  # the last row is the baseline
            total += amounts * _against_spread(part, folding)
        variances.append(given.residuals(_winsorised(total)).var(axis=0))
    importances = pd.Series(np.sqrt(np.mean(variances, axis=0)), index=names, name=view)
    importances = importances.sort_values(ascending=False, kind="stable")
    importances.iloc[_MOST_COLUMNS:] = np.nan
    return importances


def _winsorised(parts: Array) -> Array:
    n_outer = round(_OUTER_SHARE * len(parts))
    ordered = np.sort(parts, axis=0)
    return parts.clip(ordered[n_outer], ordered[-1 - n_outer])


def _columns_of(model: Model, sample: Sample, view: int) -> tuple[list[str], Sparse]:
    """The names that a view's importances go under, and the matrix that sums its features to them.

    An encoded column gets the sum of its features. A user's transform has outputs of its own.
    """
    table = sample.tables[view]
    assert table is not None
    assert not isinstance(table, Lookup)
    width = table.shape[1]
    step = model.transforms.steps[view]
    if step is None or isinstance(step, Encoding):
        names = model.layout.feature_names(view)
        origins, _ = model.transforms.origins(model.layout, view)
    else:
        names = output_names(step, width)
        origins = np.arange(width)
    places = (np.arange(width), origins)
    return names, sparse.csr_array((np.ones(width), places))


def _against_spread(part: Part, to_columns: Sparse) -> Array:
    """Factors that give each column of X the say that it would have at the typical spread."""
    variances = dense(part.values)[:-1].var(axis=0)
    spreads = variances ** (part.power / 2) @ to_columns
    if not spreads.any():
        return np.zeros_like(spreads)
    typical = np.median(spreads[spreads > 0])
    return typical / np.maximum(spreads, _LEAST_SPREAD * typical)
