"""Tables as people save them: the clean table's result, or a message that settles the matter."""

import bz2
import csv
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from commands import make_tables
from pandas.testing import assert_frame_equal

import kernelweave as kw
from kernelweave._readers.formats import files, numbers

RNA, PROTEIN, LABELS = make_tables(30)
CLEAN = RNA.to_csv(lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
LINES = CLEAN.splitlines()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RNA.to_csv("rna.csv")
    PROTEIN.to_csv("protein.csv")
    LABELS.to_csv("labels.csv")


def write(name, text):
    with open(name, "wb") as file:
        file.write(text.encode() if isinstance(text, str) else text)
    return name


def read(rna="rna.csv", labels="labels.csv", protein="protein.csv", **options):
    return kw.read_data(views={"rna": rna, "protein": protein}, labels=labels, **options)


def assert_clean(data, ids=True):
    np.testing.assert_array_equal(data.X, np.hstack([RNA, PROTEIN]))
    assert list(data.y) == list(LABELS)
    assert not ids or list(data.ids) == list(RNA.index)


def with_cell(text, line=3, field=2):
    rows = [row.split(",") for row in LINES]
    rows[line - 1][field] = text
    return write("t.csv", "\n".join(map(",".join, rows)))


SAVED = {
    "semicolons and decimal commas": RNA.to_csv(sep=";", decimal=","),
    "quoted decimal commas": RNA.to_csv(decimal=","),
    "tabs": RNA.to_csv(sep="\t"),
    "spaces": RNA.to_csv(sep=" "),
    "aligned columns": RNA.reset_index().to_string(index=False),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "spaces around cells": CLEAN.replace(",", " , "),
    "quotes": RNA.to_csv(quoting=csv.QUOTE_ALL),
    "empty rows": "\n" + CLEAN.replace("\nS004", "\n\n,,,,\n  \nS004") + ",,,,\n\n",
    "empty columns": "\n".join(f",{line},," for line in LINES),
    "title": "Expression, batch 2\n" + CLEAN,
    "padded title": "Expression,,,,\n,,,,\n" + CLEAN,
    "comments": "# made by a script, version 2\n# units: log2\n" + CLEAN,
    "export details": "Exported,2024-01-02\nRows,30\n\n" + CLEAN,
    "group names": ",Genes,,Oncogenes,\n" + CLEAN,
    "separator line": "sep=;\n" + RNA.to_csv(sep=";"),
    "total": CLEAN + "Total,1,2,3,4\n",
    "footnote": CLEAN + "\nSource: the laboratory\n",
    "no header": BODY,
    "title and no header": "Expression\n" + BODY,
    "unnamed ids": CLEAN.replace("sample", ""),
    "R's short header": CLEAN.replace("sample,", "").replace(",", "\t"),
    "row numbers beside ids": RNA.reset_index().to_csv(),
    "ids last": RNA.assign(sample=RNA.index).to_csv(index=False),
    "numbers as names": RNA.set_axis(range(4), axis=1).to_csv(),
    "wavelengths as names": RNA.set_axis([400.5, 402.5, 404.5, 406.5], axis=1).to_csv(),
    "shuffled": RNA.sample(frac=1, random_state=0).to_csv(),
    "transposed": RNA.T.to_csv(sep="\t"),
    "transposed with a title": "Expression\n" + RNA.T.to_csv(index_label="gene"),
    "transposed by R": RNA.T.to_csv(sep="\t", index_label=False),
    "transposed with descriptions": pd.concat(
        [pd.DataFrame({"Description": "a gene", "Entrez_Gene_Id": range(4)}, RNA.columns), RNA.T],
        axis=1,
    ).to_csv(),
    "typographic minus": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_view_as_people_save_it(way):
    assert_clean(read(write("saved.txt", SAVED[way])))


SAVED_LABELS = {
    "no header": LABELS.to_csv(header=False),
    "title": "Diagnoses\n" + LABELS.to_csv(),
    "padded title": "Diagnoses,\n,\n" + LABELS.to_csv(),
    "export details": "Exported,today\n\n" + LABELS.to_csv(),
    "empty row": LABELS.to_csv().replace("\nS001", "\n\nS001"),
    "other names": LABELS.to_csv(index_label="mouse", header=["diet"]),
    "unnamed ids": LABELS.to_csv(index_label=""),
    "R's short header": LABELS.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_ALL),
    "ids last": LABELS.reset_index().iloc[::-1, ::-1].to_csv(index=False),
    "transposed": LABELS.to_frame().T.to_csv(),
    "semicolons": LABELS.to_csv(sep=";"),
}


@pytest.mark.parametrize("way", SAVED_LABELS)
def test_labels_as_people_save_them(way):
    assert_clean(read(labels=write("saved.csv", SAVED_LABELS[way])))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed(suffix, module):
    assert_clean(read(write(f"rna.csv.{suffix}", module.compress(CLEAN.encode()))))


def test_zip_parquet_and_workbooks():
    RNA.to_csv("rna.zip")
    PROTEIN.to_parquet("protein.parquet")
    LABELS.to_excel("labels.xlsx", startrow=2, startcol=1)
    assert_clean(read("rna.zip", "labels.xlsx", "protein.parquet"))
    with pd.ExcelWriter("book.xlsx") as book:
        for name, table in {"rna": RNA.T, "protein": PROTEIN, "labels": LABELS}.items():
            table.to_excel(book, sheet_name=name)
        pd.Series(["Measured in May"], name="About").to_excel(book, sheet_name="notes", index=False)
    assert_clean(read("book.xlsx:rna", "book.xlsx:labels", "book.xlsx:protein"))
    assert_clean(kw.read_data("book.xlsx", labels="book.xlsx:labels"))
    assert_clean(kw.read_data("book.xlsx", label_column="subtype"))
    with pytest.raises(ValueError, match=r"Name one, as in book\.xlsx:rna"):
        read("book.xlsx")


def test_another_encoding_is_named_not_guessed():
    write("t.csv", CLEAN.replace("MYC", "µ").encode("cp1252"))
    with pytest.raises(ValueError, match=r"t\.csv, line 1.*--encoding rna=cp1252"):
        read("t.csv")
    assert "rna:µ" in read("t.csv", encoding="cp1252").X
    assert_clean(read(write("t.txt", CLEAN.encode("utf-16")), encoding={"rna": "utf-16"}))


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("index", [True, False])
def test_tables_without_ids_are_matched_by_position(header, index):
    for name, table in {"rna": RNA, "protein": PROTEIN}.items():
        pd.DataFrame(table.to_numpy()).to_csv(f"{name}.csv", index=index and header, header=header)
    LABELS.to_csv("labels.csv", index=False, header=header)
    assert_clean(read(), ids=False)


def test_an_empty_row_among_positions_is_a_missing_view():
    RNA.to_csv("rna.csv", index=False)
    PROTEIN.drop(index="S002").reindex(RNA.index).to_csv("protein.csv", index=False)
    LABELS.to_csv("labels.csv", index=False)
    data = read()
    assert np.flatnonzero(data.X.isna().any(axis=1)).tolist() == [2]
    np.testing.assert_array_equal(data.X.iloc[3:, 4:], PROTEIN[3:])


def test_one_column_of_decimal_commas_or_of_words_with_spaces():
    RNA.to_csv("rna.csv", index=False)
    PROTEIN.to_csv("protein.csv", index=False)
    RNA["MYC"].to_csv("labels.csv", index=False, sep=";", decimal=",")
    assert list(read().y) == list(RNA["MYC"])
    ("type " + LABELS).to_csv("labels.csv", index=False)
    assert list(read().y) == list("type " + LABELS)


def test_files_with_and_without_ids_are_not_paired_unasked():
    LABELS.to_csv("labels.csv", index=False)
    with pytest.raises(ValueError, match=r"labels\.csv shows none.*--by-position"):
        read()
    assert_clean(read(by_position=True))


def test_absent_samples_and_labels_are_counted():
    PROTEIN[5:].to_csv("protein.csv")
    LABELS.where(LABELS.index != "S010", "NA")[:-1].to_csv("labels.csv")
    data = read()
    assert list(data.ids) == [name for name in RNA.index[:-1] if name != "S010"]
    assert data.X.isna().sum().tolist() == [0] * 4 + [5] * 3
    assert "missing for 5" in str(data)
    assert "with no label: 2 ('S010', 'S029')" in str(data)


def test_ids_stay_text():
    ids = ["007", "7", "NA", "1e5", "=A1", "<b>", "100000", "nan"]
    frame = pd.DataFrame({"x": np.arange(8) / 3, "y": np.arange(8) / 7}, ids)
    frame.to_csv("t.csv", index_label="sample")
    assert list(kw.read_table("t.csv").index) == ids


def test_whole_number_ids_are_known_by_the_labels_or_asked_about():
    numbers = pd.Index(range(130, 100, -1), name="mouse")
    for name, table in {"rna": RNA, "labels": LABELS}.items():
        table.set_axis(numbers).to_csv(f"{name}.csv")
    PROTEIN.set_axis(numbers).T.to_csv("protein.csv")
    np.testing.assert_array_equal(read().X, np.hstack([RNA, PROTEIN])[::-1])
    with pytest.raises(ValueError, match=r"rna\.csv, line 2, column 'mouse'.*--id-column 1"):
        kw.read_table("rna.csv")
    assert kw.read_table("rna.csv", id_column=1).shape == (30, 4)
    assert kw.read_table("rna.csv", id_column="none").shape == (30, 5)


@pytest.mark.parametrize("spelling", ["", "NA", "n/a", "NaN", "?", "-", ".", "#N/A", "NULL"])
def test_missing_values(spelling):
    table = kw.read_table(with_cell(spelling))
    assert np.argwhere(table.isna()).tolist() == [[1, 1]]


def test_a_stated_missing_value():
    assert kw.read_table(with_cell("-999.0"), missing=-999).isna().sum().sum() == 1
    assert kw.read_table(with_cell("<LOD"), missing="<LOD").isna().sum().sum() == 1


@pytest.mark.parametrize("cell", ["<0.1", "approx 3", "inf", "1_2", "(0.5)", "12%", '"0,5"'])
def test_a_slip_among_numbers_names_its_place(cell):
    with pytest.raises(ValueError, match=r"t\.csv, line 3, column 'ESR1'.*--missing"):
        kw.read_table(with_cell(cell))


def test_thousands_are_read_only_where_the_table_settles_it():
    table = "id{0}a{0}b\nx{0}{1}{0}{2}\ny{0}7{0}3\n".format
    for row in [(",", '"1,234"', "0.5"), (";", "1.234", "0,5"), (";", "1 234", "0,5")]:
        assert kw.read_table(write("t.csv", table(*row))).loc["x"].tolist() == [1234, 0.5]
    write("t.csv", table(";", "1,234", "5"))
    with pytest.raises(ValueError, match=r"line 2, column 'a'.*--decimal comma"):
        kw.read_table("t.csv")
    assert kw.read_table("t.csv", decimal="comma").loc["x", "a"] == 1.234


def test_words_become_categories_here_and_in_new_data():
    RNA.assign(site=["north", "south", "NA"] * 10).to_csv("rna.csv")
    data = read()
    expected = [[1, 0], [0, 1], [np.nan, np.nan]]
    np.testing.assert_array_equal(data.X[["rna:site=north", "rna:site=south"]][:3], expected)
    RNA.assign(site=["south", "west"] * 15).iloc[:2, ::-1].to_csv("new.csv")
    with pytest.warns(UserWarning, match="never saw 'west'"):
        new = kw.read_data(views={"rna": "new.csv"}, like=data)
    assert list(new.X) == list(data.X)
    np.testing.assert_array_equal(new.X.iloc[:, :6], np.c_[RNA[:2], [[0, 1], [0, 0]]])
    assert new.X.iloc[:, 6:].isna().all().all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + LINES[1], r"line 32, column 'sample', repeats the sample ID 'S000'"),
        (CLEAN.replace("S004", ""), r"line 6, column 'sample', has no sample ID"),
        (CLEAN.replace("S004,", "S004,1,"), r"line 6, has 6 fields"),
        (CLEAN.replace(LINES[5], "S004,1,2"), r"line 6, has 3 fields"),
        (CLEAN.replace("S004", '"S004'), r"line 6, is not a row"),
        (CLEAN.replace("S004", "s004"), r"'s004'.*'S004'"),
        (CLEAN.replace("S0", "T0"), r"shares no sample ID"),
        (f"{HEADER}\nunit,mg,mg,g,g\n{BODY}", r"line 2, column 'TP53', holds 'mg'"),
        (RNA.assign(note="seen on the ward as " + RNA.index).to_csv(), r"--drop 'note'"),
        (RNA.assign(sex=["male"] * 29 + ["Male"]).to_csv(), r"line 31.*--categorical 'sex'"),
        ("\n".join([*LINES[:9], *LINES[:1], *LINES[9:]]), r"line 10, repeats the header"),
        (CLEAN.encode("utf-16-le"), r"zero bytes.*--encoding rna=utf-16"),
        (HEADER, r"no samples"),
        ("", r"is empty"),
    ],
    ids=range(14),
)
def test_faults_name_the_file_and_the_place(text, message):
    with pytest.raises(ValueError, match=rf"bad\.csv.*{message}"):
        read(write("bad.csv", text))


