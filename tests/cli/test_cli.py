import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, make_tables, refusal, run, table_of, write_study

import kernelweave as kw
from kernelweave._cli import main
from kernelweave._kernels.formulas import BY_NAME as KERNELS
from kernelweave.weights._resolve import BY_NAME as WEIGHTINGS

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path, *make_tables())


@pytest.fixture
def model(study, tmp_path):
    run("fit", *study, *QUICK, "-o", tmp_path / "model.kw")
    return tmp_path / "model.kw"


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "kernelweave", "evaluate", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--labels" in result.stdout
    assert "numpy" not in result.stderr


def test_help_names_every_weighting_and_kernel():
    helps = {flag.name: flag.help for flag in main.commands["fit"].params[2:]}
    assert [name for name in WEIGHTINGS if name not in helps["weights"]] == []
    assert [kind for kind in KERNELS.values() if kind._name not in helps["kernel"]] == []


def test_the_demo_overwrites_no_file_of_the_users(tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    assert "labels.csv exists" in refusal("demo", "--write", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("fault", [lambda *_: {}["key"], lambda *_: np.ones(2) + np.ones(3)])
def test_an_unexpected_error_is_called_a_bug(fault, study, monkeypatch):
    monkeypatch.setattr("kernelweave._cli.evaluate.build_estimators", fault)
    plain = run("evaluate", *study, status=1).stderr
    assert "a bug in kernelweave" in plain
    assert "Traceback" not in plain
    for arguments in (["--traceback", "evaluate"], ["evaluate", "--traceback"]):
        assert "Traceback (most recent call last)" in run(*arguments, *study, status=1).stderr


def test_numpys_error_within_the_package_is_no_bad_input(model, study, monkeypatch):
    monkeypatch.setattr(
        "kernelweave._outcomes.reporters.classes.ClassScorer.columns", lambda *_: {"p": [1, 2]}
    )
    assert "a bug in kernelweave: ValueError" in run("predict", model, *study[:2], status=1).stderr


def test_fit_and_predict_agree_with_the_library(study, tmp_path):
    fitted = run("fit", *study, *QUICK, "-o", tmp_path / "model.kw")
    assert fitted.stdout == ""
    assert "45 samples" in fitted.stderr
    assert "view rna: 4 columns" in fitted.stderr
    assert "basal (15)" in fitted.stderr
    table = table_of(run("predict", tmp_path / "model.kw", *study[:2]).stdout)

    rna, protein, labels = make_tables()
    tables = {"rna": rna, "protein": protein}
    expected = kw.MKMEDClassifier(kernels="rbf", c=4).fit(tables, labels)
    assert list(table) == ["sample", "prediction", "p(basal)", "p(her2)", "p(luminal)"]
    assert list(table["sample"]) == list(rna.index)
    assert list(table["prediction"]) == list(expected.predict(tables))
    np.testing.assert_allclose(table.iloc[:, 2:], expected.predict_proba(tables), atol=1e-4)


def test_predict_with_a_view_left_out_warns_in_one_line(model, study):
    result = run("predict", model, study[0], "--quiet")
    (warning,) = result.stderr.splitlines()
    assert warning.startswith("Warning: ")
    assert "'protein'" in warning
    expected = kw.load(model).predict({"rna": make_tables()[0]}, view="rna")
    assert list(table_of(result.stdout)["prediction"]) == list(expected)


def test_predict_refuses_a_misspelt_view_and_an_absent_column(model, tmp_path):
    assert "no view 'rma'" in refusal("predict", model, f"--view=rma={tmp_path / 'rna.csv'}")
    make_tables()[0].drop(columns="MYC").to_csv(tmp_path / "new.csv")
    assert "'MYC'" in refusal("predict", model, f"--view=rna={tmp_path / 'new.csv'}")


def test_inspect_says_what_was_chosen(model):
    text, fitted = run("inspect", model).stdout, kw.load(model)
    assert all(words in text for words in ("c = 4", "rna:rbf", "duality gap", "basal"))
    facts = json.loads(run("inspect", model, "--json").stdout)
    assert facts["kernel_weights"] == dict(zip(fitted.kernel_names_, fitted.weights_, strict=True))
    assert facts["views"] == {"rna": 4, "protein": 3}


def test_settings_reach_the_estimator(study, tmp_path):
    flags = "--method mkl:loss=squared_hinge --weights lpnorm:p=1.5 -C 1,3 --seed 7 --n-jobs 1"
    flags += " --kernel linear --kernel rna=rbf:gamma=0.25 --max-memory 1GB --scale none"
    run("fit", *study, *flags.split(), "-o", tmp_path / "model.kw")
    params = kw.load(tmp_path / "model.kw").get_params()
    expected = {"loss": "squared_hinge", "weights__p": 1.5, "C": [1, 3], "random_state": 7}
    expected |= {"n_jobs": 1, "kernels__rna__gamma": 0.25, "max_memory": "1GB", "scale": None}
    assert {name: params[name] for name in expected} == expected
    assert type(params["kernels__protein"]).__name__ == "Linear"


@pytest.mark.parametrize("weights", [*WEIGHTINGS, "0.3,0.7", "protein=1,rna=2"])
def test_every_weighting_is_reachable(study, tmp_path, weights):
    run("fit", *study, *QUICK, "--weights", weights, "-o", tmp_path / "model.kw")
    assert kw.load(tmp_path / "model.kw").view_weights_["rna"] > 0.25


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-c 0.5", "greater than 1"),
        ("--weights=-1,2", "non-negative"),
        ("--weights best", "'simplemkl'"),
        ("--kernel rbf:width=2", "'gamma'"),
        ("--method forest", "'mkmed'"),
        ("--loss hinge", "does not apply"),
        ("--label-column grade", "no such column"),
        ("--view extra=absent.csv", "absent.csv does not exist"),
        ("--max-memory lots", "2GB"),
        ("--header rma=no", "'rma'"),
    ],
)
def test_bad_input_is_one_message_and_harms_no_file(study, tmp_path, flags, words):
    (output := tmp_path / "model.kw").write_bytes(b"earlier")
    assert words in refusal("fit", *study, *flags.split(), "-o", output)
    assert output.read_bytes() == b"earlier"


