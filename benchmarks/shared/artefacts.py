"""What real data has beside its clusters. Each takes rows, and gives the data and any reference."""

import numpy as np
import pandas as pd

UNHARMED = slice(1, None, 2)  # the rows that keep their values


def with_categories(X, rng, n_columns, n_levels):
    """A frame of the rows, and of columns of random letters."""
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    drawn = letters[rng.integers(n_levels, size=(len(X), n_columns))]
    return pd.DataFrame(X).add_prefix("x").join(pd.DataFrame(drawn).add_prefix("c"))


def two_categories(X, rng):
    return with_categories(X, rng, 2, 3), None


def many_levels(X, rng):
    return with_categories(X, rng, 1, 20), None


def codes(X, rng):
    return np.hstack([X, rng.integers(2, size=(len(X), 2))]), None


def wild_row(X, rng):
    X = X.copy()
    X[0] = 2 ** (8 + rng.normal(size=X.shape[1]))
    return X, None


def scattered_gaps(X, rng):
    X = X.copy()
    for row in X[::2]:
        row[rng.permutation(len(row))[: 4 * len(row) // 5]] = np.nan
    return X, None


def absent_columns(X, rng):
    X = X.copy()
    X[::2, rng.permutation(X.shape[1])[: X.shape[1] // 3]] = np.nan
    return X, None


def sites(X, rng):
    site = rng.integers(3, size=len(X))
    shifts = 5 * rng.normal(size=(3, X.shape[1]))
    stretches = rng.uniform(0.7, 1.4, shifts.shape)
    return {"rna": X * stretches[site] + shifts[site], "site": site[:, None]}, "site"


ARTEFACTS = {
    "Two random columns of three categories": two_categories,
    "One of 20 categories": many_levels,
    "Two random columns of 0 and 1 in the view": codes,
    "One row without its logarithm": wild_row,
    "Half of the rows lack 80% of their values": scattered_gaps,
    "Half lack the same third of the columns": absent_columns,
    "Three sites, given as the reference": sites,
}
