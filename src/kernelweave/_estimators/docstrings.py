"""The descriptions that estimators or displays share, and the decorator that adds them."""

import inspect
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import TypeVar

Documented = TypeVar("Documented", bound=Callable[..., object])

# Parameters of constructors.

SETTINGS = """
views : dict or None, default=None
    Each view's name and its columns in X. The columns may be a slice, positions, names, a pattern
    such as ``"g_*"``, a function of the frame such as `make_column_selector`, or a first level of
    the columns. Views may overlap. None gives one view, named "all", or divides a frame by type if
    it holds more than numbers. If X is a dict of tables, each table is a view.
transforms : transformer, dict or None, default=None
    A scikit-learn transformer or one of `kernelweave.transforms`, or a dict of them by view. Each
    is fitted to the training rows that have its view, and is applied before scaling. Views without
    one get the default for their columns' types, and `Counts` if they plainly hold read counts or
    shares. "passthrough" keeps such numbers as they are, and hands a kernel function the view's
    very cells, such as strings, sets or graphs.
scale : {"auto", "standard"}, dict or None, default="auto"
    How a view's columns are scaled, or a dict of this by view. "auto" standardises measurements and
    takes fourth roots of shares and tf-idf of other counts, "standard" standardises every column,
    and None leaves the values as they are.
allow_absent_columns : bool, default=False
    Whether columns that a frame lacks at prediction count as missing values. Otherwise such a frame
    is refused.
rank : "auto", int or None, default="auto"
    The number of landmarks, which are the training rows that a low-rank model is built on. It still
    learns from every row. None always gives the exact fit. "auto" is exact up to a size that
    depends on the loss, from 20,000 to 75,000 rows. Past that it takes at most 1,500 landmarks,
    unless held-out rows show that they miss what an exact fit finds. Estimators that cannot check
    that warn instead.
max_memory : "auto", int or str, default="auto"
    The budget for working memory in fitting and prediction, in bytes or as a string such as "2GB".
    "auto" is half of what is available. Work that cannot be done within it raises
    `kernelweave.MemoryBudgetError`.
device : str, default="cpu"
    Where kernels are computed: "cpu", "cuda", a GPU by its number such as "cuda:1", or "torch:cpu"
    for PyTorch on the CPU. All but the first need the extra `gpu`.
n_jobs : int or None, default=-1
    The number of threads. The default uses every core, and None uses one.
verbose : int, default=0
    Above 0, the fit shows its progress.
random_state : int, RandomState or None, default=0
    The seed of the landmarks and of the samples that are taken from large data.
kernels : str, kernel, callable, list or dict, default="auto"
    The kernels to combine. "auto" offers each view several that suit its columns. A name such as
    "rbf", an object from `kernelweave.kernels` or a function ``f(X, Z)`` goes on every view, and so
    does each item of a list. A dict gives them by view, with "auto" for the views that it leaves
    out. A `Similarity` looks its view's sample IDs up in a matrix. With "precomputed", X holds the
    kernels' values.
normalize : {"trace", "sphere"} or None, default="trace"
    How the kernels are made comparable. "trace" centres each in feature space and gives it unit
    variance, "sphere" centres it and gives each row unit length, and None leaves it as it is.
weights : str, Weighting, array-like or dict, default="auto"
    The weights of the kernels, or the way to learn them. "auto" learns them from the labels, and
    "uniform" makes them equal. Other ways are the objects in `kernelweave.weights` and their names,
    such as "alignment" or "simplemkl". Numbers are used as given: a list or dict has one for each
    kernel, or one for each view, which its kernels share. A dict by `kernel_names_` still serves
    when new data changes the kernels.
c : "auto", float or list of float, default="auto"
    The parameter of the margin prior. A larger value fits the training rows more closely. From a
    list, the value with the best held-out loss is chosen. The exponential prior needs c above 1,
    and drops a list's other values. "auto" chooses among 1.25, 2, 4, 8 and 32, and for the Gaussian
    prior also from 0.01 to 0.3.
margin_prior : {"auto", "exponential", "gaussian"}, default="auto"
    The prior on the margins. "exponential" is the paper's. "gaussian" gives a quadratic loss, which
    suits a weak signal. At a given c, "auto" is the paper's; with ``c="auto"``, the held-out rows
    choose between that and the Gaussian prior at a c below 1.
per_class_weights : bool, default=False
    Whether each binary task learns kernel weights of its own.
multiclass : {"auto", "ovr", "ovo"}, default="auto"
    How more than two classes become binary tasks. "ovr" sets each class against the rest, and "ovo"
    has a task for each pair. "auto" is "ovo" for an exact fit on more than 4,000 rows with at most
    30 classes, and otherwise "ovr".
class_weight : "balanced", dict or None, default=None
    A factor for the weights of each class's rows. "balanced" gives all classes the same total.
    Class weights shift the probabilities too, so leave them out if you need the real rates.
calibrate : bool, default=True
    Whether to calibrate on held-out scores of the training rows. False is quicker, but a classifier
    then gives no probabilities or thresholds, and a regressor no intervals.
tol : float, default=1e-3
    The largest violation of the optimality conditions at which the solver stops. At low rank it
    bounds the relative duality gap instead. If it, `rank` and c or C are all at their defaults, a
    solve of over 2,000 rows stops sooner, where the held-out error cannot notice.
max_iter : int or None, default=None
    The most steps in one solve. None or -1 allows 5 million, or 500 for each row if that is more.
    At low rank it counts Newton steps, of which None allows 1,000.
warm_start : bool, default=False
    Whether an exact fit starts from the coefficients of the previous one.
"""