def test_a_first_row_that_could_be_either_is_asked_about():
    RNA.set_axis([7157, 2099, 4609, 1956], axis=1).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match=r"t\.csv, line 1.*--header yes"):
        kw.read_table("t.csv")
    assert [len(kw.read_table("t.csv", header=own)) for own in (True, False)] == [30, 31]


@pytest.mark.parametrize(
    "columns",
    [
        {"rna": "3-6", "protein": "p_"},
        {"rna": "TP53:EGFR", "protein": "p_*"},
        {"rna": "tp53,ESR1,5-6", "protein": "7:9"},
    ],
)
def test_one_table_holds_everything(columns):
    pd.concat([LABELS, RNA, PROTEIN], axis=1).assign(ward=[1, 2, 3] * 10).to_csv("all.csv")
    data = kw.read_data("all.csv", label_column="subtype", groups="ward", columns=columns)
    assert_clean(data)
    assert data.views == {"rna": slice(0, 4), "protein": slice(4, 7)}
    assert list(data.groups) == ["1", "2", "3"] * 10
    assert_frame_equal(kw.read_data("all.csv", like=data).X, data.X)
    assert_clean(kw.read_data("all.csv", label_column=2, drop="last"))


def test_labels_in_the_first_column_or_in_a_row():
    table = pd.concat([LABELS, RNA, PROTEIN], axis=1)
    table.assign(sample=table.index, remarks="checked").to_csv("all.csv", index=False)
    assert_clean(kw.read_data("all.csv", label_column="subtype"))
    table.T.to_csv("all.csv")
    assert_clean(kw.read_data("all.csv", label_column="subtype"))


