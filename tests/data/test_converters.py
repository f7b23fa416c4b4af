"""One typer: a column is read alike from a frame and from a file, or refused by both."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.preprocessing import FunctionTransformer

import kernelweave as kw
from kernelweave._data.converters import learn_converter
from kernelweave._data.converters.base import Notation
from kernelweave._data.converters.column import Column
from kernelweave._data.records import convert


def learned(cells):
    return learn_converter(Column(pd.Series(cells)), Notation())


def replayed(training, cells):
    return convert(pd.Series(cells, name="value"), learned(training))


@pytest.fixture(params=["frame", "file"])
def read(request, tmp_path):
    def from_file(cells):
        pd.DataFrame({"x": 0.5, "value": cells})[["value"]].to_csv(tmp_path / "t.csv", index=False)
        return kw.read_table(tmp_path / "t.csv", raw=True, header=True)["value"]

    return from_file if request.param == "file" else lambda cells: replayed(cells, cells)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"c{k % 40}" for k in range(200)], "category"),
        ([f"c{k % 41}" for k in range(200)], "text"),
        (["not at all sure", "quite sure of it"] * 5, "category"),
        (["not at all sure", "quite sure of it"], "text"),
        (["质量很好我很喜欢", "物流太慢不会再买"], "text"),
        (["北京市", "上海市"], "category"),
        (pd.Categorical(range(99)), "category"),
        (["2020-01-31", None], "date"),
        (["Mar-21", "Apr-21"] * 3, "category"),
        (pd.to_timedelta([1, 2], "D"), "number"),
        ([None, None], "number"),
        ([Decimal("1.5"), 2, None], "number"),
        (["1.5", "2"], "number"),
        (["01", "02"], "category"),
        ([f"{k:05}" for k in range(99)], "category"),
        (list(map(str, range(95, 115))), "number"),
        ([*"12345678", "9+", "9+"], "category"),
        (["1st", "2nd", "3rd"] * 2, "category"),
        (["1,3", "2", "1,2,3"] * 2, "category"),
        ([f"{k}{seat}" for k in range(30) for seat in "ABCD"], "text"),
    ],
)
def test_kinds(cells, kind):
    assert learned(cells).kind == kind


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,349.31", "-$5", "$-6", "($7.50)", "8", "NA"], [1349.31, -5, -6, -7.5, 8, np.nan]),
        (["$45,000", "$7"], [45000, 7]),
        (["1.349,31 €", "2,5 €"], [1349.31, 2.5]),
        (["USD 12", "USD 1.5"], [12, 1.5]),
        (["US $12.50", "US $7"], [12.5, 7]),
        (["$12/mo", "$7.50/mo"], [12, 7.5]),
        (["20210304", "19991231"], [20210304, 19991231]),
        (["1200円", "80円"], [1200, 80]),
        (["41 years old", "9 years old"], [41, 9]),
        (["6:00 PM", "12:00 am", "12:00:00 p.m."], [0.75, 0, 0.5]),
        (["12%", "0.5 %", "-"], [0.12, 0.005, np.nan]),
        (["5 mg", "7.5mg"], [5, 7.5]),
        (["1,23,456.5", "12"], [123456.5, 12]),
        (["-1,5", "2,25"], [-1.5, 2.25]),
        (["TRUE", "false", "?"], [1, 0, np.nan]),
        (["06:00:00", "1 days 12:00:00"], [0.25, 1.5]),
    ],
)
def test_amounts(read, cells, expected):
    assert_allclose(read(cells), expected)


@pytest.mark.parametrize(
    "style",
    [
        *("%Y-%m-%dT%H:%M:%S.%f", "%Y.%m.%d %H:%M", "%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p"),
        *("%A, %B %d, %Y at %I:%M%p", "%a, %d %b %Y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y"),
        *("%d%b%Y:%H:%M:%S", "%Y%m%dT%H%M%S", "%Y年%m月%d日 %H:%M", "%dth of %B %Y, %H:%M"),
        *("%Y-%m", "%m/%Y", "%B %Y", "%Y %b"),
    ],
)
def test_dates(read, style):
    dates = pd.to_datetime(["2021-03-04 00:05", "2020-12-25 13:30", "1999-09-19 12:00"])
    written = [date.strftime(style) for date in dates]
    expected = dates if "%d" in style else dates.to_period("M").to_timestamp()
    assert list(read(written)) == list(expected)


@pytest.mark.parametrize(
    "cells",
    [
        [*"1212312"] * 3 + ["3+"],
        ["$5", "€6", "$7"],
        ["12%", "12", "7%"],
        [f"${k}.5{'KM'[k % 2]}" for k in range(60)],
        ["1,3", "2,5", "4"],
        [f"{k % 3}h {k}m" for k in range(60)],
        [f"{k}.5V" for k in range(60)],
        ["01,03", "02,05", "04,11"],
        ["1,234", "5"],
        ["59:30", "1:02:10", "58:12"],
        [f"{100 + k}/{60 + k % 7}" for k in range(60)],
        [f"{k}. März 2021" for k in range(1, 20)],
        [f"{k}-Okt-2021" for k in range(1, 20)],
        [f"2021-03-{k:02} (Wed)" for k in range(1, 20)],
        [f"Wed Mar {k} 07:12:38 CET 2017" for k in range(1, 20)],
        [f"2021:03:{k:02} 07:12:38" for k in range(1, 20)],
        [f"2021-03-{k:02} 10:00 EST" for k in range(1, 20)],
        ["2021-03-04 10:00+02:00", "2021-03-05 10:00"],
        ["below the limit"] * 40 + [f"{k}.5" for k in range(20)],
        [f"21-03-{k:02}" for k in range(1, 29)],
        [f"15/01/{(datetime.date.today().year + k) % 100:02}" for k in (-1, 0, 1)],
    ],
    ids=lambda cells: cells[-1],
)
def test_what_is_not_understood_is_refused(read, cells):
    with pytest.raises(ValueError, match="column 'value'"):
        read(cells)


@pytest.mark.parametrize(
    ("training", "cell", "expected"),
    [
        (["+", "-", None], "-", "-"),
        (["a", "b", "-"], "-", None),
        (pd.Categorical(["NA", "EU"]), "NA", "NA"),
        (["01", "02"], 1, "01"),
        (["-1,5", "2"], "5.200", 5200),
        (["1.5", "2"], "5,200", 5200),
        (["13/10/1939", "01/02/1998"], "03/05/42", pd.Timestamp("1942-05-03")),
        (["10/13/2019", "01/02/2021"], "03/05/42", pd.Timestamp("2042-03-05")),
        (["2021-03-04 10:00Z"], "2021-03-04 11:00", pd.Timestamp("2021-03-04 11:00")),
        (["2021-03-04 10:00+09:00"], "2021-03-04 11:00+01:00", pd.Timestamp("2021-03-04 10:00Z")),
    ],
)
def test_training_settles_what_a_cell_means(training, cell, expected):
    (found,) = replayed(training, [cell])
    assert pd.isna(found) if expected is None else found == expected
    assert replayed(training, [found]).equals(replayed(training, [cell]))


@pytest.mark.parametrize(
    ("training", "cell", "cause"),
    [
        (["1.5", "2"], "2,5", "decimal point"),
        (["12%"], "12", "in %"),
        (["$5"], "€5", r"in \$"),
        (["13/10/2020"], "10/13/2020", "day-first"),
        (["2021-03-04 10:00+09:00"], "2021-03-04 10:00", "no time zone"),
        (["2021-03-04 10:00+09:00"], pd.Timestamp("2021-03-04"), "no time zone"),
        (["2021-03-04 10:00"], "2021-03-04 10:00+09:00", "has a time zone"),
        (["13/10/1880", "13/10/2001"], "13/10/99", "century"),
        (["13/10/60", "13/10/65"], "13/10/2060", "two digits"),
    ],
)
def test_a_cell_that_contradicts_training_is_refused(training, cell, cause):
    with pytest.raises(ValueError, match=f"column 'value'.*{cause}"):
        replayed(training, [cell])


Y = np.arange(20) % 2
OBJECTS = {
    "image": Image.new("L", (2, 2)),
    "pixels": np.zeros((2, 2)),
    "dict": {"a": 1},
    "bytes": b"ab",
    "set": {1},
    "tags": ["a", "b"],
    "complex": 1j,
}


@pytest.mark.parametrize("name", OBJECTS)
def test_objects_are_refused_by_the_columns_name(name):
    frame = pd.DataFrame({"x": np.sin(np.arange(20)), name: [OBJECTS[name] for _ in Y]})
    with pytest.raises(ValueError, match=f"column '{name}'"):
        kw.MKMEDClassifier().fit(frame, Y)


def test_polars_structs_and_zones_keep_their_meaning():
    with pytest.raises(ValueError, match="column 'point'"):
        kw.MKMEDClassifier().fit(pl.DataFrame({"point": [{"a": k, "b": 1} for k in Y]}), Y)
    seen = pd.DataFrame({"seen": pd.date_range("2021", periods=20, freq="12h", tz="Asia/Tokyo")})
    model = kw.MKMEDClassifier(kernels="rbf", c=4).fit(seen, Y)
    assert_allclose(model.decision_function(pl.from_pandas(seen)), model.decision_function(seen))


def test_a_column_that_a_transform_names_is_its_own_view_and_reaches_it_as_it_is():
    frame = pd.DataFrame({"x": np.sin(np.arange(20)), "bag": [set(range(3 * k + 1)) for k in Y]})
    sizes = FunctionTransformer(lambda cells: cells.map(len))
    model = kw.MKMEDClassifier(transforms={"bag": sizes}, kernels="rbf").fit(frame[:14], Y[:14])
    assert list(model.view_weights_) == ["numbers", "bag"]
    assert model.score(frame[14:], Y[14:]) == 1


def test_a_level_that_pandas_reads_as_a_gap_is_named():
    frame = pd.DataFrame({"x": np.sin(np.arange(20)), "drug": ["None", "A", "B", "A"] * 5})
    model = kw.MKMEDClassifier(kernels="rbf", c=4).fit(frame, Y)
    with pytest.warns(UserWarning, match="'drug'.*'None'.*keep_default_na=False"):
        model.predict(frame.replace("None", np.nan))


def test_text_without_spaces_predicts():
    rng = np.random.default_rng(0)
    y = np.arange(80) % 2
    filler = list("的一是在不了有和人这中大为上个国我以要他")
    texts = ["".join(rng.permutation([*rng.choice(filler, 9), "差好"[label]])) for label in y]
    frame = pd.DataFrame({"review": texts})
    assert kw.MKMEDClassifier().fit(frame[:60], y[:60]).score(frame[60:], y[60:]) > 0.85