EMKL_SETTINGS = f"""{SETTINGS}
rank : "auto", int or None, default="auto"
    The number of landmarks, which are the training rows that carry a kernel. None uses every
    distinct row. So does "auto" up to 4,000 of them; past that it takes 2,000, and it takes fewer
    if `max_memory` requires.
weights : str, Weighting, array-like or dict, default="uniform"
    The views' shares in S. They are equal by default, as in the paper, or may be a number for each
    view. "auto", or any other weighting, learns them on one RBF kernel for each view.
kernel : str, kernel or dict, default="rbf"
    The kernel that each row carries, or a dict of them by view. "rbf" is exp(−d² / t²) of the
    Euclidean distance, and "laplacian" and "chi2" are exp(−d / t) of their own.
bandwidth : str, float, array-like or dict, default="neighbor"
    The widths t, in the units of the scaled view. "neighbor" is a row's distance to its 7th nearest
    distinct row, and "auto" is the multiple of that which leave-one-out prefers. "mean" and
    "median" are taken over a row's distances, and "global" is the mean of all distances. It may
    also be a number, an array of shape (n_rows,) or (n_rows, n_views), or a dict by view.
alpha : "auto", float or list of float, default="auto"
    The strength of the penalty, which is the paper's γ and must be positive. Leave-one-out chooses
    from a list, or for "auto" from 10⁻⁵ to 10³ times the mean row weight.
delta : float or list of float, default=0.0
    How strongly K is drawn towards the rows' distances, or a list to choose from. At 0 that step,
    the LogDet step, is skipped.
rho : "auto" or float, default="auto"
    The number that is added to the diagonal of K, which it must leave positive definite. "auto" is
    the least that lifts the eigenvalues to 0.01.
"""

# Arguments of methods.

TRAINING = """
X : array-like, sparse matrix, data frame or dict
    The training rows, of shape (n_rows, n_features), or a dict with a table for each view. A row
    lacks the views in which it is all NaN, and other NaNs are filled with the column's mean. Where
    the estimator has ``kernels="precomputed"``, the shape is (n_rows, n_rows) or (n_rows, n_rows,
    n_kernels).
sample_weight : array-like of shape (n_rows,), default=None
    A row of weight k counts as k copies of it, in scaling and tuning too, and a row of weight 0 as
    absent.
groups : array-like of shape (n_rows,), default=None
    The group of each row, such as its patient. The rows of a group are held out together whenever
    the fit chooses a setting or calibrates.
"""

PREDICTING = """
X : array-like, sparse matrix, data frame, dict or list of dicts
    The rows, in any form that `fit` takes; or one record as a dict, or a list of records. Columns
    are matched by name. Precomputed kernels are those between these rows and the training rows.
view : str, default=None
    The name of a view to use alone, as if the others were missing.
sample_weight : array-like of shape (n_rows,), default=None
    The weight of each row in the score.
"""

BATCH = """
X : array-like, sparse matrix, data frame or dict
    The rows of this batch, as for `fit`, but not on Dask. The first batch must have every view.
sample_weight : array-like of shape (n_rows,), default=None
    A row of weight k counts as k copies of it.
"""

PLOTTING = """
ax : matplotlib.axes.Axes, default=None
    The axes to draw on. By default a new figure is made, which needs the extra `plot`.
**style : dict
    Arguments for Matplotlib's `barh`, such as `color`.
"""

# Fitted attributes.

COLUMNS = """
n_features_in_ : int
    The number of columns of X, which for precomputed kernels is the number of training rows.
feature_names_in_ : ndarray of shape (n_features,)
    The names of those columns. It is set only if they are all strings.
"""

MIXTURE = f"""
view_weights_ : dict
    Each view's share of the combined kernel, by name. The shares sum to 1.
weights_ : ndarray of shape (n_kernels,)
    The weight of each kernel.
kernel_names_ : list of str
    The name of each kernel, in the order of `weights_`.
rank_ : int or None
    The number of landmarks, or None after an exact fit.
{COLUMNS}"""

