"""Fits on a real cluster of two processes, against the same rows in memory."""

import os
import sys
import time
from copy import copy
from unittest.mock import Mock

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from clusters import local_client
from distributed import wait
from pyarrow import parquet
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import accuracy_score, r2_score
from synthetic import make_records, make_views

import kernelweave as kw
from kernelweave._data.sample import Sample
from kernelweave._fit.routes.pool import draw_pool
from kernelweave._fit.shard import Shard
from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.outcome import Targets
from kernelweave._runtime.dask import worker
from kernelweave._runtime.dask.cluster import Cluster, DaskShards
from kernelweave._runtime.dask.graph import Graph
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.low_rank.passes import Embedded

X, CODES, VIEWS = make_views(150, n_classes=3)
NAMES = np.array(["ant", "bee", "cat"])[CODES]
QUICK = {"views": VIEWS, "kernels": "rbf", "rank": 20}
SQUARES = kw.MKLClassifier(**QUICK, weights="uniform", C=1, loss="squared_error", calibrate=False)


@pytest.fixture(scope="module")
def client():
    with local_client(processes=True) as client:
        yield client


def chunked(values, rows=75):
    return da.from_array(values, (rows, *values.shape[1:]))


def assert_same_scores(model, other, rows=X):
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    found, expected = (getattr(own, method)(rows) for own in (model, other))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def tasks_left(client):
    """The scheduler hears of a release a moment later."""
    for _ in range(500):
        if not (left := list(client.cluster.scheduler.tasks)):
            break
        time.sleep(0.01)
    return left


def test_without_a_client_fit_says_so_and_predictions_are_lazy():
    with pytest.raises(ValueError, match="no client is active"):
        clone(SQUARES).fit(chunked(X), NAMES)
    model = kw.MKMEDClassifier(VIEWS, kernels="rbf", c=4).fit(X, NAMES)
    rows, weights = da.from_array(X, ((70, 0, 80), 3)), np.arange(150) // 70
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=3)
    tables = {name: chunked(X[:, own], own.stop * 10) for name, own in VIEWS.items()}
    for method in ("predict", "predict_proba", "decision_function", "view_contributions"):
        expected = getattr(model, method)(X)
        for given in (rows, frame, tables):
            lazy = getattr(model, method)(given)
            assert isinstance(lazy, da.Array)
            assert (lazy.dtype, lazy.shape[1:]) == (expected.dtype, expected.shape[1:])
            assert lazy.compute() == pytest.approx(expected)
    lazy, expected = model.predict(rows, view="b"), model.predict(X, view="b")
    assert model.score(rows, chunked(NAMES, 40), weights) == pytest.approx(
        accuracy_score(NAMES, model.predict(X), sample_weight=weights)
    )
    model.fit(X, NAMES[::-1])
    assert (lazy.compute() == expected).all()
    with pytest.raises(ValueError, match="X has 6 features"):
        model.predict(rows[:, 1:])


def test_awkward_partitions_give_the_model_of_one_process(client, tmp_path):
    order = np.argsort(CODES, kind="stable")  # so that partitions lack classes
    rows, labels = X[order], NAMES[order]
    rows[5:30, VIEWS["b"]] = np.nan
    weights = np.where(np.arange(150) < 10, 0, 1 + np.arange(150) % 3)
    model = kw.MKMEDClassifier(**QUICK, c=[2, 8], class_weight="balanced", multiclass="ovo")
    expected = clone(model).fit(rows, labels, weights)

    padded = da.from_array(np.vstack([rows[:60], rows[:9], rows[60:]]), ((10, 50, 9, 90), 3))
    unknown = padded[da.from_array(~np.isin(np.arange(159), range(60, 69)), padded.chunks[:1])]
    model.fit(unknown, chunked(labels, 40), weights)
    assert model.support_.tolist() == expected.support_.tolist()
    assert model.objective_ == pytest.approx(expected.objective_)
    kw.save(model, tmp_path / "model.kw")
    found = kw.load(tmp_path / "model.kw").predict_proba(X)
    np.testing.assert_allclose(found, expected.predict_proba(X), atol=1e-4)
    assert tasks_left(client) == []


