"""The door for leaks leaves out identifiers and copies of the outcome, and nothing honest."""

import hashlib
import uuid

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import kernelweave as kw
from kernelweave._data.layout import Layout
from kernelweave._data.leaks.copies import find_recodings, find_rescalings
from kernelweave._fit.reading import training_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
N = 120
ROWS = np.arange(N)
RNG = np.random.default_rng(0)
Y = np.repeat(["ill", "well"], N // 2)
CODES = (Y == "ill").astype(float)
NOISE = pd.DataFrame(RNG.normal(size=(N, 3)), columns=["a", "b", "c"])
TARGET = RNG.lognormal(size=N)
SURVIVAL = pd.DataFrame({"time": (30 * TARGET).round(1), "event": RNG.random(N) < 0.6})
WORDS = ["dark", "river", "night", "return", "garden", "last", "house", "king", "blue", "winter"]
GROUPS = ["C", "CC", "N", "O", "c1ccccc1", "C(=O)O", "Cl", "C1CC1", "/C=C/", "[N+]"]


def some_of(parts, count, glue):
    return [glue.join(RNG.choice(parts, count + k % 3)) for k in ROWS]


def flipped(n_rows):
    return np.where(n_rows > ROWS, 1 - CODES, CODES)


def used(X, y, views=None, transforms=None):
    layout, _ = Layout.learn(X, views, training_of(X, y, transforms))
    return [layout.column_names[position] for position in layout.used]


LEAKS = {
    "specimen": ([f"S{k}" for k in ROWS], Y),
    "who": ([f"Patient {k}" for k in ROWS], Y),
    "barcode15": ([f"TCGA-{k % 7}{'AB'[k % 2]}-{k:03X}Z" for k in ROWS], Y),
    "scan": ([f"my scans/{label}/{k}.nii.gz" for k, label in enumerate(Y)], Y),
    "digest": ([hashlib.md5(bytes([k])).hexdigest() for k in ROWS], Y),
    "key": ([uuid.UUID(int=int(k) * 10**35) for k in ROWS], Y),
    "n": (ROWS + 1, Y),
    "thinned": (np.sort(RNG.choice(150, N, replace=False)) + 1000, Y),
    "shuffled": (RNG.permutation(N), Y),
    "customer_id": (RNG.choice(10**8, N, replace=False), Y),
    "recoded": (7 - CODES, Y),
    "ward": (np.where(CODES, "east", "west"), Y),
    "with_gaps": (np.where(ROWS % 5, CODES, np.nan), Y),
    "with_nines": (np.where(ROWS % 5, CODES, -9), Y),
    "only_if_ill": (np.where(CODES, "yes", None), Y),
    "logarithm": (-np.log(TARGET), TARGET),
    "price": ([f"${1000 * value:,.2f}" for value in TARGET], TARGET),
    "days": ((SURVIVAL["time"] * 30.44).round(), SURVIVAL),
    "years": ((SURVIVAL["time"] / 12).round(), SURVIVAL),
    "Relapse Free Status Months": (SURVIVAL["time"] * np.linspace(0.1, 1, N), SURVIVAL),
    "well": ([f"{label}+drug ({k})" for k, label in enumerate(Y)], Y),
    "candidate": (ROWS, Y),
    "patient_no": (ROWS**2 + 1000, Y),
    "state": (np.where(SURVIVAL["event"], "Dead", "Alive"), SURVIVAL),
    "DFS_MONTHS": (SURVIVAL["time"] * RNG.random(N), SURVIVAL),
    "PFI": (RNG.integers(2, size=N), SURVIVAL),
}
HONEST = {
    "marker": (9 * CODES + RNG.normal(size=N), Y),
    "good_flag": (flipped(5), Y),
    "title": (some_of(WORDS, 2, " "), Y),
    "molecule": (some_of(GROUPS, 3, ""), Y),
    "peptide": (["".join(RNG.choice(list("ACDEFGHIK"), 9)) for _ in ROWS], Y),
    "review": (some_of(list("质量很好物流太慢"), 9, ""), Y),
    "year": (1900 + ROWS, Y),
    "day": (ROWS, Y),
    "platelets": (RNG.choice(np.arange(150, 450), N, replace=False), Y),
    "sorted_reads": (np.sort(RNG.choice(10**6, N, replace=False)), Y),
    "rank": (RNG.permutation(N) + 1, Y),
    "seen": (pd.date_range("2020", periods=N).strftime("%Y-%m-%d"), Y),
    "customer": ([f"C{k % 50}" for k in ROWS], Y),
    "close": (np.log(TARGET) + RNG.normal(0, 0.1, N), TARGET),
    "dose": (np.log(TARGET).round(), TARGET),
    "stage": (np.log(TARGET * (1 + ROWS % 2)).round(), SURVIVAL),
    "area": ([f"{500 + 7 * k} sq ft" for k in ROWS], Y),
    "place": ([f"POINT ({k}.5 {k % 7}.25)" for k in ROWS], Y),
    "fee": ([f"SEK {k}.50" for k in ROWS], Y),
    "ER_STATUS": (RNG.permutation(CODES), SURVIVAL),
    "os": (RNG.choice(["Linux", "Windows", "macOS"], N), SURVIVAL),
}


def read_with(tmp_path, X, y, **options):
    if isinstance(y, pd.DataFrame):
        table = X.join(y)
        options |= {"time": "time", "event": "event"}
    else:
        table = X.assign(label=y)
    table.insert(0, "sample", [f"R{k:03}" for k in ROWS])
    table.to_csv(tmp_path / "t.csv", index=False)
    data = kw.read_data(tmp_path / "t.csv", raw=True, **options)
    return [name.removeprefix("data:") for name in used(data.X, data.y, data.views)]


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_left_out_of_a_frame_and_of_a_file(name, tmp_path):
    cells, y = LEAKS[name]
    X = NOISE.assign(**{name: cells})
    with pytest.warns(UserWarning, match=f"'{name}'.*is left out"):
        assert used(X, y) == list(NOISE)
    with pytest.warns(UserWarning, match=f"'{name}'.*is left out.*--keep"):
        assert read_with(tmp_path, X, y) == list(NOISE)


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_column_stays_in_silence(name, tmp_path):
    cells, y = HONEST[name]
    X = NOISE.assign(**{name: cells})
    assert used(X, y) == list(X)
    assert read_with(tmp_path, X, y) == list(X)
    assert used(X.iloc[:, ::-1], y) == list(X)[::-1]


@pytest.mark.parametrize("cells", [flipped(2), CODES * 3 + ROWS % 3])
def test_a_near_copy_stays_with_a_warning(cells, tmp_path):
    X = NOISE.assign(near=cells)
    with pytest.warns(UserWarning, match="'near' gives the labels away. Unless"):
        assert used(X, Y) == list(X)
    with pytest.warns(UserWarning, match="'near' gives the labels away.*--drop") as caught:
        assert read_with(tmp_path, X, Y) == list(X)
    assert len(caught) == 1


def test_what_the_user_names_stays(tmp_path):
    X = NOISE.assign(specimen=LEAKS["specimen"][0])
    assert used(X, Y, {"all": list(X)}) == list(X)
    assert used(X, Y, transforms={"specimen": kw.transforms.Text()}) == list(X)
    assert read_with(tmp_path, X, Y, keep="specimen") == list(X)
    assert read_with(tmp_path, X, Y, columns={"data": "a,b,c,specimen"}) == list(X)
    with pytest.warns(UserWarning, match="'copy' gives the labels away. Unless"):
        assert "copy" in used(NOISE.assign(copy=CODES), Y, {"all": ["a", "copy"]})


@pytest.mark.parametrize("views", [{"all": slice(None)}, {"all": "*"}])
def test_a_slice_or_a_pattern_names_nothing(views):
    with pytest.warns(UserWarning, match="'n'.*is left out"):
        assert used(NOISE.assign(n=ROWS), Y, views) == list(NOISE)


def test_a_dict_of_tables_passes_the_door_and_predicts_without_the_leak():
    with pytest.warns(UserWarning, match="'copy'.*is left out"):
        model = kw.MKMEDClassifier(kernels="rbf", c=4).fit({"lab": NOISE.assign(copy=CODES)}, Y)
    with_copy = model.decision_function({"lab": NOISE.assign(copy=CODES)})
    np.testing.assert_array_equal(model.decision_function({"lab": NOISE}), with_copy)


@pytest.mark.parametrize("as_given", [np.asarray, lambda X: pd.DataFrame(X.to_numpy())])
def test_every_column_of_an_unnamed_array_stays(as_given):
    X = as_given(NOISE.assign(n=ROWS, copy=CODES))
    assert len(Layout.learn(X, None, training_of(X, Y, None))[0].used) == 5


@pytest.mark.parametrize("n_rows", [6, 10, 16, 40])
def test_chance_gives_nothing_away(n_rows):
    rng = np.random.default_rng(n_rows)
    table = rng.integers(0, 2 + n_rows % 4, (n_rows, 5000))
    for found in (
        find_recodings(table, ROWS[:n_rows] % 2),
        find_rescalings(table, TARGET[:n_rows]),
        find_rescalings(table * (rng.random(table.shape) < 0.2), TARGET[:n_rows], rounded=True),
    ):
        assert found.exact | found.curved | found.near == set()


@pytest.mark.parametrize(
    ("estimator", "leaks", "y"),
    [
        (kw.MKMEDClassifier(c=4), {"sample_id": [f"S{k:03}" for k in ROWS]}, Y),
        (kw.MKLSurvival(kernels="linear"), SURVIVAL, SURVIVAL),
        (RandomForestClassifier(20, random_state=0), {"n": ROWS}, Y),
    ],
)
def test_noise_beside_a_leak_is_not_above_chance_and_is_warned_of_once(estimator, leaks, y):
    with pytest.warns(UserWarning, match="is left out") as caught:
        result = kw.evaluate(estimator, NOISE.assign(**leaks), y, folds=3)
    assert not result.above_chance
    assert len(caught) == 1


def test_a_signature_holds_no_leak():
    with pytest.warns(UserWarning, match="'copy'.*is left out"):
        signature = kw.Signature(size=2).fit(NOISE.assign(copy=CODES), Y)
    assert "copy" not in signature.get_feature_names_out()


@pytest.mark.parametrize("estimator", [kw.MKMEDClassifier, kw.MKLRegressor])
def test_a_code_of_nines_among_the_labels_stops_the_fit(estimator):
    model = estimator(kernels="rbf", weights="uniform")
    with pytest.raises(ValueError, match="label -999 in 3 rows"):
        model.fit(NOISE, np.where(ROWS < 3, -999, CODES))
    model.fit(NOISE, 2 * CODES - 1)
    model.fit(NOISE, np.where(ROWS < 9, -9, 2 * CODES - 1))


def test_an_entry_time_is_refused():
    with pytest.raises(ValueError, match="'entry', but delayed entry"):
        kw.MKLSurvival().fit(NOISE, SURVIVAL.assign(entry=1.0))


@pytest.mark.parametrize(("lacks", "stops"), [(~SURVIVAL["event"], True), (ROWS % 4 == 0, False)])
def test_times_that_one_status_lacks_stop_the_read(lacks, stops, tmp_path):
    y = SURVIVAL.assign(time=SURVIVAL["time"].mask(lacks))
    stopped = pytest.raises(ValueError, match=r"no time for .* censored")
    with stopped if stops else pytest.warns(UserWarning, match="no label are left out: 30"):
        read_with(tmp_path, NOISE, y)


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (RNG.integers(20, 70, N), "regression"),
        (RNG.normal(50, 8, N).round(), "regression"),
        (ROWS % 30, "classification"),
        (ROWS % 5 * 10, "classification"),
    ],
)
def test_python_and_files_agree_on_classes_or_numbers(labels, task, tmp_path):
    X = NOISE.assign(a=labels + NOISE["a"] * 9)
    X.assign(label=labels).to_csv(tmp_path / "t.csv", index=False)
    assert kw.read_data(tmp_path / "t.csv").task == task
    direction = kw.Signature(size=1).fit(X, labels).table_["direction"].item()
    assert (" in " in direction) == (task == "classification")


