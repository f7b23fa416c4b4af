"""Markers given a reference, their effects, and the panel that they make."""

import re

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, refusal, run, table_of
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import kernelweave as kw
from benchmarks.shared import designs
from kernelweave._outcomes.reporters.drawing import short_names
from kernelweave._report.features import _adjusted
from kernelweave._transforms.reference import Reference

VIEWS = {"genes": "g*", "country": ["country"]}


def quick(views=VIEWS, **settings):
    return kw.MKMEDClassifier(views, kernels="rbf", c=4, **settings)


def countries(gap):
    """Cases are commoner in some countries, which g0 to g4 follow. Only g5 follows the label."""
    rng = np.random.default_rng(0)
    codes = np.arange(90) % 3
    is_case = rng.random(90) < 0.15 + 0.35 * codes
    X = pd.DataFrame(rng.normal(size=(90, 8)), [f"s{k}" for k in range(90)]).add_prefix("g")
    X.iloc[:, :5] += 2 * codes[:, None]
    X["g5"] += gap * is_case
    X["country"] = np.array(["Chad", "Fiji", "Peru"])[codes]
    return X.rename_axis("sample"), np.where(is_case, "case", "control")


@pytest.mark.parametrize("design", designs.DESIGNS.values())
def test_each_design_gives_its_markers_and_no_others(design):
    rng = np.random.default_rng(0)
    found = []
    for gap in (designs.CLEAR_GAP, 0, 0):
        data = design(rng, gap)
        found.append(kw.Signature().fit(data.X, data.y, groups=data.groups).get_support(True))
    assert found[0][0] < designs.N_MARKERS
    assert len(found[1]) == len(found[2]) == 0


def test_among_many_sites_a_markers_direction_is_that_within_them():
    shares = np.linspace(0.2, 0.8, 12)
    data = designs.sites(np.random.default_rng(0), range(14, 26), shares, gap=1.5, width=4)
    X = data.X - 30 * shares[data.groups, None]
    table = kw.Signature().fit(X, data.y, groups=data.groups).table_
    assert table["direction"].tolist() == ["up in 1"] * 4


@pytest.mark.parametrize("coding", [str, ["Chad", "Fiji", "Peru"].index])
def test_given_the_reference_only_the_true_marker_is_left(coding):
    X, y = countries(gap=2)
    X["country"] = X["country"].map(coding)
    assert len(kw.Signature(VIEWS).fit(X, y).table_) > 3
    signature = kw.Signature(VIEWS, reference="country").fit(X, y)
    assert signature.views_ == {"genes": ["g5"]}
    assert signature.table_["lower"].item() < -2 < signature.table_["upper"].item()


def test_a_reference_that_settles_the_labels_leaves_no_marker():
    X, _ = countries(gap=0)
    with pytest.warns(UserWarning, match="settles the labels|gives the labels away"):
        assert kw.Signature(VIEWS, reference="country").fit(X, X["country"] == "Peru").table_.empty


def test_pairs_show_what_their_spread_hides():
    data = designs.pairs(np.random.default_rng(0), gap=1.5, width=4)
    X = np.column_stack([data.groups, data.X + 20 * np.sin(data.groups)[:, None]])
    views = {"subject": [0], "genes": slice(1, None)}
    assert kw.Signature(views).fit(X, data.y).table_.empty
    assert len(kw.Signature(views, reference="subject").fit(X, data.y).table_) == 4


def test_effects_are_those_of_the_textbook():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    target = x + rng.normal(size=200)
    is_high = target > 0

    def effect(y):
        return kw.Signature(size=1).fit(x[:, None], y).table_.iloc[0][["effect", "lower", "upper"]]

    cohens_d = stats.ttest_ind(x[is_high], x[~is_high]).statistic / (200 * is_high.var()) ** 0.5
    assert effect(is_high).iloc[0] == pytest.approx(cohens_d)
    pearson = stats.pearsonr(x, target)
    expected = [pearson.statistic, *pearson.confidence_interval()]
    assert_allclose(effect(target).astype(float), expected, atol=0.02)
    survival = pd.DataFrame({"time": np.ceil(5 * np.exp(-target)), "event": rng.random(200) < 0.7})
    best = optimize.minimize_scalar(lambda slope: efrons_loss(slope * stats.zscore(x), survival))
    assert effect(survival).iloc[0] == pytest.approx(np.exp(best.x), rel=1e-3)


def efrons_loss(risks, survival):
    times, events = survival.to_numpy(float).T
    loss = -risks @ events
    for time in np.unique(times[events > 0]):
        tied = np.exp(risks[(times == time) & (events > 0)])
        gone = tied.mean() * np.arange(len(tied))
        loss += np.log(np.exp(risks[times >= time]).sum() - gone).sum()
    return loss


def test_a_signature_sees_the_models_transforms():
    X, y = countries(gap=3)
    model = quick(transforms={"genes": FunctionTransformer(np.negative)})
    result = kw.evaluate(model, X, y, splits=[(range(60), range(60, 90))], signature=1)
    assert result.signature.loc[0, ["feature", "direction"]].tolist() == ["g5", "up in control"]


@pytest.mark.parametrize("as_flags", [False, True])
def test_markers_that_follow_a_category_are_said_to(as_flags):
    X, y = countries(gap=0)
    X = pd.get_dummies(X, dtype=float) if as_flags else X
    model = quick({"genes": "g*", "country": "country*"})
    splits = [(range(30), range(30, 90))]
    text = str(kw.evaluate(model, X, y, splits=splits, signature=6))
    assert re.search("[45] of these 6 features follow “country”", text)
    text = str(kw.evaluate(model, X, y, splits=splits, signature=1, reference="country"))
    assert "follow “country”" not in text
    assert "1 feature with a q-value above 0.05 may be in it by chance" in text


