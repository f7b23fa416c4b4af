"""A record means the same alone, in any batch, and from whichever format or library it comes."""

import datetime
import shlex
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import QUICK, refusal, run, table_of
from numpy.testing import assert_allclose

import kernelweave as kw

N_TRAINING = 40
N_ROWS = 46
WORDS = ["soft", "warm", "torn, sadly", 'a "fine" fit', "#1", "faded;", "itchy", "lovely", "很好"]
FILES = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "t.parquet": lambda frame, path: frame.to_parquet(path, index=False),
}
FRAMES = {"pandas": lambda frame: frame, "polars": pl.from_pandas}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def random_table(seed):
    """Some columns of many types, with gaps, and labels."""
    rng = np.random.default_rng(seed)

    def levels(*names):
        return pd.Series(rng.choice(names, N_ROWS))

    def days():
        return pd.Series(
            pd.Timestamp("1990") + pd.to_timedelta(rng.integers(9000, size=N_ROWS), "D")
        )

    amounts = pd.Series(rng.lognormal(6, 1, N_ROWS).round(2))
    columns = {
        "count": pd.Series(rng.integers(20, size=N_ROWS)),
        "price": amounts.map("${:,.2f}".format),
        "share": (amounts / 100).map("{:.1f}%".format),
        "member": pd.Series(rng.random(N_ROWS) < 0.5, dtype="boolean"),
        "ER": levels("+", "-"),
        "rating": levels("Good", "Average", "Total", "None"),
        "grade": levels("1", "2", "3+"),
        "code": levels("007", "010", "123"),
        "colour": levels("#ff0000", "#00ff00", "!"),
        "seen": days(),
        "born": days().dt.strftime("%d/%m/%y"),
        "stay": pd.Series(pd.to_timedelta(rng.integers(9, size=N_ROWS), "D")),
        "note": pd.Series([" ".join(rng.choice(WORDS, 5)) for _ in range(N_ROWS)]),
        "embedding": pd.Series(rng.normal(size=(N_ROWS, 2)).round(3).tolist()),
    }
    chosen = rng.choice(list(columns), rng.integers(2, 7), replace=False)
    table = pd.DataFrame({name: columns[name].mask(rng.random(N_ROWS) < 0.1) for name in chosen})
    table["level"] = rng.normal(size=N_ROWS).round(3)
    return table, np.where(table["level"] + rng.normal(size=N_ROWS) > 0, "ill", "well")


def fitted_from(source, table, y):
    if source in FILES:
        FILES[source](table.assign(label=y), source)
        run("fit", source, *QUICK, "-o", "model.kw")
    else:
        kw.save(kw.MKMEDClassifier(kernels="rbf", c=4).fit(FRAMES[source](table), y), "model.kw")
    return kw.load("model.kw")


def predicted_from(source, model, table):
    if source == "dicts":
        records = table.to_dict("records")
        return model.predict_proba(records if len(records) > 1 else records[0])
    if source in FRAMES:
        return model.predict_proba(FRAMES[source](table))
    FILES[source](table, source)
    return model.predict_proba(kw.read_data(source, like=model).X)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(10))
def test_a_record_gets_one_prediction(seed):
    table, y = random_table(seed)
    training = table[:N_TRAINING]
    new = table[N_TRAINING:].reset_index(drop=True)
    expected = fitted_from("pandas", training, y[:N_TRAINING]).predict_proba(new)
    sources = [*FILES, *FRAMES]
    model = fitted_from(sources[seed % 5], training, y[:N_TRAINING])
    rng = np.random.default_rng(seed)
    for source in [*sources, "dicts"]:
        for size in (1, 2, len(new)):
            rows = rng.permutation(len(new))[:size]
            batch = new.iloc[rows, rng.permutation(new.shape[1])]
            assert_allclose(predicted_from(source, model, batch), expected[rows], atol=1e-5)


ODD_CELLS = [
    *(None, np.nan, pd.NA, pd.NaT, True, 0, 7, 2**63, -2.5, np.inf, np.float32(1.5), np.int8(3)),
    *("", "NA", "None", " good ", "7", "1,5", "$3.50", "12%", "true", "2021-03-04", "01/02/03"),
    *(Decimal("1.5"), datetime.date(2001, 2, 3), datetime.timedelta(2), np.datetime64("2001")),
    *(pd.Timestamp("2001-02-03 04:05"), pd.Timestamp("2001", tz="Asia/Tokyo"), [1, 2], [1], {1}),
]


