"""With `raw=True` a table's columns keep their types, alike from CSV, Excel and Parquet."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import kernelweave as kw

N = 24
RECORDS = pd.DataFrame(
    {
        "age": [np.nan, *np.arange(N - 1) % 7 + 20.5],
        "member": np.arange(N) % 3 == 0,
        "site": ["north", "south", None, "west"] * (N // 4),
        "joined": pd.date_range("2020-01-05", periods=N, freq="11D").where(np.arange(N) != 5),
        "note": [f'soft, "warm"\nand it fits, says buyer {k}' for k in range(N)],
        "embedding": [[k / 4, -1.5] for k in range(N - 1)] + [None],
        "label": ["ill", "ill", "ill", "well", "well", "well"] * (N // 6),
    }
)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def column(*cells, **options):
    pd.DataFrame({"x": 0.5, "value": cells}).to_csv("t.csv", index=False)
    return kw.read_table("t.csv", raw=True, **options)["value"]


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet"])
def test_every_format_gives_the_same_types(name):
    write = {"csv": RECORDS.to_csv, "xlsx": RECORDS.to_excel, "parquet": RECORDS.to_parquet}
    write[name[2:]](name, index=False)
    table = kw.read_table(name, raw=True)
    assert [dtype.kind for dtype in table.dtypes] == list("ffOMOOO")
    expected = RECORDS.astype({"member": float, "joined": table["joined"].dtype}).fillna(np.nan)
    assert_frame_equal(table.drop(columns="embedding"), expected.drop(columns="embedding"))
    np.testing.assert_array_equal(np.stack(table["embedding"][:-1]), [*RECORDS["embedding"][:-1]])
    assert np.isnan(table["embedding"].iloc[-1])


def test_one_raw_table_keeps_its_names_and_has_no_views():
    RECORDS.to_csv("t.csv", index=False)
    data = kw.read_data("t.csv", raw=True)
    assert (data.views, list(data.X)) == (None, list(RECORDS)[:-1])
    told = "numbers in 'age', 'member'; categories in 'site'; dates in 'joined'; text in 'note'; "
    assert f"no IDs; labels in column 'label'; {told}lists in 'embedding'" in str(data)
    assert "missing values: 9" in str(data)

    named = kw.read_data("t.csv", raw=True, columns={"a": "age", "b": "site,note"})
    assert named.views == {"a": slice(0, 1), "b": slice(1, 3)}
    assert list(named.X) == ["a:age", "b:site", "b:note"]


def test_numbers_alone_are_read_as_without_raw():
    RECORDS[["age", "label"]].assign(x=1.5, remark="checked").to_csv("t.csv", index=False)
    raw, plain = (kw.read_data("t.csv", raw=raw) for raw in (True, False))
    assert_frame_equal(raw.X, plain.X)
    assert raw.views == plain.views == {"data": slice(0, 2)}


def test_raw_views_are_matched_by_id():
    records = RECORDS.set_axis(pd.Index([f"S{k:02}" for k in range(N)], name="sample"))
    records[["age", "member", "label"]].to_csv("a.csv")
    records[["site", "note"]][:1:-1].to_csv("b.csv")
    data = kw.read_data(views={"a": "a.csv", "b": "b.csv"}, raw=True)
    assert list(data.X["b:note"].fillna("")) == ["", "", *RECORDS["note"][2:]]
    assert "view b: 2 columns, missing for 2 of the samples, missing values: 6" in str(data)


def test_new_rows_take_the_kinds_of_the_earlier_ones():
    RECORDS.to_csv("t.csv", index=False)
    data = kw.read_data("t.csv", raw=True)
    RECORDS[1:3].assign(site=["07", "8"], note=[1, 2]).iloc[:, ::-1].to_csv("new.csv", index=False)
    new = kw.read_data("new.csv", like=data)
    assert (list(new.X), new.views) == (list(data.X), None)
    assert new.X[["site", "note"]].to_numpy().tolist() == [["07", "1"], ["8", "2"]]
    assert list(new.X["joined"]) == list(RECORDS["joined"][1:3])


def test_a_model_of_expanded_words_still_gets_them():
    RECORDS[["age", "member", "site", "label"]].to_csv("t.csv", index=False)
    data = kw.read_data("t.csv")
    model = kw.MKMEDClassifier(data.views, kernels="rbf", c=4).fit(data.X, data.y)
    assert_frame_equal(kw.read_data("t.csv", like=model, raw=True).X, data.X)
    assert "data:site=west" in data.X
    assert "missing values: 7" in str(data)  # as the file has them, not once for each word


def test_stated_categories_are_pandas_categories():
    found = column(1, "NA", "", 2, categorical="value")
    assert list(found.cat.categories) == ["1", "2", "NA"]
    assert list(found.isna()) == [False, False, True, False]


@pytest.mark.parametrize(
    "style", ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y"]
)
@pytest.mark.parametrize("time", ["", " %H:%M"])
def test_dates_as_people_write_them(style, time):
    dates = pd.Series(pd.to_datetime(["2021-03-04", "2020-12-25", None, "2019-02-01"]))
    dates += pd.Timedelta(minutes=90 * bool(time))
    found = column(*dates.dt.strftime(style + time))
    assert_series_equal(found.dt.as_unit("us"), dates.dt.as_unit("us"), check_names=False)


def test_an_unclear_order_of_day_and_month_is_asked_about():
    with pytest.raises(
        ValueError, match=r"line 3, column 'value', holds '03/04/2021'.*--date-order"
    ):
        column("01/01/2021", "03/04/2021")
    assert column("03/04/2021", "2021-03-04", date_order="day-first").dt.month.tolist() == [4, 3]
    for cells, order in [(["13/04/2021", "04/13/2021"], None), (["13/04/2021"], "month-first")]:
        with pytest.raises(ValueError, match="order of day and month"):
            column(*cells, date_order=order)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "2.5", "3,5 mg"], "a finite number"),
        (["2021-01-02", "2021-01-03", "2021-02-30"], "a date"),
        (["[1, 2]", "[3, 4]", "[5, ..., 6]"], "a list of numbers"),
    ],
)
def test_a_slip_does_not_turn_a_column_into_text(cells, expected):
    with pytest.raises(ValueError, match=f"line 4, column 'value', .* where {expected} is"):
        column(*cells)


def test_codes_among_numbers_are_words():
    assert list(column(*["0", "1", "3+"] * 3)) == ["0", "1", "3+"] * 3
    tickets = [f"{'PC ' * (k % 3 == 0)}{k // 2}" for k in range(90)]
    assert list(column(*tickets)) == tickets
    with pytest.warns(UserWarning, match="holds 'Male', and other rows hold 'male'"):
        column("male", "male", "Male")


def test_parquet_keeps_its_types():
    table = pd.DataFrame({"small": np.float32([0.1, 0.2]), "postcode": ["01234", "98765"]})
    table["grade"] = pd.Categorical(["1", "2"])
    table["seen"] = pd.to_datetime(["2021-03-04T01:00+02:00"] * 2)
    table.set_axis(pd.Index([2**60 + 1, 2**60 + 2], name="key")).to_parquet("t.parquet")
    found = kw.read_table("t.parquet", raw=True)
    assert list(found.index) == [str(2**60 + 1), str(2**60 + 2)]
    assert found.iloc[0].tolist() == [np.float32(0.1), "01234", "1", pd.Timestamp("2021-03-03T23Z")]
    assert found["grade"].dtype == "category"


def test_a_folder_of_parts_is_one_table_in_their_order():
    table = RECORDS[["age", "site", "label"]]
    Path("parts").mkdir()
    for k in range(12):
        table[2 * k : 2 * k + 2].to_parquet(f"parts/part.{k}.parquet")
    Path("parts/_SUCCESS").touch()
    assert_frame_equal(kw.read_table("parts", raw=True), table.fillna(np.nan))
    table.to_parquet("by_label", partition_cols=["label"], index=False)
    assert list(kw.read_data("by_label", raw=True).y) == ["ill"] * 12 + ["well"] * 12
    table[["age"]].to_parquet("parts/part.12.parquet")
    with pytest.raises(ValueError, match=r"part\.12\.parquet has the column 'label'"):
        kw.read_table("parts")