@pytest.mark.parametrize(
    "model",
    [kw.MVMEDClassifier(**QUICK, c=2, tol=0.5), kw.MKLOneClass(**QUICK, tol=0.5)],
    ids=lambda model: type(model).__name__,
)
def test_other_machines(client, model):
    assert_same_scores(clone(model).fit(chunked(X), CODES > 0), clone(model).fit(X, CODES > 0))


def test_regression_on_sparse_chunks_with_groups(client):
    y, groups = np.column_stack([X[:, 0] ** 2, X[:, 5] + 1e6]), np.arange(150) % 11
    model = kw.MKLRegressor(**QUICK, C=3)
    expected = clone(model).fit(sparse.csr_array(X), y, groups=groups)
    rows = chunked(X).map_blocks(sparse.csr_array)
    model.fit(rows, chunked(y, 40), groups=chunked(groups.astype(str), 100))
    assert_same_scores(model, expected)
    assert model.score(rows, y) == pytest.approx(r2_score(y, expected.predict(X)))


def test_typed_columns_and_screening_give_the_model_of_one_process(client):
    frame, y = make_records(120)
    genes = np.random.default_rng(0).normal(size=(120, 80))
    genes[:, 0] += 4 * y
    frame = frame[["shop", "day"]].join(pd.DataFrame(genes).add_prefix("g"))
    model = kw.MKMEDClassifier(rank=20, c=4)
    lazy = clone(model).fit(rows := dd.from_pandas(frame, 2), y)
    assert "screened" in lazy.kernel_names_[lazy.weights_.argmax()]
    assert_same_scores(lazy, model.fit(frame, y), frame)
    np.testing.assert_array_equal(lazy.predict(rows).compute(), model.predict(frame))


def test_frames_and_dicts_of_them(client):
    frame = pd.DataFrame(X, [f"s{k:03}" for k in range(150)], list("abcdefg")).assign(y=NAMES)
    model = clone(SQUARES).set_params(views={"a": list("abcd"), "b": list("efg")})
    expected, lazy = clone(SQUARES).fit(X, NAMES), dd.from_pandas(frame, npartitions=2)
    model.fit(lazy[list("gfedcba")], lazy["y"].repartition(npartitions=3))
    assert (model.predict(lazy).compute() == expected.predict(X)).all()

    tables = {"a": lazy[list("abcd")], "b": dd.from_pandas(frame[list("efg")], npartitions=3)}
    assert_same_scores(clone(SQUARES).fit(tables, frame["y"]), expected)
    with pytest.raises(ValueError, match="IDs of y disagree with those of X"):
        model.fit(lazy, frame["y"][::-1])
    with pytest.raises(ValueError, match="sorted by its index, and y has no IDs"):
        model.fit(lazy, NAMES)


def test_labels_follow_their_rows_through_a_shuffle(client):
    def scrambled(part):  # as the order within a shuffled partition, it differs from run to run
        return part.sample(frac=1).reset_index(drop=True)

    frame = pd.DataFrame(X).rename(columns=str).assign(y=CODES)
    lazy = dd.from_pandas(frame, npartitions=3).shuffle("0").map_partitions(scrambled)
    model = clone(SQUARES).set_params(rank=150).fit(lazy.drop(columns="y"), lazy["y"])
    assert_same_scores(model, clone(model).fit(X, CODES))


@pytest.mark.parametrize("selected_by", ["frame", "views"])
def test_only_the_columns_in_use_are_read(client, tmp_path, selected_by):
    frame = pd.DataFrame(X, columns=list("abcdefg")).assign(y=CODES, spare=np.arange(150.0))
    frame.to_parquet(path := tmp_path / "rows.parquet")
    # Any read of the spare column now fails.
    start = parquet.read_metadata(path).row_group(0).column(8).data_page_offset
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(40))
    lazy = dd.read_parquet(path)
    with pytest.raises(OSError, match="page header"):
        lazy.compute(scheduler="sync")

    rows = lazy[list("abcdefg")] if selected_by == "frame" else lazy
    model = clone(SQUARES).set_params(views={"a": list("abcd"), "b": list("efg")})
    model.fit(rows, lazy["y"])
    expected = clone(SQUARES).fit(X, CODES)
    assert model.n_features_in_ == len(rows.columns)
    assert (model.predict(rows).compute() == expected.predict(X)).all()
    assert model.score(rows, lazy["y"]) == pytest.approx(expected.score(X, CODES))


