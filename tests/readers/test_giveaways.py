"""A column that gives the labels away is named, and a good marker is not."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import kernelweave as kw
from kernelweave._data.giveaways import find_giveaways

RNG = np.random.default_rng(0)
Y = np.arange(200) % 2


def flipped(n_rows):
    return np.r_[1 - Y[:n_rows], Y[n_rows:]].astype(float)


@pytest.mark.parametrize("as_given", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_few_values_that_map_onto_the_classes(as_given):
    columns = {
        "recoded": 7.0 - Y,
        "finer": Y * 3 + np.arange(200) % 3,
        "with gaps": np.where(np.arange(200) % 5, Y, np.nan),
        "with codes for gaps": np.where(np.arange(200) % 5, Y, -9),
        "nearly": flipped(4),
        "a good flag": flipped(6),
        "a perfect marker": Y * 9 + RNG.normal(size=200),
        "constant": np.ones(200),
        "distinct": np.arange(200),
    }
    table = as_given(np.column_stack(list(columns.values())))
    assert find_giveaways(table, Y, regression=False) == [0, 1, 2, 3, 4]


def test_copies_of_a_target():
    y = RNG.lognormal(size=200)
    noisy = [np.log(y) + RNG.normal(0, scale, 200) for scale in (0.01, 0.1)]
    table = np.column_stack([y.round(2), -np.log(y), *noisy, RNG.normal(size=200)])
    assert find_giveaways(table, y, regression=True) == [0, 1, 2]


@pytest.mark.parametrize("n_rows", [6, 10, 16, 40])
def test_chance_gives_nothing_away(n_rows):
    table = np.random.default_rng(n_rows).integers(0, 3, (n_rows, 5000))
    assert find_giveaways(table, Y[:n_rows], regression=False) == []


@pytest.mark.parametrize("raw", [False, True])
def test_the_warning_names_the_files_column(tmp_path, raw):
    table = pd.DataFrame({"x": RNG.normal(size=200), "ward": np.where(Y, "a", "b"), "label": Y})
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(
        UserWarning, match="view 'data', column 'ward' gives the labels away.*--drop"
    ):
        kw.read_data(tmp_path / "t.csv", raw=raw)


def test_other_outcomes_beside_survival_are_named(tmp_path):
    time = RNG.exponential(30, 200).round(2)
    sheet = {"OS_MONTHS": time, "OS_STATUS": Y, "state": np.array(["Alive", "Dead"])[Y]}
    sheet |= {
        "DFS_MONTHS": time * RNG.random(200),
        "ER_STATUS": RNG.permutation(Y),
        "OS9": time[::-1],
    }
    pd.DataFrame(sheet).to_csv(path := tmp_path / "clinical.csv", index=False)
    with pytest.warns(UserWarning, match="--drop") as caught:
        kw.read_data(path, time="OS_MONTHS", event="OS_STATUS")
    copy, named = (str(warning.message) for warning in caught)
    assert "column 'state' gives the labels away" in copy
    assert "column 'DFS_MONTHS' is named like another outcome" in named
