"""Parquet tables on a cluster, against a local read of the same files."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from clusters import local_client
from commands import make_tables, refusal, run, table_of, write_study

import kernelweave as kw
from kernelweave._readers.cluster import read_on_cluster

IDS = pd.Index([f"S{k:02}" for k in range(90)], name="sample")
X = np.arange(90) / 7


@pytest.fixture
def client():
    with local_client(processes=False) as client:
        yield client


def test_the_command_line_matches_parquet_tables_by_id(client, tmp_path):
    rna, protein, labels = make_tables()
    protein, labels = protein[::-1][5:], labels.sample(frac=1, random_state=0)[3:]
    dd.from_pandas(rna, npartitions=2).to_parquet(tmp_path / "rna")
    protein.reset_index().to_parquet(tmp_path / "protein.parquet")
    labels.to_frame().to_parquet(tmp_path / "labels.parquet")
    files = [f"--view=rna={tmp_path}/rna", f"--view=protein={tmp_path}/protein.parquet"]
    files += [f"--labels={tmp_path}/labels.parquet", "--scheduler", client.scheduler.address]
    settings = ["--method=mkl", "--loss=squared_error", "--kernel=rbf", "-C1", "--weights=uniform"]
    told = run("fit", *files, *settings, "-o", tmp_path / "cluster.kw").stderr
    assert "42 samples" in told
    assert "no label or no view: 3" in told

    study = write_study(tmp_path, rna, protein, labels)
    run("fit", *study, *settings, "-o", tmp_path / "here.kw")
    found, expected = (
        table_of(run("predict", tmp_path / name, *study[:2]).stdout)
        for name in ("cluster.kw", "here.kw")
    )
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)
    pd.concat([labels, labels[:1]]).to_frame().to_parquet(tmp_path / "labels.parquet")
    assert "only 42 different sample IDs" in refusal("fit", *files, "-o", tmp_path / "cluster.kw")
    protein.reset_index(drop=True).to_parquet(tmp_path / "protein.parquet")
    assert "shows no sample IDs" in refusal("fit", *files, "-o", tmp_path / "cluster.kw")


def test_parquet_tables_on_a_cluster_are_read_as_they_are_here(client, tmp_path):
    ids, paths = np.arange(95, 110), {name: str(tmp_path / f"{name}.parquet") for name in "ab"}
    pd.DataFrame({"id": ids, "x": ids / 2}).set_index("id").to_parquet(paths["a"])
    flags = pd.DataFrame({"id": ids * 1.0, "flag": ids % 3 == 0, "label": ids % 2 == 0})[::-1]
    flags[["id", "label"]].to_parquet(labels := tmp_path / "labels.parquet")
    flags.to_parquet(paths["b"])  # its copy of the labels must not become a feature

    def read():
        return read_on_cluster(None, paths, {}, str(labels), None, None, None, True)

    found, expected = read(), kw.read_data(views=paths, labels=labels)
    assert found.X.compute().to_dict("list") == expected.X.to_dict("list")
    assert list(found.y.compute()) == list(expected.y)
    flags.assign(id=[f"{k:03}" for k in ids])[["id", "flag"]].to_parquet(paths["b"])
    with pytest.raises(ValueError, match="IDs are matched as text"):
        read()


@pytest.fixture
def write(tmp_path):
    def write(name, ids=IDS, **columns):
        frame = pd.DataFrame({key: pd.Series(v).array for key, v in columns.items()}, ids)
        frame.to_parquet(tmp_path / f"{name}.parquet")
        return str(tmp_path / f"{name}.parquet")

    return write


def read_there(data=None, views=(), columns=(), labels=None, label_column=None, **more):
    """The rules for columns are the same under any scheduler, and this one is the quickest."""
    more = {"groups": None, "task": None, "labelled": True} | more
    with dask.config.set({"scheduler": "sync", "dataframe.shuffle.method": "tasks"}):
        return read_on_cluster(data, dict(views), dict(columns), labels, label_column, **more)


def assert_read_alike(**arguments):
    found, expected = read_there(**arguments), kw.read_data(**arguments)
    assert list(found.X.columns) == list(expected.X.columns)
    np.testing.assert_allclose(found.X.compute(), expected.X)
    assert (found.task, list(found.y.compute())) == (expected.task, list(expected.y))
    return found


def repeated(*values):
    return [values[k % len(values)] for k in range(90)]


def test_a_copy_of_the_labels_or_groups_in_another_case_is_no_feature(write):
    views = {"a": write("a", x=X, Outcome=repeated(0, 1), SITE=repeated(1, 2, 3))}
    labels = write("labels", outcome=repeated("ill", "well"), site=repeated(1, 2, 3))
    found = assert_read_alike(views=views, labels=labels, groups="site", label_column="outcome")
    assert found.views == {"a": ["a:x"]}
    assert "column 'outcome' is not used as a feature" in found.summary


@pytest.mark.parametrize(
    "labels",
    [
        repeated("NA", "Tumour", "Normal", "n/a", None, "-", " Normal"),
        repeated("+", "-", "?"),
        repeated("1", "2", "unknown"),
        repeated("01", "1", "2"),
        repeated("1", "2", "2b"),
        repeated("-0,5", "1,25", "NA"),
        pd.Categorical(repeated(3, 5)),
        repeated(1.0, 2.0, np.nan),
        repeated(*range(25)),
        np.arange(90) * 3,
        X,
    ],
)
def test_labels_and_their_task_are_those_of_a_local_read(write, labels):
    assert_read_alike(views={"a": write("a", x=X)}, labels=write("labels", outcome=labels))


@pytest.mark.parametrize(
    ("labels", "task", "cause"),
    [
        (repeated("NA", "Tumour", "tumour"), None, "holds 'tumour', and other rows hold 'Tumour'"),
        ([*map(str, X[1:]), "1.5x"], None, "holds '1.5x' where a finite number is expected"),
        (repeated(*range(5, 130, 5)), None, "25 different labels, from 5 to 125"),
        (repeated("ill", "well"), "regression", "regression needs numbers"),
        (repeated("0,5", "1,25"), None, "decimals, thousands or the items of a list"),
        (repeated("NA"), None, "No sample"),
        (pd.array(repeated(None), "string"), None, "No sample|no labels|0 columns"),
    ],
)
def test_labels_are_refused_for_the_same_cause(write, labels, task, cause):
    files = {"views": {"a": write("a", x=X)}, "labels": write("labels", outcome=labels)}
    for read in (read_there, kw.read_data):
        with pytest.raises(ValueError, match=cause):
            read(**files, task=task)


def test_categorical_keeps_two_spellings_apart(write, client, tmp_path):
    data = write("data", x=X, label=repeated("AA", "Aa"))
    assert_read_alike(data=data, categorical="label")
    flags = ["--scheduler", client.scheduler.address, "-o", tmp_path / "model.kw"]
    assert "features must be numbers" in refusal("fit", data, "--categorical=label,x", *flags)


def test_columns_are_picked_by_the_same_rules(write):
    data = write("data", G_1=X, G_2=-X, p=X**2, q=X + 1, Class=repeated("a", "b"))
    assert_read_alike(data=data, columns={"g": "g_", "lab": "4-5"}, drop="g_2")
    assert_read_alike(data=data, label_column="cla*", id_column="SAMPLE")
    labels = write("labels", study=repeated("one"), outcome=repeated("ill", "well"))
    assert_read_alike(views={"a": data}, labels=labels, drop="class")


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (IDS.str.replace("S02", "s02"), "has the sample ID 'S02', and .*b.parquet has 's02'"),
        ("T" + IDS, "b.parquet shares no sample ID"),
    ],
)
def test_ids_are_refused_for_the_same_cause(write, ids, cause):
    views = {"a": write("a", x=X), "b": write("b", ids, x=X)}
    for read in (read_there, kw.read_data):
        with pytest.raises(ValueError, match=cause):
            read(views=views, labels=write("labels", outcome=repeated(0, 1)))