def test_numbers_as_names_beside_a_named_label_are_asked_about():
    RNA.join(LABELS).set_axis([1.5, 0.5, 7.25, 3.5, "kind"], axis=1).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="--header yes"):
        kw.read_data("t.csv", label_column="last")


def test_a_second_column_of_ids_is_warned_of():
    RNA.assign(patient_id=np.arange(30) // 2).to_csv("rna.csv")
    with pytest.warns(UserWarning, match="'patient_id' may hold IDs"):
        read()


def test_row_numbers_are_not_matched_with_an_index_that_has_gaps():
    RNA.set_axis(np.arange(30) * 2).to_csv("rna.csv")
    LABELS.reset_index(drop=True).to_csv("labels.csv")
    with pytest.raises(ValueError, match="only numbers its rows"):
        kw.read_data("rna.csv", labels="labels.csv")


def test_a_copy_of_the_labels_is_no_feature():
    RNA.join(LABELS).to_csv("rna.csv")
    assert_clean(read())


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (np.arange(30) % 3, "classification"),
        (np.arange(30) % 2 * 2.0 - 1, "classification"),
        (np.arange(30) * 3 + 20, "regression"),
        (np.arange(30) / 4, "regression"),
    ],
)
def test_the_labels_decide_the_task(values, task):
    pd.Series(values, LABELS.index, name="outcome").to_csv("labels.csv")
    data = read()
    assert (data.task, list(data.y)) == (task, list(values))


