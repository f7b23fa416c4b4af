"""Files that a library would misread, crash on, or refuse without naming the cause."""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from alterations import zipped
from commands import QUICK, make_tables, run, table_of
from pandas.testing import assert_frame_equal
from pyarrow import parquet
from scipy import sparse
from scipy.io import savemat

import kernelweave as kw

RNA, _, LABELS = make_tables(12)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LABELS.to_csv("labels.csv")


def assert_reads_rna(path):
    data = kw.read_data(views={"rna": path}, labels="labels.csv")
    np.testing.assert_array_equal(data.X, RNA)
    assert list(data.ids) == list(RNA.index)


@pytest.mark.parametrize("table", [RNA, RNA.T], ids=["rows", "columns"])
def test_markdown_fences_and_rules_are_no_rows(table, tmp_path):
    header, *rows = (f"| {line} |" for line in table.to_csv(sep="|").splitlines())
    for text in (
        table.to_csv(),
        "\n".join([header, "|:--|" + "---:|" * table.shape[1], *rows, ""]),
    ):
        (tmp_path / "rna.txt").write_text(f"```csv\n{text}```\n")
        assert_reads_rna("rna.txt")


def test_xls_on_another_format():
    RNA.to_excel("rna.xlsx")
    assert_reads_rna(shutil.copy("rna.xlsx", "rna.xls"))
    RNA.to_csv("rna.xls", sep="\t")
    with pytest.raises(ValueError, match=r"rename it to \.csv or \.tsv"):
        kw.read_table("rna.xls")


def test_a_sheet_is_as_large_as_its_cells_not_as_it_claims(tmp_path):
    RNA.to_excel("rna.xlsx")
    with zipfile.ZipFile("rna.xlsx") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def changed(old, new):
        sheet = re.sub(old, new, members[name := "xl/worksheets/sheet1.xml"])
        (tmp_path / "changed.xlsx").write_bytes(zipped((members | {name: sheet}).items()))
        return "changed.xlsx"

    assert_reads_rna(changed(rb'ref="A1:\w+"', b'ref="A1:XFD1048576"'))
    corner = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
    for replaced in (b"</sheetData>", b"<row .*</sheetData>"):
        with pytest.raises(ValueError, match="limit"):
            kw.read_table(changed(replaced, corner))


def test_each_note_is_told_once_and_names_a_column_without_values():
    RNA.assign(sex=["f", "m"] * 6, bmi=np.nan, label=LABELS).to_excel("study.xlsx")
    told = str(kw.read_data("study.xlsx", columns={"a": "sex,TP53", "b": "sex,bmi"}))
    assert told.count("categories in 'sex'") == told.count("no values in 'bmi'") == 1


def test_evenly_spaced_ids_in_parquet_still_match_the_rows():
    ids = pd.RangeIndex(101, 113, name="id")
    RNA.set_axis(ids).to_parquet("rna.parquet")
    LABELS.set_axis(ids).to_frame()[::-1].to_parquet("labels.parquet")
    data = kw.read_data(views={"rna": "rna.parquet"}, labels="labels.parquet")
    assert dict(zip(data.ids, data.y, strict=True)) == dict(zip(map(str, ids), LABELS, strict=True))


def test_accents_match_however_parquet_composes_them():
    RNA.rename(index=lambda name: f"e\u0301{name}").to_parquet("rna.parquet")
    assert kw.read_table("rna.parquet").index[0] == "\u00e9S000"


def test_parquet_that_is_no_table_or_unpacks_too_far():
    RNA.assign(embedding=[[1.0, 2.0]] * 12).to_parquet("rna.parquet")
    with pytest.raises(ValueError, match="'embedding', holds lists"):
        kw.read_table("rna.parquet")
    copies = pa.DictionaryArray.from_arrays(np.zeros(30_000, np.int32), ["x" * 10**5])
    parquet.write_table(pa.table({"a": copies}), "rna.parquet", write_statistics=False)
    with pytest.raises(ValueError, match="when unpacked"):
        kw.read_table("rna.parquet")


@pytest.mark.parametrize(("kind", "data"), [("csr", np.ones(0)), ("bsr", np.ones((1, 1, 1)))])
def test_sparse_pointers_that_lead_outside_are_refused(kind, data):
    indices, pointers = np.zeros(len(data), np.int32), np.array([0, 10**9, len(data)], np.int32)
    np.savez("x.npz", format=kind, shape=(2, 3), data=data, indices=indices, indptr=pointers)
    with pytest.raises(ValueError, match="damaged sparse"):
        kw.read_table("x.npz")


