import json

import pytest
from commands import QUICK, make_tables, run, table_of, write_study

import kernelweave as kw

GMT = "growth\tna\tTP53\tmyc\tESR1\tOTHER\nsignal\thttp://x\tMYC\tEGFR\t\t\ntiny\t\tTP53\n"
EXPECTED = {"growth": ["TP53", "ESR1", "MYC"], "signal": ["MYC", "EGFR"]}


@pytest.mark.parametrize("text", [GMT, "\ufeff" + GMT.replace("\n", "\r\n") + "\r\n"])
def test_sets_become_overlapping_views(tmp_path, text):
    (tmp_path / "sets.gmt").write_bytes(text.encode())
    assert kw.read_gmt(tmp_path / "sets.gmt", make_tables()[0]) == EXPECTED


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GMT.replace("\t", ","), "between tabs"),
        (GMT + GMT, "repeats the set 'growth'"),
        ("growth\tTP53\tMYC\tESR1\n", "description belongs"),
        ("growth\tna\t7157\t4609\n", "names genes as '7157'"),
        ("", "no gene set"),
    ],
)
def test_an_unusable_file_is_refused(tmp_path, text, words):
    (tmp_path / "sets.gmt").write_text(text)
    with pytest.raises(ValueError, match=words):
        kw.read_gmt(tmp_path / "sets.gmt", make_tables()[0])


@pytest.mark.parametrize("is_one_table", [False, True])
def test_gene_sets_by_command(tmp_path, is_one_table):
    (tmp_path / "sets.gmt").write_text(GMT)
    *data, labels = write_study(tmp_path, *make_tables())
    data = [tmp_path / "rna.csv"] if is_one_table else data
    flags = [*data, labels, *QUICK, "--gene-sets", tmp_path / "sets.gmt"]
    facts = json.loads(run("evaluate", *flags, "--folds", 2, "--json").stdout)
    assert list(facts["view_weights"]) == ["growth", "signal", "protein"][: 3 - is_one_table]
    run("fit", *flags, "-o", tmp_path / "model.kw")
    predicted = table_of(run("predict", tmp_path / "model.kw", *data).stdout)["prediction"]
    assert (predicted == make_tables()[2].to_numpy()).mean() > 0.9


def test_one_gene_does_not_cost_a_table_its_view_and_unused_columns_are_counted(tmp_path):
    rna, protein, labels = make_tables()
    genes = rna.join(rna.add_suffix("B")).assign(ACTB=1.0)
    (tmp_path / "sets.gmt").write_text("\t".join(["all", "na", *genes.columns[:-1], "p_akt"]))
    flags = [*write_study(tmp_path, genes, protein, labels), "--gene-sets", tmp_path / "sets.gmt"]
    result = run("fit", *flags, *QUICK, "-o", tmp_path / "model.kw")
    assert list(kw.load(tmp_path / "model.kw").view_weights_) == ["all", "protein"]
    assert "1 of the 9 columns of 'rna' are in none of the gene sets" in result.stderr