SOLUTION = f"""
support_ : ndarray of shape (n_support,)
    The positions of the support rows among the training rows. At low rank they are the landmarks.
dual_coef_ : ndarray of shape (n_tasks, n_support)
    The coefficient of each support row in each task's score.
intercept_ : ndarray of shape (n_tasks,)
    The constant in each task's score.
objective_ : float
    The value of the dual problem, summed over the tasks.
duality_gap_ : float
    The relative duality gap, which includes that of the weights if `LpNorm` learned them.
n_iter_ : int
    The number of steps that the solver took on the full training set.
converged_ : bool
    Whether the solver met its tolerance. If it did not, `fit` also warns.
{MIXTURE}"""

CLASSES = """
classes_ : ndarray of shape (n_classes,)
    The classes, in sorted order. Two classes are one task, which is positive for the second.
    One-against-rest has a task for each class. One-against-one has the tasks (0, 1), (0, 2), …, (1,
    2), …, each positive for its second class.
"""

WEIGHTS_BY_TASK = """
weights_ : ndarray of shape (n_kernels,) or (n_tasks, n_kernels)
    The weight of each kernel, with a row for each task if `per_class_weights` is set.
"""

SCORES_BY_VIEW = """
view_weights_ : dict
    Each view's share, by name. The shares are equal, as no weights are learned.
weights_ : ndarray of shape (n_kernels,)
    Each kernel's share of the mean score.
dual_coef_ : ndarray of shape (n_views * n_tasks, n_support)
    The coefficients of the views' own scores: all tasks of the first view, then those of the next.
intercept_ : ndarray of shape (n_tasks,)
    The mean of `view_intercepts_` over the views.
duality_gap_ : float
    The relative duality gap.
view_intercepts_ : ndarray of shape (n_views, n_tasks)
    The constant in each view's own score.
"""

EMKL_SOLUTION = f"""{SOLUTION}
support_ : ndarray of shape (n_support,)
    The positions of the training rows that carry a kernel.
objective_ : float
    The least value of the penalised squared error, summed over the tasks.
duality_gap_ : float
    It is always 0, as the coefficients have a closed form.
n_iter_ : int
    The number of Newton steps in the LogDet step.
converged_ : bool
    Whether the LogDet step converged.
weights_ : ndarray of shape (n_views,)
    The weight of each view's kernels in S.
alpha_ : float
    The value of `alpha` that was used.
delta_ : float
    The value of `delta` that was used.
rho_ : float
    The value of `rho` that was used.
bandwidth_ : ndarray of shape (n_support, n_views)
    The width of each kernel in each view, or NaN where its row lacks the view.
inner_product_ : ndarray of shape (n_support, n_support)
    K, the learned inner product of the rows' kernels. It is computed again each time it is read.
"""

DRAWN = """
ax_ : matplotlib.axes.Axes
    The axes, once `plot` has drawn on them.
figure_ : matplotlib.figure.Figure
    The figure that holds the axes.
bars_ : matplotlib.container.BarContainer
    The bars, from the top down.
"""

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ENTRY = re.compile(r"^\**(\w+) : .*(?:\n+ .*)*", re.MULTILINE)
_ORDER = "Parameters", "Returns", "Attributes"


def documented(parameters: str, *attributes: str) -> Callable[[Documented], Documented]:
    """Complete the numpydoc docstring of a class or method with shared entries.

    Its Parameters follow the signature, and take from `parameters` those that it does not describe
    itself. All `attributes` follow its own. Of shared entries with one name, the last counts.
    """

    def complete(target: Documented) -> Documented:
        if sys.flags.optimize >= 2:  # python -OO drops docstrings
            return target
        summary, *parts = _HEADING.split(inspect.cleandoc(target.__doc__ or ""))
        sections = dict.fromkeys(_ORDER, "") | dict(zip(parts[::2], parts[1::2], strict=True))

        known = _entries(parameters) | _entries(sections["Parameters"])
        names = inspect.signature(target).parameters
        sections["Parameters"] = "\n".join(known[name] for name in names if name in known)
        own = _entries(sections["Attributes"])
        shared = _entries("".join(attributes))
        others = [entry for name, entry in shared.items() if name not in own]
        sections["Attributes"] = "\n".join([*own.values(), *others])

        written = [
            f"{title}\n{'-' * len(title)}\n{text.strip()}"
            for title, text in sections.items()
            if text
        ]
        target.__doc__ = "\n\n".join([summary.strip(), *written]) + "\n"
        return target

    return complete


@cache
def _entries(text: str) -> dict[str, str]:
    return {match[1]: match[0] for match in _ENTRY.finditer(text)}
