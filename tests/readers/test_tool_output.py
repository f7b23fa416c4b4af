"""Tables as laboratory tools write them: comments, annotations, and IDs that differ."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from commands import make_tables

import kernelweave as kw

RNA, PROTEIN, LABELS = make_tables(15)
HEADER, BODY = RNA.to_csv(sep="\t", lineterminator="\n").split("\n", 1)
TURNED = RNA.T.rename_axis("gene")
TOP, GENES = TURNED.to_csv(sep="\t", lineterminator="\n").split("\n", 1)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LABELS.to_csv("labels.csv")


def read(table, **options):
    text = table if isinstance(table, str) else table.to_csv(sep="\t")
    Path("t.txt").write_text(text)
    return kw.read_data("t.txt", **{"labels": "labels.csv"} | options)


def assert_rna(data):
    np.testing.assert_array_equal(data.X, RNA)
    assert list(data.ids) == list(RNA.index)


def across(mark, word):
    return f"{mark}" + f"\t{word}" * len(RNA) + "\n"


TYPES = "\tNUMBER" * 4
WRITTEN = {
    "a comment with separators": f'# run "a", b\tc\n{HEADER}\n{BODY}# sum\t1\t2\t3\t4\n# end\tof\n',
    "metadata above": f"#Name\ta\tb\tc\td\n#STRING{TYPES}\n#1\t1\t1\t1\t1\n{HEADER}\n{BODY}",
    "metadata under the header": f"{HEADER}\n#q2:types{TYPES}\n{BODY}",
    "a marked header": f"# made by a tool\n#{HEADER}\n#a remark\n{BODY}",
    "more comments than rows": across("!Sample_title", '"x"') * 99 + f"{TOP}\n{GENES}!table_end\n",
    "GCT 1.2": "#1.2\n4\t15\n" + TURNED.assign(D="na").iloc[:, np.r_[-1:15]].to_csv(sep="\t"),
    "R's row numbers": RNA.reset_index().rename(index=lambda k: k + 1).to_csv(index_label=False),
    "a footnote": f"{HEADER}\n{BODY}\nAll values are logarithms\t\t\t\t\n",
    "totals of samples": TOP + "\n" + GENES + across("Total", 7),
    "names last": TURNED.assign(gene=TURNED.index).to_csv(index=False),
}


@pytest.mark.parametrize("way", WRITTEN)
def test_lines_around_the_table(way):
    data = read(WRITTEN[way])
    assert_rna(data)
    assert list(data.X) == list("data:" + RNA.columns)


def test_ids_may_start_like_comments():
    for ids in ("#" + RNA.index, RNA.index.str.replace("S000", "#0").str.replace("S014", "#14")):
        assert list(read(RNA.set_axis(ids), labels=None).ids) == sorted(ids)


def test_declared_metadata_is_no_feature_but_may_be_named():
    table = pd.concat([LABELS.to_frame().assign(age=np.arange(15) % 4).T, TURNED])
    table.insert(0, "score7", ["na", "na", 1, 2, 3, 4])
    text = "#1.3\n4\t15\t1\t2\n" + table.to_csv(sep="\t", index_label="id")
    data = read(text, labels=None, label_column="subtype")
    assert_rna(data)
    assert list(data.y) == list(LABELS)


@pytest.mark.parametrize("gap", ["[Not Available]", "[Unknown]", "(missing)", "<NA>"])
def test_bracketed_gaps(gap):
    table = RNA.assign(site=["a", "b", gap] * 5, dose=[gap, *np.arange(14) / 3])
    gaps = read(table, raw=True).X.isna().sum()
    assert gaps[gaps > 0].to_dict() == {"site": 5, "dose": 1}


ANNOTATED = TURNED.assign(Chr="chr1", Start=range(4), log2FC=0.41, taxonomy=[*"abcd"])
ANNOTATED = ANNOTATED.iloc[:, np.r_[15:18, :15, 18]]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"drop": "log2FC,taxonomy"},
        {"drop": "2-4"},
        {"columns": {"a": "S0"}},
        {"columns": {"a": "5-19"}},
    ],
)
def test_annotations_beside_samples_in_columns(options):
    data = read(ANNOTATED, **options)
    assert_rna(data)
    assert "as they are no samples: 'Chr', 'Start', 'log2FC', 'taxonomy'" in str(data)
    assert_rna(read(ANNOTATED, labels=None, like=data, **options))


@pytest.mark.filterwarnings("ignore:labels.csv lists 1 sample")
def test_drop_reaches_samples_and_features_alike():
    with pytest.warns(UserWarning, match="1 sample that no view has"):
        data = read(TURNED, drop=["S003", "MYC"])
    np.testing.assert_array_equal(data.X, RNA.drop(index="S003", columns="MYC"))


@pytest.mark.parametrize("corner", ["#OTU ID", "v4"])
def test_numbers_as_names_of_features(corner):
    table = TURNED.set_axis(pd.Index([5321, 16400, 1040, 438], name=corner))
    data = read(table)
    assert list(data.X) == ["data:5321", "data:16400", "data:1040", "data:438"]
    assert_rna(read(table[::-1], labels=None, like=data))


@pytest.mark.parametrize("names", [["a", "b", "a", "c"], ["a", "", "", "c"], [1, 1, 1, 2]])
def test_repeated_and_blank_names_are_matched_by_order_with_a_warning(names):
    table = TURNED.set_axis(pd.Index(names, name="gene"))
    with pytest.warns(UserWarning, match="repeated or blank names .* matched by order"):
        assert_rna(read(table, like=read(table)))


@pytest.mark.parametrize("gap", ["", "NA", "?"])
def test_numbers_with_a_gap_in_any_row_are_no_ids(gap):
    for row in range(15):
        table = RNA.assign(label=LABELS)
        table.iloc[row, row % 2] = np.nan
        data = read(table.to_csv(index=False, na_rep=gap), labels=None)
        np.testing.assert_array_equal(data.X, table.iloc[:, :4])


def test_prose_and_dates_are_no_ids():
    texts = [f"it fits well, says buyer {k}" for k in range(15)]
    table = RNA.assign(note=texts, day=pd.date_range("2020-01-01", periods=15), label=LABELS)
    for columns in (["note", "day"], ["day", "note"]):
        data = read(table[[*columns, "MYC", "label"]].to_csv(index=False), labels=None, raw=True)
        assert (data.has_ids, list(data.X)) == (False, [*columns, "MYC"])


def test_a_parquet_index_is_no_feature():
    for index in (np.arange(15) % 4, [np.arange(15) // 2, np.arange(15) % 2]):
        RNA.set_axis(index).to_parquet("t.parquet")
        np.testing.assert_array_equal(kw.read_table("t.parquet"), RNA)


def test_the_column_of_ids_is_the_one_that_the_other_files_share():
    patients = pd.Index([f"P-{k * 7}x" for k in range(15)], name="patient_id")
    LABELS.reset_index().set_axis(patients).to_csv("labels.csv")
    data = read(TURNED)
    assert_rna(data)
    assert "as other IDs: column 'patient_id'; IDs in column 'sample'" in str(data)


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("spelling", ["{}-01A", "tumour_{}", "/data/{}.bam", "{}"])
def test_ids_that_differ_are_shown_and_a_flag_matches_them(spelling, turned):
    table = RNA.rename(index=lambda name: spelling.format(name).lower())[::-1]
    table = table.T if turned else table
    with pytest.raises(ValueError, match=r"'S0\d\d'.*--match-ids"):
        read(table)
    data = read(table, match_ids=True)
    assert list(data.y) == list(LABELS)
    np.testing.assert_array_equal(data.X, RNA)


@pytest.mark.filterwarnings("ignore:Samples with no label", "ignore:labels.csv lists")
def test_ids_that_partly_differ_warn_and_those_that_pair_twice_are_refused():
    with pytest.warns(UserWarning, match="left out|'S003'") as caught:
        assert len(read(RNA.rename(index={"S003": "S003A"})).y) == 14
    assert any("'S003': one is the start of the other" in str(one.message) for one in caught)
    with pytest.raises(ValueError, match="'S003-N' with 'S003'; 'S003-T' with 'S003'"):
        read(RNA.rename(index={"S003": "S003-T", "S004": "S003-N"}), match_ids=True)
    with pytest.warns(UserWarning, match="left out"):
        assert len(read(RNA.rename(index={"S001": "S0011"}), match_ids=True).y) == 14


def test_a_kernel_whose_header_r_has_rewritten():
    ids = pd.Index(RNA.index.str.replace("S", "1-"), name="sample")
    LABELS.set_axis(ids).to_csv("labels.csv")
    kernel = (RNA @ RNA.T).set_axis(ids).set_axis("X" + ids.str.replace("-", "."), axis=1)
    data = read(kernel.iloc[:, ::-1])
    np.testing.assert_allclose(data.X[:, :, 0], kernel)
    np.testing.assert_allclose(read(kernel[:4], like=data).X, data.X[:4])


def test_a_long_table_is_to_be_pivoted():
    with pytest.raises(ValueError, match="long form, pivot it"):
        read(RNA.stack().rename_axis(["sample", "feature"]).rename("value"))


def test_all_problems_come_in_one_message():
    table = RNA.astype(object).rename(index={"S009": "S008"})
    table.iloc[[1, 4], 0], table.iloc[2, 3] = ["<LOD", "high"], "1.5x"
    with pytest.raises(ValueError, match="repeats the sample ID 'S008'") as caught:
        read(table.to_csv().replace("S012,", "S012,1,"))
    words = ["line 14, has 6 fields", "'S008'", "(also line 6), with 'high'", "'1.5x'"]
    lines = str(caught.value).splitlines()
    assert [word in line for word, line in zip(words, lines, strict=True)] == [True] * 4


def test_a_quoted_cell_may_look_like_rows_or_be_long():
    notes = ["soft, warm\nfits, well\n```\n# no, comment, here", "x" * 200_000, "a", "a"]
    pd.DataFrame({"x": [1.5, 2.5, 0.5, 1], "note": notes}).to_csv("t.csv", index=False)
    assert list(kw.read_table("t.csv", raw=True)["note"]) == notes


def test_merged_cells_stand_for_all_that_they_cover():
    book = openpyxl.Workbook()
    rows = [["A study"], ["sample", "label", "Genes"], [None, None, "a", "b"]]
    rows += [["S1", "ill", 1, 2], ["S2", None, 3], ["S3", "well", 4, 5], ["S4", None, 6, 7]]
    for row in rows:
        book.active.append(row)
    for cells in ("A1:D1", "A2:A3", "B2:B3", "C2:D2", "B4:B5", "B6:B7", "C5:D5"):
        book.active.merge_cells(cells)
    book.save("t.xlsx")
    data = kw.read_data("t.xlsx")
    assert list(data.y) == ["ill", "ill", "well", "well"]
    assert data.X.to_dict("list") == {"data:a": [1, 3, 4, 6], "data:b": [2, 3, 5, 7]}


def test_a_code_for_missing_among_the_labels_stops_the_read():
    pd.Series([1, 2, -9] * 5, RNA.index, name="phenotype").to_csv("labels.csv")
    with pytest.raises(ValueError, match=r"--missing -9.*--categorical"):
        read(RNA)
    with pytest.warns(UserWarning, match="no label are left out: 5"):
        assert len(read(RNA, missing=-9).y) == 10
    assert set(read(RNA, categorical="phenotype").y) == {"1", "2", "-9"}


def test_a_header_that_a_model_cannot_match_is_warned_of():
    model = kw.MKMEDClassifier(kernels="rbf", c=4).fit(RNA.to_numpy(), LABELS.to_numpy())
    with pytest.warns(UserWarning, match="'TP53'.* matched by position"):
        read(RNA, like=model)
    assert_rna(read(RNA.to_csv(header=False), like=model))


@pytest.mark.parametrize(("corner", "prefix"), [("Gene ID", "g"), ("", "ENSG0000000000")])
def test_genes_down_the_side_show_where_the_samples_are_without_labels(corner, prefix):
    genes = pd.Index([f"{prefix}{k}" for k in range(len(TURNED))], name=corner)
    dataset = read(TURNED.set_axis(genes), labels=None, labelled=False)
    assert list(dataset.ids) == list(RNA.index)


@pytest.mark.parametrize(("known", "is_turned"), [(3, True), (2, False)])
def test_a_few_known_symbols_show_genes_down_the_side(known, is_turned):
    names = ["Actb", "SLC2A1", "ZNF217"][:known] + [f"Q{k}" for k in range(len(TURNED) - known)]
    dataset = read(TURNED.set_axis(names), labels=None, labelled=False)
    assert set(dataset.ids) == set(RNA.index if is_turned else names)


def test_genes_that_may_be_the_samples_get_a_warning():
    table = TURNED.iloc[:, :3].set_axis(["length", "expression", "conservation"], axis=1)
    with pytest.warns(UserWarning, match="--samples-in columns"):
        dataset = read(table, labels=None, labelled=False)
    assert sorted(dataset.ids) == sorted(TURNED.index)