def test_sparse_labels_that_point_outside_are_refused():
    labels = sparse.csc_array(np.ones((12, 1)))
    labels.indices[-1] = 10**9
    savemat("data.mat", {"X": RNA.to_numpy(), "y": labels})
    with pytest.raises(ValueError, match="damaged"):
        kw.read_data("data.mat")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"view_a": RNA, "y": LABELS.to_numpy(object)}, r"astype\(str\)"),
        ({"view_a": RNA, "y": np.full(12, 2**30, "<u4").view("<U1")}, "damaged"),
        ({"view_a": np.empty((0, 3))}, "empty"),
    ],
)
def test_arrays_that_cannot_be_used_name_the_cause(arrays, message):
    np.savez("data.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        kw.read_data("data.npz")


def test_a_member_that_is_no_array_is_passed_over():
    np.savez("data.npz", view_a=RNA)
    with zipfile.ZipFile("data.npz", "a") as archive:
        archive.writestr("README", "Made by hand")
    np.testing.assert_array_equal(kw.read_data("data.npz").X, RNA)


def test_a_column_may_have_a_name_that_no_file_could():
    RNA.assign(**{"~site": [*"abc"] * 4}).to_csv("rna.csv")
    assert list(kw.read_data("rna.csv", groups="~site").groups) == [*"abc"] * 4


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no /dev/fd")
def test_a_table_may_come_through_a_pipe():
    RNA.to_csv("rna.csv")
    source, sink = os.pipe()
    with open(source, "rb"):
        with open(sink, "w") as writer:
            RNA.to_csv(writer)
        assert_frame_equal(kw.read_table(f"/dev/fd/{source}"), kw.read_table("rna.csv"))


@pytest.mark.parametrize(("offset", "byte"), [(176, 99), (176, 14), (145, 8)])
def test_matlab_elements_that_would_crash_scipy_are_refused(offset, byte, tmp_path):
    """The type of X's data, and the flag that says that it is complex."""
    savemat(path := tmp_path / "data.mat", {"X": RNA.to_numpy(), "y": np.arange(12) % 2})
    content = bytearray(path.read_bytes())
    content[offset] = byte
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"wrong type|lacks its data"):
        kw.read_data(path)


def test_numbered_columns_beside_any_word_are_a_header():
    view = (RNA.iloc[:, :2] > 0).astype(int).set_axis([0, 1], axis=1)
    view.to_csv("view.csv", index_label="tumour")
    LABELS.to_csv("labels.csv", index_label="tumour")
    data = kw.read_data(views={"view": "view.csv"}, labels="labels.csv")
    np.testing.assert_array_equal(data.X, view)


def test_keys_that_look_like_measurements_are_not_paired_by_position():
    visits = pd.Index([f"{k}.1" for k in range(12)], name="visit")
    RNA.set_axis(visits).to_csv("rna.csv")
    LABELS.set_axis(visits).rename("label")[::-1].to_csv("labels.csv")
    with pytest.raises(ValueError, match="--id-column 'visit'"):
        kw.read_data("rna.csv", labels="labels.csv")
    data = kw.read_data("rna.csv", labels="labels.csv", id_column="visit")
    assert dict(zip(data.ids, data.y, strict=True)) == dict(zip(visits, LABELS, strict=True))


ODD_IDS = ["007", "7.5", "NA", "1e5", "=A1", "<b>", "a,b", "null", "-3", "x", "y", "z"]


@pytest.mark.parametrize("name", ["rna.csv", "turned.csv", "rna.xlsx", "rna.parquet"])
def test_ids_stay_text_through_every_table_and_every_output(name):
    rna = RNA.set_axis(pd.Index(ODD_IDS, name="sample"))
    pd.Series(["a", "b"] * 6, rna.index, name="label")[::-1].to_csv("labels.csv")
    {
        "rna.csv": rna.to_csv,
        "turned.csv": rna.T.to_csv,
        "rna.xlsx": rna.rename(index={"=A1": "'=A1"}).to_excel,  # openpyxl would write a formula
        "rna.parquet": rna.to_parquet,
    }[name](name)
    flags = [f"--view=rna={name}", "--labels=labels.csv", *QUICK]
    run("evaluate", *flags, "--folds=2", "--save-splits=splits.csv", "--predictions=first.csv")
    run("evaluate", *flags, "--splits=splits.csv", "--predictions=second.csv")
    first, second = (table_of(Path(own).read_text()) for own in ("first.csv", "second.csv"))
    assert_frame_equal(first, second)
    expected = {own.replace("=", "'="): "ab"[k % 2] for k, own in enumerate(ODD_IDS)}
    assert dict(zip(first["sample"], first["label"], strict=True)) == expected