def test_a_fit_uses_the_client_whatever_the_default_scheduler(client):
    with dask.config.set(scheduler="threads"):
        model = clone(SQUARES).fit(chunked(X), chunked(NAMES))
    assert_same_scores(model, clone(SQUARES).fit(X, NAMES))


def test_fits_that_are_tasks_may_fill_every_thread(client):
    def fit(model, rows, labels):
        return model.fit(da.from_array(rows, (75, 7)), labels)

    count = sum(client.nthreads().values())
    fits = [client.submit(fit, SQUARES, X, NAMES, pure=False) for _ in range(count)]
    for future in fits:
        assert_same_scores(future.result(timeout=120), clone(SQUARES).fit(X, NAMES))
        future.release()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": NAMES[1:]}, "y has 149 entries, but X has 150"),
        ({"y": np.where(np.arange(150) == 80, np.nan, CODES)}, "starts at row 75.* in row 5"),
        ({"y": np.array([*NAMES[:75], *CODES[75:]], object)}, "mixes text"),
        ({"sample_weight": CODES == 1}, "only one class"),
        ({"sample_weight": 0}, "weight of zero"),
        ({"groups": np.ones(150)}, "one group"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(client, change, message):
    with pytest.raises(ValueError, match=message) as kept_alive:
        clone(SQUARES).fit(chunked(X), **{"y": NAMES} | change)
    assert tasks_left(client) == [], kept_alive


@pytest.mark.parametrize(
    "model",
    [
        kw.MKMEDClassifier(rank=None),
        kw.MKMEDClassifier(kernels="precomputed"),
        kw.EMKLClassifier(),
        kw.KernelFusion(),
    ],
)
def test_what_would_load_every_row_is_refused(model):
    with pytest.raises(ValueError, match=r"pass X.compute\(\)"):
        model.fit(chunked(X), NAMES)


def test_the_pool_is_bounded_and_the_same_for_any_partitions(client):
    codes, present = (np.arange(30_000) % 1000 == 0).astype(int), np.ones((2, 30_000), bool)
    present[1, 300:] = False
    rows = np.arange(30_000)
    targets = Targets(Classes(np.arange(2)), codes, np.ones(30_000))
    whole = Shard(Sample([rows[:, None]] * 2, present), targets, rows).hashed()
    pools = []
    for size in (30_000, 1000):
        with Cluster(Resources()) as cluster:
            graph = Graph()
            parts = [graph.add(copy, whole.take(slice(k, k + size))) for k in rows[::size]]
            pools.append(draw_pool(cluster.shards(graph, parts, [size] * len(parts)), 2, 500, 0))
    pool = pools[0]
    assert pool.rows.tolist() == pools[1].rows.tolist()
    assert len(pool) <= 500 + 20 + 100 + 2
    assert pool.targets.values.sum() >= 20
    assert pool.sample.present[1].sum() >= 50
    for share, values in ((0.001, pool.targets.values), (0.01, pool.sample.present[1])):
        assert np.average(values, weights=pool.targets.weights) == pytest.approx(share, rel=0.1)


def after_first_pass(monkeypatch, action):
    total, done = DaskShards.total, []

    def watched(shards, term, *arguments):
        result = total(shards, term, *arguments)
        if term is Embedded.sums and not done:
            done.append(action(shards))
        return result

    monkeypatch.setattr(DaskShards, "total", watched)
    return done


def test_ctrl_c_leaves_only_the_users_data(client, monkeypatch):
    def interrupt(shards):
        raise KeyboardInterrupt

    rows = chunked(X).persist()
    after_first_pass(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt) as kept_alive:
        clone(SQUARES).fit(rows, NAMES)
    assert (rows.compute() == X).all()
    for future in client.futures_of(rows):
        future.release()
    assert tasks_left(client) == [], kept_alive


def test_partitions_share_a_workers_budget_and_survive_a_move(client, monkeypatch):
    rows, labels, _ = make_views(40_000)
    model = clone(SQUARES).set_params(rank=100, max_memory="6MB")

    def inspect(shards):
        stored = client.map(lambda part: sys.getsizeof(part._made), shards.parts)
        sizes, holders = client.gather(stored), client.who_has(shards.parts)
        moved = client.gather(shards.parts)
        return sizes, [holders[part.key][0] for part in shards.parts], moved

    done = after_first_pass(monkeypatch, inspect)
    model.fit(chunked(rows, 5000), labels)
    sizes, homes, moved = done[0]
    by_worker = pd.Series(sizes).groupby(homes).sum()
    assert len(by_worker) == 2
    assert by_worker.between(1e6, 6e6).all()
    assert [part._made for part in moved] == [None] * 8
    expected = clone(model).fit(rows, labels).score(rows, labels)
    assert model.score(rows, labels) == pytest.approx(expected, abs=0.005)


@pytest.mark.filterwarnings("error:device=")
def test_only_the_workers_need_the_device(client, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setitem(sys.modules, "torch", None)  # in this process alone

    def kinds(shards):
        return client.gather(client.map(lambda part: str(type(part._made._stored)), shards.parts))

    done = after_first_pass(monkeypatch, kinds)
    model = clone(SQUARES).set_params(device="torch:cpu").fit(chunked(X), NAMES)
    assert all("torch.Tensor" in kind for kind in done[0])
    expected = clone(SQUARES).fit(X, NAMES).decision_function(X)
    np.testing.assert_allclose(model.decision_function(chunked(X)).compute(), expected, atol=1e-4)
    with pytest.raises(ImportError, match="pip install torch"):
        model.fit(X, NAMES)


@pytest.mark.parametrize(("max_memory", "on_card"), [("auto", 7 * 10**10), ("5MB", 5 * 10**6)])
def test_a_workers_memory_limit_does_not_cap_its_gpu(max_memory, on_card, monkeypatch):
    torch = pytest.importorskip("torch")
    answers = {"is_available": True, "device_count": 1, "mem_get_info": (10**11, 10**11)}
    for name, answer in (answers | {"memory_reserved": 0, "memory_allocated": 0}).items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=answer))
    small = Mock(**{"memory_manager.memory_limit": 10**8, "state.nthreads": 1})
    monkeypatch.setattr(worker, "get_worker", lambda: small)
    resources = worker._WorkerBudget(worker.Allowance("fit", 1, max_memory, "cuda:0"))._shared
    assert resources.memory.total <= 10**7
    assert resources.device.memory.total == pytest.approx(on_card)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r"pip install .*\[dask\]"):
        clone(SQUARES).fit(chunked(X), NAMES)