def test_outputs_are_checked_before_any_work(study, tmp_path):
    assert "folder" in refusal("fit", *study, "-o", tmp_path / "absent" / "model.kw")
    assert "overwritten" in refusal("fit", *study, "-o", tmp_path / "rna.csv")


def test_a_damaged_model_is_refused(model, study):
    model.write_bytes(model.read_bytes()[:200])
    assert "damaged" in refusal("predict", model, *study[:2])


def test_formulas_stay_text_in_predictions(tmp_path):
    rna, protein, labels = make_tables()
    ids = pd.Index(["=A1", "@x", "007", "NA", "1e5", "-3", *rna.index[6:]], name="sample")
    tables = [table.set_axis(ids) for table in (rna, protein, labels.replace("her2", "+her2"))]
    study = write_study(tmp_path, *tables)
    run("fit", *study, *QUICK, "-o", tmp_path / "model.kw")
    run("predict", tmp_path / "model.kw", *study[:2], "-o", tmp_path / "out.csv")
    table = table_of((tmp_path / "out.csv").read_text())
    assert list(table["sample"][:6]) == ["'=A1", "'@x", "007", "NA", "1e5", "-3"]
    assert set(table["prediction"]) == {"basal", "'+her2", "luminal"}


def test_the_reference_lists_every_flag():
    reference = (DOCS / "cli.md").read_text("utf-8")
    flags = [flag for command in main.commands.values() for flag in command.params]
    options = [flag.opts for flag in flags if flag.param_type_name == "option"]
    assert [names for names in options if not any(n in reference for n in names)] == []