@pytest.mark.parametrize("outcome", [pd.Series(TARGET), SURVIVAL], ids=["numbers", "survival"])
def test_measurements_of_subjects_that_repeat_are_no_copies_of_their_outcome(outcome):
    visits = ROWS // 3
    X = NOISE.assign(double=2 * np.asarray(outcome, float).reshape(N, -1)[:, 0]).iloc[visits]
    with pytest.warns(UserWarning, match="column 'double' gives the labels away"):
        layout, _ = Layout.learn(X, None, training_of(X, outcome.iloc[visits], None))
    assert layout.used.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("event", "time"),
    [("DEATH_EVENT", "time"), ("status", "futime"), ("died", "Survival (days)"), ("OS", "OS.time")],
)
def test_the_time_to_an_event_is_no_feature_for_it(event, time, tmp_path):
    X = NOISE.assign(**{time: TARGET})
    y = pd.Series(CODES, name=event)
    with pytest.warns(UserWarning, match="another outcome, and is left out"):
        assert used(X, y) == list(NOISE)
    X.assign(**{event: y}).to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(UserWarning, match="another outcome, and is left out"):
        assert kw.read_data(tmp_path / "t.csv", label_column=event).X.shape[1] == 3


@pytest.mark.parametrize(
    ("label", "column"),
    [("spam", "time"), ("status", "followers"), ("event", "survey_score"), ("died", "age_years")],
)
def test_other_times_and_other_labels_stay(label, column):
    assert column in used(NOISE.assign(**{column: TARGET}), pd.Series(CODES, name=label))


def test_censored_times_are_no_target_of_a_regression(tmp_path):
    with pytest.raises(ValueError, match="Use MKLSurvival"):
        kw.MKLRegressor().fit(NOISE, SURVIVAL)
    path = tmp_path / "t.csv"
    NOISE.assign(**SURVIVAL).to_csv(path, index=False)
    with pytest.raises(kw.InputError, match="--time 'time' --event 'event'"):
        kw.read_data(path, label_column="time")
    assert kw.read_data(path, label_column="time", task="regression").task == "regression"
    assert kw.read_data(path, label_column="time", drop="event").task == "regression"


@pytest.mark.parametrize(
    ("time", "event", "label", "words"),
    [
        ("duration", "event", "duration", "with no censoring"),
        ("time", "event_observed", "time", "with no censoring"),
        ("time", "cancer_death", "cancer_death", "known only afterwards"),
    ],
)
def test_names_that_only_hint_at_a_follow_up_are_warned_of(time, event, label, words, tmp_path):
    NOISE.assign(**{time: TARGET, event: CODES}).to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(UserWarning, match=words):
        kw.read_data(tmp_path / "t.csv", label_column=label)
