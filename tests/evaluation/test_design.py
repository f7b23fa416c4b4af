"""Evidence that holds for a study's design: sites, subjects, repeated rows and time."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, refusal, run
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import kernelweave as kw
from benchmarks.shared import designs
from kernelweave._data.repeats import find_repeats
from kernelweave._evaluation.grouping import found_grouping
from kernelweave._evaluation.order import permuted_in_stretches, stretches
from kernelweave._outcomes.kinds import outcome_for


def quick(views=None):
    return kw.MKMEDClassifier(views, kernels="rbf", c=4)


def is_kept_whole(groups, splits):
    groups = np.asarray(groups)
    return not any(np.isin(groups[test], groups[train]).any() for train, test in splits)


# Groups


@pytest.mark.parametrize("design", designs.DESIGNS.values())
def test_each_design_finds_a_clear_signal_and_no_other(design):
    rng = np.random.default_rng(0)
    verdicts = []
    for gap in (designs.CLEAR_GAP, 0, 0):
        data = design(rng, gap)
        verdicts.append(kw.evaluate(GaussianNB(), data.X, data.y, groups=data.groups).above_chance)
    assert verdicts == [True, False, False]


def test_two_sites_are_scored_one_by_one_and_said_to_be_few(tmp_path):
    data = designs.two_sites(np.random.default_rng(0), gap=3)
    sites = np.array(["Oslo", "<b>Lima"])[data.groups]
    result = kw.evaluate(GaussianNB(), data.X, data.y, groups=sites, report=tmp_path / "r.html")
    assert "is above chance within the groups" in str(result)
    assert "2 groups, and so few cannot show" in str(result)
    for site, rows in result.predictions.groupby(sites[result.predictions["sample"]]):
        expected = roc_auc_score(rows["label"], rows["p(1)"])
        assert result.by_group.loc[site, "auc"] == pytest.approx(expected)
        assert result.to_dict()["by_group"][site]["n_samples"] == 60
    assert "&lt;b&gt;Lima" in (tmp_path / "r.html").read_text()


def test_a_feature_that_only_follows_the_sites_share_of_cases_is_no_signal():
    data = designs.sites(np.random.default_rng(0), [40] * 4, [0.1, 0.1, 0.9, 0.9], 0, 3)
    X = data.X + 10 * (data.groups[:, None] > 1)
    result = kw.evaluate(GaussianNB(), X, data.y, groups=data.groups)
    assert result.summary["accuracy"].item() > 0.85
    assert not result.above_chance


# Repeated rows


def test_noise_with_each_row_twice_is_not_above_chance():
    rng = np.random.default_rng(0)
    rows = np.arange(120) % 60
    X = pd.DataFrame(rng.normal(size=(60, 20))[rows]).add_prefix("x")
    X["code"] = [f"S{k:03}" for k in range(120)]
    y = rng.integers(2, size=60)[rows]
    with pytest.warns(UserWarning, match="Equal rows|only identifies"):
        result = kw.evaluate(quick(), X, y, folds=3)
    assert is_kept_whole(rows, result.splits)
    assert not result.above_chance
    assert result.by_group is None
    numbers = X.drop(columns="code")
    assert kw.evaluate(DecisionTreeClassifier(), numbers, y, groups=np.arange(120)).above_chance


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_copies_are_told_from_rows_that_chance_makes_equal(form):
    rng = np.random.default_rng(0)
    levels = rng.integers(8, size=(400, 3))
    one_hot = np.eye(8)[levels].reshape(400, -1)
    for table in (levels, one_hot, levels[:, [0, 0, 1, 1]], rng.integers(2, size=(400, 12))):
        assert find_repeats(form(table)) is None
    rows = np.r_[:200, :3]
    found = find_repeats(form(rng.integers(2, size=(200, 40))[rows]))
    np.testing.assert_array_equal(found, rows)


def test_thousands_of_small_groups_make_even_folds():
    rng = np.random.default_rng(0)
    groups = np.arange(2400) // 2
    y = groups % 10 == 0
    result = kw.evaluate(GaussianNB(), rng.normal(size=(2400, 1)), y, groups=groups)
    assert is_kept_whole(groups, result.splits)
    assert {(len(test), y[test].sum()) for _, test in result.splits} == {(480, 48)}


# Subjects


def grouping_by(name, cells, y, estimator=None):
    X = pd.DataFrame({name: cells, "noise": np.random.default_rng(0).random(len(y))})
    targets = outcome_for(estimator or quick()).encoded(y, len(y))
    with warnings.catch_warnings(action="ignore"):
        return found_grouping(X, X, targets, pairwise=False)


def test_a_column_groups_the_rows_only_if_many_small_groups_each_hold_one_outcome():
    rng = np.random.default_rng(0)
    subjects = np.arange(240) // 4
    y = rng.integers(2, size=60)[subjects]
    words = np.char.add("w", subjects.astype(str))
    assert grouping_by("who", words, y).left_out == "who"
    assert grouping_by("who", words, np.r_[1 - y[0], y[1:]])  # one wrong label
    assert grouping_by("who", words, rng.random(60)[subjects], kw.MKLRegressor())
    assert grouping_by("height", rng.random(60)[subjects], y).left_out is None
    assert grouping_by("note", np.char.add("a long text on ", words), y).left_out is None
    assert grouping_by("patient", subjects, subjects < 30)
    assert grouping_by("path", np.r_[words[::4], words[:48:4]], np.r_[y[::4], y[:48:4]])

    assert grouping_by("customer_id", words, y ^ (rng.random(240) < 0.15)) is None
    assert grouping_by("age", subjects, subjects < 30) is None
    assert grouping_by("genotype", words[subjects // 5 * 4], y[subjects // 5 * 4]) is None
    assert grouping_by("patient", words, np.arange(240) % 2) is None


def write_subjects(folder):
    data = designs.repeated_subjects(np.random.default_rng(0), gap=0)
    ids = pd.Index([f"s{k}" for k in range(len(data.y))], name="sample")
    X = pd.DataFrame(data.X, ids).add_prefix("x")
    labels = pd.DataFrame({"who": data.groups * 7 % 41, "label": data.groups < 20}, ids)
    labels["who"] = "w" + labels["who"].astype(str)
    X.to_csv(folder / "x.csv")
    labels[::-1].to_csv(folder / "labels.csv")
    return X.assign(patient=data.groups), labels


def test_a_subjects_number_is_no_feature_once_it_groups_the_rows(tmp_path):
    X, labels = write_subjects(tmp_path)
    for estimator in (quick(), DecisionTreeClassifier(random_state=0)):
        with pytest.warns(UserWarning, match="grouped by column 'patient'"):
            result = kw.evaluate(estimator, X, labels["label"], folds=3)
        assert is_kept_whole(X["patient"], result.splits)
        assert not result.above_chance


def test_subjects_are_seen_in_the_file_of_labels(tmp_path):
    X, labels = write_subjects(tmp_path)
    files = [tmp_path / "x.csv", "--labels", tmp_path / "labels.csv", *QUICK, "--json"]
    found = json.loads(run("evaluate", *files).stdout)
    assert found["protocol"].endswith("grouped by column 'who'")
    assert not found["above_chance"]
    assert json.loads(run("evaluate", *files, "--groups", "none").stdout)["above_chance"]

    np.save(tmp_path / "x.npy", X.to_numpy()[::-1, :-1])
    for file, by_position in (("x.csv", False), ("x.npy", True)):
        data = kw.read_data(tmp_path / file, labels=files[2], by_position=by_position)
        with pytest.warns(UserWarning, match="grouped by column 'who'"):
            result = kw.evaluate(GaussianNB(), data.X, data.y)
        assert is_kept_whole(labels["who"][data.ids], result.splits)


@pytest.mark.parametrize("form", ["P{}_v{}", "TCGA-{}-0{}-A"])
def test_subjects_are_seen_in_the_sample_ids(form, tmp_path):
    X, labels = write_subjects(tmp_path)
    ids = pd.Index([form.format(who, k) for k, who in enumerate(X.pop("patient"))], name="sample")
    table = X.assign(label=labels["label"]).set_axis(ids)
    table.to_csv(tmp_path / "all.csv")
    data = kw.read_data(tmp_path / "all.csv")
    for X, y in ((table.drop(columns="label"), table["label"]), (data.X, data.y)):
        with pytest.warns(UserWarning, match="grouped by column 'ID without its last"):
            assert not kw.evaluate(quick(), X, y, folds=3).above_chance


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("form", ["{label}_{row}", "plate{plate}_{row}"])
def test_ids_that_name_a_class_or_a_mixed_plate_make_no_groups(form):
    y = np.arange(120) % 2
    ids = [form.format(label=label, plate=row // 6, row=row) for row, label in enumerate(y)]
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), ids)
    assert "grouped" not in kw.evaluate(GaussianNB(), X, y).to_dict()["protocol"]


@pytest.mark.parametrize("gap", [0, 2])
def test_a_model_that_only_tells_sites_apart_is_said_to(gap):
    rng = np.random.default_rng(0)
    site = np.arange(480) % 12
    level = np.linspace(-1, 1, 12)[site]
    y = rng.random(480) < 0.5 + 0.45 * level
    X = np.column_stack([2 * level, gap * y]) + rng.normal(size=(480, 2)) * [0.2, 1]
    result = kw.evaluate(GaussianNB(), X, y, groups=site)
    assert result.above_chance
    assert ("only tell one group from another" in " ".join(str(result).split())) == (gap == 0)


# Time


@pytest.mark.parametrize("way", [{}, {"folds": 2}, {"train_size": 0.7}])
def test_every_split_trains_on_earlier_rows_than_it_tests(way):
    rng = np.random.default_rng(0)
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.geometric(0.2, 90), "D"))
    X = rng.normal(size=(90, 2))
    result = kw.evaluate(Ridge(), X, X[:, 0], order=days.dt.strftime("%d %b %Y"), **way)
    assert len(result.splits) == (1 if "train_size" in way else way.get("folds", 5))
    for train, test in result.splits:
        np.testing.assert_array_equal(train, np.flatnonzero(days < days[test].min()))
    assert result.above_chance


def test_stretches_are_even_and_keep_ties_together():
    assert np.bincount(stretches(np.arange(100), 4)).tolist() == [25] * 4
    assert np.bincount(stretches(np.r_[[0] * 70, 1:31], 4)).tolist() == [70, 10, 10, 10]
    assert np.bincount(stretches(np.r_[:3, [3] * 70], 4)).tolist() == [1, 1, 1, 70]
    rows = permuted_in_stretches(np.arange(400), np.random.default_rng(0))
    assert sorted(rows) == list(range(400))
    assert 15 <= np.count_nonzero(np.diff(rows) != 1) <= 20


def test_an_order_that_cannot_be_followed_is_refused():
    X = np.random.default_rng(0).normal(size=(12, 2))
    times = np.arange(12.0)
    faults = {
        "missing in row 3": {"order": np.where(times == 3, np.nan, times)},
        "dates or numbers": {"order": list("abcdefghijkl")},
        "the same time": {"order": np.ones(12)},
        "needs 4 different times": {"order": times // 4, "folds": 3},
        "no earlier": {"order": times // 2, "splits": [(range(5), range(5, 12))]},
        "comes back": {"order": times, "groups": times % 2},
        "test or repeats": {"order": times, "repeats": 2},
    }
    for words, arguments in faults.items():
        with pytest.raises(ValueError, match=words):
            kw.evaluate(Ridge(), X, X[:, 0], **arguments)


def test_an_order_by_command(tmp_path):
    rng = np.random.default_rng(0)
    days = pd.Series(rng.permutation(pd.date_range("2020-01-01", periods=60)))
    table = pd.DataFrame({"day": days.dt.strftime("%d/%m/%Y"), "x": rng.normal(size=60)})
    table["label"] = np.where(table["x"] > 0, "up", "down")
    table.to_csv(tmp_path / "days.csv", index=False)
    arguments = ["evaluate", tmp_path / "days.csv", *QUICK]
    run(*arguments, "--order", "day", "--save-splits", tmp_path / "splits.csv")
    roles = pd.read_csv(tmp_path / "splits.csv")["split1"]
    assert days[roles == "train"].max() < days[roles == "test"].min()
    assert "--order needs dates or numbers" in refusal(*arguments, "--order", "label")
