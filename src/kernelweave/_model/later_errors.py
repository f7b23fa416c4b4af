"""How a regression's errors grow on rows that are dated after all its training rows."""

from dataclasses import dataclass

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.records import Records
from kernelweave._data.sample import Sample
from kernelweave._transforms.encoders import as_days


@dataclass
class LaterErrors:
    """What the errors gain after the `last` date of one `column` of one `table`.

    `variances` is (n_horizons, n_targets), at `horizons` of so many days, and is in squares of the
    error that each prediction expects at other dates.
    """

    table: int
    column: int
    last: float
    horizons: Array
    variances: Array

    def __call__(self, sample: Sample) -> Array:
        """The variance that each row gains, as (n_rows, n_targets)."""
        ahead = np.nan_to_num(days_of(sample, self.table, self.column) - self.last)
        by_target = [np.interp(ahead, self.horizons, own) for own in self.variances.T]
        return np.column_stack(by_target) * (ahead > 0)[:, None]


def days_of(sample: Sample, table: int, column: int) -> Array:
    """A column of dates as days since 1970, with NaN for the rows that have none."""
    records = sample.tables[table]
    if not isinstance(records, Records):
        return np.full(len(sample), np.nan)
    days = as_days(records.frame.iloc[:, column])
    return np.where(sample.present[table], days, np.nan)