@pytest.mark.filterwarnings("ignore:Views that every training row had")
@pytest.mark.parametrize(("page", "name"), [("data.md", "new"), ("results.md", "result")])
def test_the_manuals_examples_run(study, tmp_path, monkeypatch, page, name):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    exec(code, names := {})
    assert "rna" in str(names[name])


def test_several_files_without_view_are_told_how():
    assert "--view a.csv --view b.csv" in refusal("evaluate", "a.csv", "b.csv")


def test_inspect_claims_no_optimum_for_batches(tmp_path):
    rna, _, labels = make_tables()
    model = kw.MKMEDClassifier(kernels="rbf", c=4).partial_fit(rna, labels, labels.unique())
    kw.save(model, path := tmp_path / "batches.kw")
    assert "1 call of partial_fit" in run("inspect", path).stdout
    assert json.loads(run("inspect", path, "--json").stdout, parse_constant=pytest.fail)["rank"]


def test_only_predictions_go_to_standard_output():
    assert "name a file" in refusal("fit", "data.csv", "-o", "-")


@pytest.mark.parametrize(
    "flags",
    [["--kernel", "data=rbf"], ["--weights", "data=1"]],
)
def test_flags_written_for_one_view_keep_a_table_with_words_whole(flags, tmp_path):
    rna, _, labels = make_tables()
    rna.assign(site=["north", "south", "east"] * 15, y=labels).to_csv(table := tmp_path / "t.csv")
    run("fit", table, "--label-column", "y", *flags, "-o", model := tmp_path / "model.kw")
    assert list(kw.load(model).view_weights_) == ["data"]
    predicted = table_of(run("predict", model, table).stdout)["prediction"]
    assert (predicted == labels.to_numpy()).mean() > 0.9
    assert kw.load(model).score(pd.read_csv(table), labels.to_numpy()) > 0.9


@pytest.mark.parametrize("targets", ["TP53", ["TP53", "MYC"]])
def test_predict_gives_intervals(targets, study, tmp_path):
    rna = make_tables()[0]
    regressor = kw.MKLRegressor(kernels="rbf").fit({"rna": rna}, rna[targets])
    kw.save(regressor, path := tmp_path / "regressor.kw")
    table = table_of(run("predict", path, study[0], "--interval", 0.8, "--std").stdout)
    _, std = regressor.predict({"rna": rna}, return_std=True)
    np.testing.assert_allclose(table.filter(regex="std"), std.reshape(len(rna), -1), rtol=1e-5)
    shares = json.loads(run("inspect", path, "--variance", "--json").stdout)["variance_components"]
    np.testing.assert_allclose(shares["rna"], regressor.variance_components_["rna"])
    assert "Shares of the variance: rna" in run("inspect", path, "--variance").stdout
    expected = regressor.predict_interval({"rna": rna}, 0.8).reshape(len(rna), -1)
    np.testing.assert_allclose(table.filter(regex="lower|upper"), expected, rtol=1e-5)


def test_classes_have_no_intervals(model, study):
    assert "needs a regression model" in refusal("predict", model, *study[:2], "--interval", 0.9)
    assert "needs an MKLRegressor" in refusal("predict", model, *study[:2], "--std")
    assert "--variance cannot" in refusal("inspect", model, "--variance")


def test_times_past_the_last_event_get_a_warning(study, tmp_path):
    rna = make_tables()[0]
    outcome = pd.DataFrame({"time": np.arange(45), "event": np.arange(45) < 30}, rna.index)
    kw.save(kw.MKLSurvival().fit({"rna": rna}, outcome), path := tmp_path / "survival.kw")
    assert run("predict", path, study[0], "--times", "12,29", "-q").stderr == ""
    assert "was at 29" in run("predict", path, study[0], "--times", "12,30", "-q").stderr