def test_kernels_with_ids_on_both_sides():
    kernels = [table @ table.T for table in (RNA, PROTEIN)]
    kernels[0].iloc[::-1, np.roll(np.arange(30), 7)].to_csv("rna.csv")
    kernels[1].iloc[1:, 1:].to_csv("protein.csv")
    data = read()
    assert data.precomputed
    np.testing.assert_allclose(data.X[:, :, 0], kernels[0])
    np.testing.assert_allclose(data.X[1:, 1:, 1], kernels[1].iloc[1:, 1:])
    assert np.isnan(data.X[0, :, 1]).all()
    assert np.isnan(data.X[:, 0, 1]).all()


def test_input_past_a_limit_is_refused(monkeypatch):
    monkeypatch.setattr(files, "_ALLOWANCE", 10**5)
    content = b"0,0\n" * 10**6
    with zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", content)
    for name in (write("t.csv.gz", gzip.compress(content)), "t.xlsx"):
        with pytest.raises(ValueError, match=r"too large.*when unpacked"):
            kw.read_table(name)
    with open("huge.csv", "wb") as file:
        file.truncate(files.MOST_TABLE_BYTES + 1)
    with pytest.raises(ValueError, match="2,000,000,000 bytes"):
        kw.read_table("huge.csv")


@pytest.mark.parametrize("style", ["%.5f", "%.13g", "%.8e", "%.17g"])
@pytest.mark.parametrize("decimal", [".", ","])
def test_a_large_table_is_read_to_the_last_bit(style, decimal):
    rng = np.random.default_rng(0)
    cells = np.char.mod(
        style, rng.uniform(1, 9, (200, 200)) * 10.0 ** rng.integers(0, 6, (200, 200))
    )
    cells[::7, 5] = "NA"
    write("t.csv", "\n".join(map(";".join, cells)).replace(".", decimal))
    expected = [[np.nan if cell == "NA" else float(cell) for cell in row] for row in cells]
    np.testing.assert_array_equal(kw.read_table("t.csv"), expected)