def outcome(model, X):
    """The last row's score, or the error; and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = model.decision_function(X)[-1]
        except ValueError as error:
            result = str(error)
    return result, [str(warning.message) for warning in caught]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(6))
def test_any_cell_means_in_a_dict_what_it_means_in_a_frame(seed):
    table, y = random_table(seed)
    model = kw.MKMEDClassifier(kernels="rbf", c=4, weights="uniform").fit(table, y)
    records = table.to_dict("records")
    rng = np.random.default_rng(seed)
    for cell in ODD_CELLS:
        record = records[rng.integers(N_ROWS)] | {str(rng.choice(table.columns)): cell}
        alone, told = outcome(model, record)
        in_frame, told_of_frame = outcome(model, pd.DataFrame([record]))
        assert alone == pytest.approx(in_frame)
        assert told == told_of_frame
        in_batch, _ = outcome(model, [*records, record])
        if isinstance(in_batch, str):  # as true is beside numbers other than 0 and 1
            assert isinstance(outcome(model, pd.DataFrame([*records, record]))[0], str)
        else:
            assert alone == pytest.approx(in_batch)


@pytest.mark.filterwarnings("ignore:Views that every")
def test_a_key_is_lacking_whichever_records_are_beside_it():
    table, y = random_table(0)
    model = kw.MKMEDClassifier({"all": "*"}, kernels="rbf", c=4).fit(table, y)
    whole, other = table[:2].to_dict("records")
    short = {name: cell for name, cell in other.items() if name != "level"}
    forms = short, [short, whole], [whole, short], pd.DataFrame([short])
    (refusal,) = {outcome(model, X)[0] for X in forms}
    assert "needs the columns 'level'" in refusal
    model.set_params(allow_absent_columns=True)
    expected = model.decision_function([whole | {"spare": 1}, short | {"level": None}])
    with pytest.warns(UserWarning, match="lacks 1 of its"):
        assert_allclose(model.decision_function([whole, short]), expected)
    with pytest.warns(UserWarning, match="lacks 1 of its"):
        assert_allclose(model.decision_function(short), expected[1:])


def write(name, *lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def fit(header, row, *flags):
    """On 30 rows, each made from its number and a value that follows its label."""
    values = np.arange(30) % 2 * 40 + np.arange(30) % 7
    mark = ";" if ";" in row(0, 0) else ","
    rows = [f"{row(k, value)}{mark}{'ab'[k % 2]}" for k, value in enumerate(values)]
    first = [] if header is None else [f"{header}{mark}label"]
    run("fit", write("t.csv", *first, *rows), *QUICK, *flags, "-o", "model.kw")


def predict(*lines, flags=()):
    return table_of(run("predict", "model.kw", write("new.csv", *lines), *flags).stdout)


def test_a_code_for_missing_is_remembered_in_the_shell_and_in_python():
    fit("x,z", lambda k, value: f"{value if k % 9 else -999},{k % 4}.5", "--missing=-999")
    found = predict("x,z", "-999,1.5", ",1.5", "-999.0,1.5")["p(a)"]
    assert found.nunique() == 1
    model = kw.load("model.kw")
    for X in (pd.DataFrame({"x": [-999], "z": 1.5}), np.array([[-999, 1.5]])):
        assert_allclose(model.predict_proba(X)[0, 0], found[0], atol=1e-6)


def test_the_decimal_mark_is_remembered_and_a_flag_overrules_it():
    fit("id;x", lambda k, value: f"S{k};{value + 1}.200", "--decimal=comma")
    assert list(predict("id;x", "N1;45.200")["prediction"]) == ["b"]
    assert list(predict("id;x", "N1;45.200", flags=["--decimal=point"])["prediction"]) == ["a"]
    for lines in (["id;x", "N1;45.2"], ["id,x", "N1,45.200"]):
        assert "--decimal point" in refusal("predict", "model.kw", write("new.csv", *lines))
    pd.DataFrame({"id": ["N1", "N2"], "x": [45200.5, 45.125]}).to_excel("new.xlsx", index=False)
    assert list(table_of(run("predict", "model.kw", "new.xlsx").stdout)["prediction"]) == ["b", "a"]


def test_the_column_of_ids_and_those_dropped_are_remembered():
    fit(
        "batch,mouse,x",
        lambda k, v: f"B{k},{500 - 3 * k},{v}.5",
        "--id-column=mouse",
        "--drop=batch",
    )
    found = predict("batch,mouse,x", "B1,7,1.5", "B2,7,44.5", "B3,,2.5")
    assert found[["sample", "prediction"]].to_numpy().tolist() == [
        ["7", "a"],
        ["7", "b"],
        ["3", "a"],
    ]


def test_a_table_without_a_header_is_read_as_before_with_or_without_its_labels():
    flags = "--header=no", "--id-column=1", "--drop=2", "--label-column=last"
    fit(
        None,
        lambda k, value: f"{900 - k},{k % 3},{value}.5,{'u;v' if k % 3 else 'w'}".replace(";", "|"),
        *flags,
    )
    for line in ("77,2,44.5,u|v", "77,,44.5,u|v,a"):
        assert predict(line).iloc[0, :2].tolist() == ["77", "b"]


def test_every_record_gets_its_row():
    fit("rating,x", lambda k, value: f"{['Good', 'Average', '#1'][k % 3]},{value}")
    lines = "rating,x", "#1,2", ",", "Good,42", "", "NA,NA", "Average,22", ",", "Average,22"
    result = run("predict", "model.kw", write("new.csv", *lines), "-q")
    found = table_of(result.stdout)
    assert list(found["sample"]) == list("1234567")
    assert list(found["prediction"] == "") == [False, True, False, True, False, True, False]
    assert "no value in any view are left out: 3 ('2', '4', '6')" in result.stderr
    assert len(predict("rating,x", "Good,2", "Good,42", "Average,22")) == 3
    assert len(predict("rating,x", "Good,2", "Good,42", "Total,44")) == 2
    assert predict("rating,x", ",").to_numpy().tolist() == [["1", ""]]


def test_one_column_of_text_is_not_split():
    texts = ["warm and soft", "torn and thin"]
    fit("note", lambda k, _: f"{texts[k % 2]} {'very ' * (k % 5)}{'so ' * (k % 7)}much")
    found = predict("note", "torn and thin", "warm and soft", "", "torn, thin; poor")
    assert list(found["prediction"]) == ["b", "a", "", "b"]
    write("notes.csv", "note", "torn and thin", "warm and soft", "very much so")
    assert kw.read_table("notes.csv", raw=True).shape == (3, 1)


def test_samples_left_out_of_training_are_warned_of_even_when_quiet():
    write("t.csv", "x,label", *(f"{k % 7}.5,{['EU', 'NA', 'APAC'][k % 3]}" for k in range(30)))
    told = run("fit", "t.csv", *QUICK, "-q", "-o", "model.kw").stderr
    assert "no label are left out: 10" in told
    advice = shlex.split(told.rpartition(" use ")[2].strip().removesuffix("."))
    run("fit", "t.csv", *QUICK, *advice, "-o", "model.kw")
    assert list(kw.load("model.kw").classes_) == ["APAC", "EU", "NA"]


@pytest.mark.parametrize("cell", ["it's lost", "$HOME `x`", "--x", "a=b", "'"])
def test_advice_works_when_it_is_pasted_into_a_shell(cell):
    write(
        "t.csv", "x,z,label", *(f"{k % 7}.5,{k / 8 if k != 9 else cell},{k % 2}" for k in range(30))
    )
    advice = (
        refusal("fit", "t.csv", "-o", "model.kw").partition(" or use ")[2].partition(" if it")[0]
    )
    assert (
        "missing values: 1"
        in run("fit", "t.csv", *QUICK, *shlex.split(advice), "-o", "m.kw").stderr
    )


@pytest.mark.parametrize("answers", [["1", "2", "3"], ["Often", "Rarely", "Never"]])
def test_rows_that_describe_the_columns_get_one_refusal(answers):
    rows = (f"R{k},{answers[k % 3]},{answers[k // 9 % 3]},{'ab'[k % 2]}" for k in range(30))
    write("t.csv", "id,Q1,Q2,label", "Response,Do you?,Will you?,Buy?", *rows, "", "LOD,1,1,")
    message = refusal("fit", "t.csv", "-o", "model.kw")
    assert message.count("\n") == 1
    assert "'Response', 'LOD' seem to describe the columns" in message


def test_a_folder_of_inputs_takes_no_output():
    Path("parts").mkdir()
    random_table(0)[0].to_parquet("parts/a.parquet")
    before = Path("parts/a.parquet").read_bytes()
    assert "lies in" in refusal("fit", "parts", "-o", "parts/a.parquet")
    assert Path("parts/a.parquet").read_bytes() == before
