import json
from html import unescape

import numpy as np
import pandas as pd
import pytest
from commands import make_tables, run, table_of, write_study
from sklearn.metrics import adjusted_rand_score


def test_it_finds_subtypes_reports_them_and_places_new_samples(tmp_path):
    rna, protein, labels = make_tables(90, gaps=(6, 5))
    files = write_study(tmp_path, rna, protein, labels[10:])
    outputs = ["--report", tmp_path / "r.html", "--save", tmp_path / "model.kw"]
    result = run("cluster", *files, *outputs)
    table = table_of(result.stdout)
    assert list(table) == ["sample", "cluster", "component1", "component2"]
    assert adjusted_rand_score(table["cluster"], labels[table["sample"]]) == 1
    assert "adjusted Rand index 1.00" in result.stderr
    page = (tmp_path / "r.html").read_text("utf-8")
    for part in ("map", "stability", "views", "known", "markers-2", "methods"):
        assert f'id="{part}"' in page
    assert "markers are descriptive" in page
    placed = table_of(run("predict", tmp_path / "model.kw", *files[:2]).stdout)
    assert placed["cluster"].tolist() == table["cluster"].tolist()
    assert "Clusters: 3" in run("inspect", tmp_path / "model.kw").stdout


def test_survival_is_compared_and_is_no_feature(tmp_path):
    rna, _, labels = make_tables(60, gaps=(6, 0))
    months = np.arange(60) % 7 + 20 * (labels == "basal")
    rna.assign(months=months, died=np.arange(60) % 5 > 0).to_csv(tmp_path / "all.csv")
    flags = ["--time", "months", "--event", "died", "-k", 3, "--report", tmp_path / "r.html"]
    result = run("cluster", tmp_path / "all.csv", *flags, "--json")
    assert json.loads(result.stdout)["p_value"] < 1e-4
    assert "view data: 4 columns" in result.stderr
    assert "number at risk" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize("flags", [[], ["-k", 1]])
def test_one_gaussian_has_no_clusters_and_no_markers(tmp_path, flags):
    pd.DataFrame(np.random.default_rng(0).normal(size=(80, 5))).add_prefix("x").to_csv(
        tmp_path / "x.csv", index=False
    )
    result = run("cluster", tmp_path / "x.csv", *flags, "--report", tmp_path / "r.html")
    assert set(table_of(result.stdout)["cluster"]) == {0}
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "No clusters" in page
    assert "markers" not in page


def test_clusters_that_follow_a_site_are_said_to_and_a_reference_frees_them(tmp_path):
    rna, _, labels = make_tables(60, gaps=(6, 0))
    site = np.arange(60) // 30
    (rna + 30 * site[:, None]).to_csv(tmp_path / "rna.csv")
    pd.Series(np.where(site, "Oslo", "Lima"), rna.index, name="city").to_csv(tmp_path / "site.csv")
    files = ["--view", tmp_path / "rna.csv", "--view", tmp_path / "site.csv"]
    result = run("cluster", *files, "-k", 2, "--json")
    expected = {"view": "site", "column": "city", "adjusted_rand_index": 1}
    assert json.loads(result.stdout)["follows"] == expected
    assert "use --reference site" in result.stderr

    result = run("cluster", *files, "-k", 3, "--reference", "site", "--report", tmp_path / "r.html")
    table = table_of(result.stdout)
    assert adjusted_rand_score(table["cluster"], labels[table["sample"]]) > 0.8  # as with one site
    assert "clusters follow" not in result.stderr
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "We regressed the mean and the variance" in page
    assert "city=" not in page


def test_the_report_names_an_outlier_and_says_how_gaps_were_met(tmp_path):
    rna, _, _ = make_tables(60, gaps=(6, 0))
    rna.iloc[7] *= 1000
    rna.iloc[9, 0] = np.nan
    rna.to_csv(tmp_path / "rna.csv")
    result = run(
        "cluster", tmp_path / "rna.csv", "-k", 1, "--json", "--report", tmp_path / "r.html"
    )
    assert json.loads(result.stdout)["outliers"] == ["S007"]
    page = unescape((tmp_path / "r.html").read_text("utf-8"))
    for words in ("found without 'S007'", "on standardised columns", "columns that both had"):
        assert words in page