def test_reordered_rows_past_the_pool_give_the_model_of_one_process(client):
    rows, labels, views = make_views(9000, gaps=(1, 1))
    rows[:2000], labels[:2000] = rows[-2000:], labels[-2000:]  # repeats, in other partitions
    model = kw.MKMEDClassifier(views, kernels="rbf", weights="uniform", rank=30, c=4, tol=1e-5)
    expected = clone(model).fit(rows, labels).predict_proba(rows)
    order = np.random.default_rng(0).permutation(9000)
    model.fit(chunked(rows[order], 2000), labels[order])
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-4)


def test_intervals_on_a_cluster_know_the_dates_groups_and_signs_of_all_partitions(client):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=160), "day": pd.date_range("2020", periods=160)})
    level = rng.normal(size=160).cumsum()
    frame["y"] = level - np.sort(level[:150])[1]  # one row is negative
    frame["group"] = np.arange(160) // 2
    lazy = dd.from_pandas(frame[:150], npartitions=3)
    bounds = []
    for rows in (lazy, frame[:150]):
        model = kw.MKLRegressor(kernels="rbf", weights="uniform", rank=30)
        model.fit(rows[["x", "day"]], rows["y"], groups=rows["group"])
        bounds.append(model.predict_interval(frame[["x", "day"]]))
    np.testing.assert_allclose(*bounds, atol=1e-3)
    assert bounds[0].min() < 0


def test_a_killed_worker_changes_nothing(client, monkeypatch):
    """It comes last, as the new worker would be slow to load the package for another test."""

    def kill(shards):
        wait(shards.parts)
        (home, *_) = client.who_has(shards.parts)[shards.parts[0].key]
        pid = client.run(os.getpid, workers=[home])[home]
        psutil.Process(pid).kill()

    done = after_first_pass(monkeypatch, kill)
    model = clone(SQUARES).fit(chunked(X, 40), NAMES)
    assert done
    assert_same_scores(model, clone(SQUARES).fit(X, NAMES))
