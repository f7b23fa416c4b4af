"""What the commands write: CSV in which text stays text, and what a fit chose."""

import csv
import json

import pandas as pd
import pytest
from commands import QUICK, make_tables, refusal, run, write_study

import kernelweave as kw
from kernelweave._cli.files import write_csv


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path, *make_tables())


def test_no_cell_starts_a_formula_or_a_row(tmp_path):
    given = ["=A1", " +x", "a\r=1", 'say "b", =c', "-1.5", "-", "<b>"]
    write_csv(pd.DataFrame({"@id": given, "value": [1 / 3, -2, *[None] * 5]}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        ids, values = zip(*csv.reader(file), strict=True)
    assert ids == ("'@id", "'=A1", "' +x", "a\n=1", 'say "b", =c', "-1.5", "-", "<b>")
    assert values == ("value", "0.3333333333", "-2", *[""] * 5)


def test_a_low_rank_fit_says_so(study, tmp_path):
    path = tmp_path / "model.kw"
    fitted = run("fit", *study, "--method", "emkl", "--rank", 20, "-o", path)
    assert "20 landmarks" in fitted.stderr
    assert "20 landmarks" in run("inspect", path).stdout
    assert json.loads(run("inspect", path, "--json").stdout)["rank"] == 20
    assert "landmarks" not in run("fit", *study, *QUICK, "-o", path).stderr


def test_predict_ignores_the_resources_of_the_fit(study, tmp_path):
    run("fit", *study, *QUICK, "-o", path := tmp_path / "model.kw")
    expected = run("predict", path, *study[:2]).stdout
    kw.save(kw.load(path).set_params(max_memory=1), path)
    assert run("predict", path, *study[:2]).stdout == expected
    assert "n_jobs=0" in refusal("predict", path, *study[:2], "--n-jobs", 0)


def test_predict_refuses_a_transformer(study, tmp_path):
    kw.save(kw.KernelFusion().fit({"rna": make_tables()[0]}), tmp_path / "model.kw")
    assert "transform" in refusal("predict", tmp_path / "model.kw", study[0])