@pytest.mark.parametrize("turned", [False, True])
def test_a_large_table_keeps_its_words_and_gaps(turned, monkeypatch):
    monkeypatch.setattr(numbers, "_CHUNK_CELLS", 3000)
    rng = np.random.default_rng(0)
    table = (
        pd.DataFrame(rng.normal(size=(300, 60)).round(3)).add_prefix("g").add_prefix("s", axis=0)
    )
    table[rng.random(table.shape) < 0.02] = np.nan
    treated = rng.random(300) < 0.5
    saved = table.astype(object).mask(table.isna(), rng.choice(["", " ", "n/a"], table.shape))
    saved.insert(30, "treated", treated)
    (saved.T if turned else saved).to_csv("t.csv")
    found = kw.read_table("t.csv", samples_in="columns" if turned else "rows")
    np.testing.assert_array_equal(found[table.columns], table)
    np.testing.assert_array_equal(found["treated=True"], treated)


@pytest.mark.parametrize("cell", ["1_2", "1e", "0x1F", "1 2", "1d5", "True", "inf", '"1\n2"'])
def test_a_slip_in_a_large_table_names_its_place(cell):
    rows = [[f"s{row}", *["0.5"] * 50] for row in range(100)]
    rows[90][7] = cell
    write("t.csv", "\n".join(map(",".join, rows)))
    with pytest.raises(ValueError, match=r"line 91, column 8, holds"):
        kw.read_table("t.csv")


def test_quoted_cells_may_hold_separators_and_line_breaks():
    write("t.csv", 'id,"a,b",c\n"x,1",1,2\n"y\n2",3,"4"\n"z ""3""",5,6\n')
    table = kw.read_table("t.csv")
    assert list(table.index) == ["x,1", "y\n2", 'z "3"']
    assert table.to_dict("list") == {"a,b": [1, 3, 5], "c": [2, 4, 6]}


def test_rows_of_statistics_below_the_table_are_no_samples():
    table = RNA.rename(index={RNA.index[-1]: "Max"})
    summary = table.agg(["mean", "std", "min"]).set_axis(["Mean", "St. Dev.", "Min"])
    pd.concat([table, summary]).to_csv("t.csv")
    assert list(kw.read_table("t.csv").index) == list(table.index)


@pytest.mark.parametrize("as_given", [lambda frame: frame, np.asarray], ids=["frame", "array"])
def test_files_read_for_a_model_have_its_columns_in_its_places(as_given):
    frame = pd.concat([PROTEIN, LABELS.rank().rename("unused"), RNA], axis=1)
    views = {"rna": [4, 5, 6, 7], "protein": slice(0, 3)}
    model = kw.MKMEDClassifier(views, kernels="rbf", c=4).fit(as_given(frame), LABELS)
    new = kw.read_data(views={"rna": "rna.csv", "protein": "protein.csv"}, like=model)
    np.testing.assert_allclose(new.X, frame.assign(unused=np.nan))
    np.testing.assert_allclose(model.predict_proba(new.X), model.predict_proba(as_given(frame)))


def test_options_from_python():
    found = kw.read_data("rna.csv", columns={"two": ["MYC", "TP53"]})
    assert list(found.X.columns) == ["two:MYC", "two:TP53"]
    with pytest.raises(ValueError, match="header must be True or False"):
        kw.read_data("rna.csv", header="yes")