def test_a_heat_map_does_not_shift_a_site_for_its_share_of_cases():
    sites = np.repeat([0, 1], 4)
    labels = np.array([[0, 0, 0, 1, 0, 1, 1, 1.0]]).T
    given = Reference((sites,), np.zeros((8, 0)))
    assert_allclose(_adjusted(2 * labels + 7 * sites[:, None], labels, given), 2 * labels - 1)


def test_leading_features_are_not_decided_by_an_outlier_or_the_reference():
    X, y = countries(gap=1.5)
    X.loc["s0", "g7"] = 1e4
    model = kw.MKMEDClassifier(VIEWS, kernels="linear", c=4).fit(X, y)
    found = kw.inspection.feature_importance(model, X, "genes", reference="country")
    assert found.index[0] == "g5"
    assert found["g7"] < found["g5"] / 2
    assert (found[["g0", "g1"]] < kw.inspection.feature_importance(model, X, "genes").max()).all()


@pytest.mark.parametrize("transforms", [None, {"genes": StandardScaler()}], ids=["plain", "scaled"])
@pytest.mark.parametrize(("gap", "expected"), [(0, set()), (2, {"5"})])
def test_a_report_lists_no_feature_that_only_follows_the_reference(
    gap, expected, transforms, tmp_path
):
    X, y = countries(gap)
    path = tmp_path / "report.html"
    kw.evaluate(quick(transforms=transforms), X, y, folds=2, reference="country", report=path)
    section = path.read_text("utf-8").rpartition("Leading features")[2]
    assert set(re.findall(r">[gx](\d)<", section)) == expected
    assert ("In genes, none is left" in section) == (not expected)


def test_long_names_keep_their_end():
    (name,) = short_names(["k__Bacteria;p__Firmicutes;c__Clostridia;g__Blautia"])
    assert re.fullmatch("k__Bac….*g__Blautia", name)


def test_a_locked_panel_needs_only_its_own_columns(tmp_path):
    X, y = countries(gap=3)
    X.filter(like="g").to_csv(tmp_path / "genes.csv")
    X[["country"]].to_csv(tmp_path / "country.csv")
    X[["g5"]].to_csv(tmp_path / "panel.csv")
    pd.DataFrame({"label": y}, X.index).to_csv(tmp_path / "labels.csv")
    views = [f"--view={name}={tmp_path / name}.csv" for name in VIEWS]
    fit = ["fit", *views, "--labels", tmp_path / "labels.csv", *QUICK, "-o", tmp_path / "m.kw"]
    assert "needs --signature" in refusal(*fit, "--reference=country")
    run(*fit, "--reference=country", "--signature")
    narrow = table_of(run("predict", tmp_path / "m.kw", tmp_path / "panel.csv").stdout)
    assert np.mean(narrow["prediction"] == y) > 0.85
    whole = table_of(run("predict", tmp_path / "m.kw", *views).stdout)
    pd.testing.assert_frame_equal(whole, narrow)


def test_a_test_set_is_met_on_the_columns_that_both_have():
    X, y = countries(gap=3)
    shared = X.drop(columns="g5")
    with pytest.raises(ValueError, match="allow_absent_columns"):
        kw.evaluate(quick(), X[:60], y[:60], test=(shared[60:], y[60:]))
    model = quick(allow_absent_columns=True)
    with pytest.warns(UserWarning, match="trained and tested without them: 'g5'"):
        found = kw.evaluate(model, X[:60], y[:60], test=(shared[60:], y[60:]))
    expected = quick().fit(shared[:60], y[:60]).predict_proba(shared[60:])
    assert_allclose(found.predictions["p(case)"], expected[:, 0])


def test_directions_are_told_of_the_positive_class():
    X, y = countries(gap=3)
    settings = {"splits": [(range(60), range(60, 90))], "signature": 1, "reference": "country"}
    later = kw.evaluate(quick(), X, y, **settings).signature.iloc[0]
    named = kw.evaluate(quick(), X, y, positive="case", **settings).signature.iloc[0]
    assert (later["direction"], named["direction"]) == ("down in control", "up in case")
    assert (named["effect"], named["lower"]) == pytest.approx((-later["effect"], -later["upper"]))


def test_without_views_the_reference_may_name_a_column():
    X, y = countries(gap=2)
    assert kw.Signature(reference="country").fit(X, y).views_ == {"numbers": ["g5"]}
    splits = [(range(60), range(60, 90))]
    result = kw.evaluate(quick(None), X, y, splits=splits, signature=1, reference="country")
    assert result.signature["feature"].tolist() == ["g5"]
    assert "country" in result.view_weights
    assert not X.attrs


def test_subjects_numbers_beside_other_columns_are_no_quantity():
    data = designs.pairs(np.random.default_rng(0), gap=1.5, width=4)
    X = pd.DataFrame(data.X + 20 * np.sin(data.groups)[:, None]).add_prefix("g")
    X = X.assign(patient=data.groups, age=40 + data.groups % 7 / 2)
    views = {"sheet": ["patient", "age"], "genes": "g*"}
    assert len(kw.Signature(views, reference="sheet").fit(X, data.y).table_) == 4
