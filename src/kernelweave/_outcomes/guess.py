"""What a `y` of any kind holds, where no estimator says what it is for."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._checks import warn
from kernelweave._data.frames import as_pandas
from kernelweave._data.leaks.labels import Labels
from kernelweave._data.tasks import CLASSIFICATION, REGRESSION, SURVIVAL, LabelCounts
from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.events import is_survival, read_events, read_times, time_and_event
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.outcome import Outcome
from kernelweave._outcomes.survival import Survival


class _AnyClasses(Classes):
    fewest = 1  # a transformer can be fitted although there is nothing to tell apart


BY_TASK = {CLASSIFICATION: _AnyClasses, REGRESSION: Numbers, SURVIVAL: Survival}


def outcome_of(y: Any) -> Outcome:
    """The outcome of a transformer, which takes labels of any kind."""
    if y is None:
        return Outcome()
    if is_survival(y):
        return Survival()
    values = np.asarray(y)
    if values.dtype.kind not in "fiu" or getattr(y, "dtype", None) == "category" or not values.size:
        return _AnyClasses()
    if values.ndim > 1 and values.shape[1] > 1:
        return Numbers()
    counts = LabelCounts.of(values)
    if counts.task is None:
        warn(f"y has {counts}, which are taken for numbers. If they are classes, pass strings.")
    return BY_TASK[counts.task or REGRESSION]()


def labels_of(y: Any, n_rows: int) -> Labels | None:
    """y for the door for leaks. None if it does not fit the rows, which its outcome will refuse."""
    if y is None or sparse.issparse(y) or np.ndim(y) not in (1, 2) or np.shape(y)[0] != n_rows:
        return None
    if is_survival(y):
        times, events = time_and_event(y)
        names = [str(times.name), str(events.name)]
        return Labels([read_times(times), read_events(events)], names, is_survival=True)
    y = as_pandas(y)
    if not isinstance(y, pd.Series | pd.DataFrame):
        y = np.asarray(y)
        y = y if y.dtype == np.float64 else y.tolist()  # pandas does not take every type of array
    table = pd.DataFrame(y)
    is_numeric_table = table.shape[1] > 1 and all(dtype.kind in "fiu" for dtype in table.dtypes)
    if not is_numeric_table and table.isna().any(axis=None):
        return None
    columns = [np.asarray(column.infer_objects()) for _, column in table.items()]
    return Labels(columns, [name for name in table.columns if isinstance(name, str)])
