"""One body of tests for NumPy, PyTorch on the CPU, and CUDA where there is one."""

import operator
import pickle
import sys
import threading
from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import pairwise

import kernelweave as kw
from kernelweave._data.layout import Layout
from kernelweave._gram.build import GramBuilder, KernelSettings
from kernelweave._gram.tiling import kernel_edge
from kernelweave._runtime.memory import MemoryBudgetError
from kernelweave._runtime.resources import Resources, device_in_use
from kernelweave._solvers.dense import product
from kernelweave._transforms.stage import Transforms
from kernelweave.weights import LpNorm, Nonlinear

torch = pytest.importorskip("torch")
from strict_device import Remote, make_small, make_strict  # noqa: E402

VIEWS = {"a": slice(0, 6), "b": slice(6, 10)}
KERNELS = ["linear", "poly", "rbf", "laplacian", "cosine", "chi2", "intersection", "tanimoto"]
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["cpu", "torch:cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request, monkeypatch):
    if request.param == "torch:cpu":
        make_strict(monkeypatch)
    return request.param


def counts(n_rows, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(n_rows) % 3
    return random.poisson(1 + 2 * (np.arange(10) % 3 == y[:, None])).astype(float), y


def gram_of(X, kernels, resources, normalize="trace", scale="auto"):
    layout, sample = Layout.learn(X, VIEWS)
    settings = KernelSettings(layout, kernels, scale, normalize, 1e-9, 0)
    return GramBuilder(settings, Transforms([None, None]), resources).build(
        sample, np.ones(len(sample)), None
    )


def test_the_strict_device_refuses_what_cuda_would(monkeypatch):
    make_strict(monkeypatch)
    device, host = Resources(device="torch:cpu").device, np.ones((2, 2))
    there = device.put(host)
    assert isinstance((there @ there.T)[np.array([1])].exp(), Remote)
    for mistake in (
        lambda: np.asarray(there),
        lambda: there * host,
        lambda: host @ there,
        lambda: there + torch.ones(2),
        lambda: operator.iadd(host, there),
        lambda: host.__setitem__(0, there[0]),
        lambda: there.__setitem__(0, host[0]),
    ):
        with pytest.raises(TypeError):
            mistake()


@pytest.mark.filterwarnings("error")
def test_any_array_makes_the_round_trip(device):
    table = np.arange(12.0).reshape(3, 4)
    frozen = np.broadcast_to(table, table.shape)
    device = Resources(device=device).device
    for array in (frozen, table[::-1], table[:1][::-1], table.T, table.astype(">f4"), table[:0]):
        np.testing.assert_array_equal(device.get(device.put(array)), array)
    assert device.get(device.put(table, np.float32)).dtype == np.float32


@pytest.mark.parametrize("normalize", ["trace", "sphere", None])
@pytest.mark.parametrize("form", ["dense", "sparse", "missing"])
def test_tiles_equal_the_hosts(device, normalize, form):
    X = counts(40)[0]
    X[3] = 0
    if form == "sparse":
        X = sparse.csr_array(X * (np.random.default_rng(0).random(X.shape) < 0.1))
    elif form == "missing":
        X[:9, :6] = X[30:, 6:] = np.nan
    with Resources(device=device) as resources:
        gram = gram_of(X, [*KERNELS, pairwise.linear_kernel], resources, normalize)
        gram, device = gram.with_products([[0, 11], [2, 3, 12]]), resources.device
        kernels, weights = gram.kernels, np.arange(gram.n_kernels) % 5 / 7
        rows, some = gram.rows(weights >= 0), np.array([31, 3, 5])
        there = kernels.put(rows, device)
        expected = dict(kernels.each(rows[some], rows[2:], weights >= 0))
        for k, tile in kernels.each(there[some], there[2:], weights >= 0):
            np.testing.assert_allclose(device.get(tile), expected[k], atol=1e-9)
        np.testing.assert_allclose(
            device.get(kernels.combined(rows[some], there[2:], weights)),
            sum(weights[k] * tile for k, tile in expected.items()),
            atol=1e-9,
        )


def both(model, device, X, y):
    """The model fitted on the host and on the device."""
    return (clone(model).set_params(device=name).fit(X, y) for name in ("cpu", device))


FIXED = {"views": VIEWS, "kernels": ["rbf", "linear", "laplacian"], "tol": 1e-7}
MODELS = {
    "mkmed": kw.MKMEDClassifier(**FIXED, weights="uniform", c=4),
    "learned": kw.MKLClassifier(**FIXED, weights=LpNorm(2, tol=1e-7), C=1, per_class_weights=True),
    "products": kw.MKLRegressor(**FIXED, weights=Nonlinear(2), C=1),
    "one_class": kw.MKLOneClass(**FIXED),
    "mvmed": kw.MVMEDClassifier(**FIXED, c=4, calibrate=False),
    "svm2k": kw.SVM2KClassifier(**FIXED, C=1, D=0.1, calibrate=False),
    "emkl": kw.EMKLClassifier(VIEWS, kernel={"a": "laplacian"}, delta=[0, 1]),
    "emkl_landmarks": kw.EMKLRegressor(VIEWS, rank=20),
    "fusion": kw.KernelFusion(VIEWS, weights="uniform"),
}
MODELS |= {
    f"{name}_low_rank": clone(MODELS[name]).set_params(rank=15)
    for name in ("mkmed", "one_class", "svm2k", "fusion")
}


def outputs(model, X):
    names = ("decision_function", "transform", "predict")
    return next(getattr(model, name) for name in names if hasattr(model, name))(X)


@pytest.mark.parametrize("name", MODELS)
def test_models_equal_the_hosts(device, name):
    (X, y), new = counts(60), counts(20, seed=1)[0]
    X[:5, :6] = new[:3, :6] = np.nan
    start = Remote.products
    host, model = both(MODELS[name], device, X, y)
    fitted = Remote.products
    np.testing.assert_allclose(outputs(model, new), outputs(host, new), atol=1e-4)
    assert (start < fitted < Remote.products) == (device == "torch:cpu")
    if "fusion" not in name:
        parts = model.view_contributions(new)
        np.testing.assert_allclose(parts, host.view_contributions(new), atol=1e-4)


@pytest.mark.parametrize(
    ("width", "room", "moves"), [(32, 10**6, True), (31, 10**6, False), (32, 10**4, False)]
)
def test_a_product_goes_to_the_device_if_it_is_wide_and_has_room(width, room, moves, monkeypatch):
    meter = make_small(monkeypatch, room)
    random = np.random.default_rng(0)
    left = random.random((40, 50), np.float32)
    right = random.random((50, width))
    with Resources(device="torch:cpu") as resources:
        np.testing.assert_allclose(product(left, right, resources), left @ right)
    assert (meter.peak > 0) == moves


@pytest.mark.parametrize("device", ["torch:cpu", pytest.param("cuda", marks=NO_GPU)], indirect=True)
def test_the_default_learns_the_hosts_metric_weights_and_strength(device):
    X = np.random.default_rng(1).normal(size=(450, 32))  # on which no two values of c nearly tie
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) > 0
    host, there = both(kw.MKMEDClassifier(), device, X[:400], y[:400])
    assert any("relevant" in name for name in there.kernel_names_)
    assert there.c_ == host.c_
    np.testing.assert_allclose(there.weights_, host.weights_, atol=0.01)
    np.testing.assert_allclose(there.predict_proba(X[400:]), host.predict_proba(X[400:]), atol=0.01)


@pytest.mark.parametrize("form", ["float32", "sparse", "precomputed"])
def test_the_exact_solver_works_without_room_for_the_matrix(device, form):
    X, y = counts(600)
    model = kw.MKMEDClassifier(kernels="rbf", c=2, calibrate=False, multiclass="ovo", n_jobs=2)
    if form == "sparse":
        X = sparse.csr_array(np.tile(X, 40) * (np.random.default_rng(0).random((600, 400)) < 0.08))
    elif form == "precomputed":
        X, model = pairwise.rbf_kernel(X), model.set_params(kernels="precomputed")
    else:
        X = X.astype(np.float32)
    expected = model.fit(X, y == 0).decision_function(X[:50])
    model.set_params(device=device, max_memory="1.7MB").fit(X, y == 0)
    np.testing.assert_allclose(model.decision_function(X[:50]), expected, atol=1e-2)


@pytest.mark.parametrize(
    "model",
    [
        kw.MKLRegressor(kernels="rbf", C=1, normalize=None),
        kw.MKLRegressor(kernels="rbf", C=1, normalize=None, rank=20),
        kw.EMKLRegressor(rank=40, bandwidth="mean", alpha=1),
    ],
    ids=["exact", "low_rank", "emkl"],
)
def test_rows_that_outgrow_the_device_pass_through_it(model, monkeypatch):
    X, y = counts(300)
    X, meter = np.tile(X, 32), make_small(monkeypatch, room := 750_000)
    host, there = both(clone(model).set_params(n_jobs=1), "torch:cpu", X, y)
    np.testing.assert_allclose(there.predict(X[:50]), host.predict(X[:50]), atol=1e-2)
    assert 0 < meter.peak < room < X.nbytes


@pytest.mark.parametrize("kernel", ["chi2", "intersection"])
@pytest.mark.parametrize("max_memory", ["auto", "2MB"])
def test_a_tile_sums_over_all_columns_at_once(kernel, max_memory, monkeypatch):
    X, widths, total = np.tile(counts(90)[0], 20), set(), torch.Tensor.sum
    layout, sample = Layout.learn(X, None)
    settings = KernelSettings(layout, kernel, "auto", None, 1e-9, 0)

    def matrix(device):
        with Resources(1, max_memory, 0, device) as resources:
            builder = GramBuilder(settings, Transforms([None]), resources)
            return builder.build(sample, np.ones(len(X)), None).matrix(np.ones(1))

    monkeypatch.setattr(torch.Tensor, "sum", lambda x, **k: widths.add(x.shape[2]) or total(x, **k))
    np.testing.assert_allclose(matrix("torch:cpu"), matrix("cpu"), atol=1e-9)
    assert widths <= {X.shape[1]}


def test_threads_take_turns_at_tiles_as_large_as_one_threads(monkeypatch):
    (X, y), edges, peaks = counts(900), [], []
    model = kw.MKMEDClassifier(**FIXED, weights=LpNorm(2), c=2, calibrate=False, device="torch:cpu")
    for n_jobs in (1, 8):
        with monkeypatch.context() as patch:
            meter = make_small(patch, 20_000_000)
            with Resources(n_jobs, device="torch:cpu") as resources:
                edges.append(kernel_edge(gram_of(X, "rbf", resources).kernels, resources))
            model.set_params(n_jobs=n_jobs, tol=1e-2).fit(X, y).predict(X)
            peaks.append(meter.peak)
    assert edges == [250, 250]
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_full_device_is_explained(error, n_jobs, monkeypatch):
    X, y = counts(300)
    model = kw.MKLRegressor(kernels="rbf", C=1, device="torch:cpu", n_jobs=n_jobs, max_memory="9MB")
    model.fit(X, y)
    monkeypatch.setattr(torch.Tensor, "exp_", Mock(side_effect=error))
    for call in (lambda: model.predict(X), lambda: model.fit(X, y)):
        with pytest.raises(MemoryBudgetError, match=r"torch:cpu ran out.*below the 9\.0 MB"):
            call()
    monkeypatch.setattr(torch.Tensor, "exp_", Mock(side_effect=RuntimeError("something else")))
    with pytest.raises(RuntimeError, match="something else"):
        model.fit(X, y)


def test_the_callers_modes_are_set_aside_and_restored(device):
    kind = "cuda" if device == "cuda" else "cpu"
    with torch.autocast(kind), torch.inference_mode():
        with Resources(device=device) as resources:
            ones = resources.device.put(np.ones((2, 2), np.float32))
            assert resources.device.get(ones @ ones).dtype == np.float32
        assert torch.is_autocast_enabled(kind)
        assert torch.is_inference_mode_enabled()
    ones[:] = 2.0  # as another thread would, which an inference tensor refuses


def test_coarse_products_are_avoided_without_touching_the_setting(device):
    X, y = counts(500)
    X = np.tile(X, 8).astype(np.float32)
    model = kw.MKLRegressor(kernels="rbf", C=1, tol=1e-2)
    torch.set_float32_matmul_precision("medium")
    try:
        assert Resources(device=device).device.real("f4") == ("f4" if device == "cpu" else "f8")
        host, there = both(model, device, X, y)
        np.testing.assert_allclose(there.predict(X), host.predict(X), atol=1e-4)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_fitted_model_predicts_without_pytorch(device, tmp_path, monkeypatch):
    X, y = counts(60)
    model = kw.MKMEDClassifier(VIEWS, kernels="rbf", device=device).fit(X, y)
    expected, pickled = model.predict_proba(X), pickle.dumps(model)
    kw.save(model, tmp_path / "model.kw")
    monkeypatch.setitem(sys.modules, "torch", None)
    for loaded in (kw.load(tmp_path / "model.kw"), pickle.loads(pickled)):
        with nullcontext() if device == "cpu" else pytest.warns(match="the CPU predicts"):
            np.testing.assert_allclose(loaded.predict_proba(X), expected, atol=1e-9)
    with pytest.raises(ImportError, match=r"pip install torch.*\[gpu\]"):
        model.set_params(device="cuda").fit(X, y)


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CUDA", 0, None])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(ValueError, match="use 'cpu', 'cuda'"):
        kw.MKMEDClassifier(device=name).fit(*counts(9))


@pytest.mark.parametrize(("built", "advice"), [(False, "pip install"), (True, "nvidia-smi")])
def test_a_missing_gpu_stops_a_fit_but_not_a_prediction(built, advice, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    X, y = counts(30)
    model = kw.MKLRegressor(kernels="rbf").fit(X, y)
    expected = model.predict(X)
    with pytest.warns(match="the CPU predicts"):
        np.testing.assert_array_equal(model.set_params(device="cuda").predict(X), expected)
    with pytest.raises(ValueError, match=advice):
        model.fit(X, y)


def list_two_gpus(monkeypatch):
    answers = {"is_available": True, "device_count": 2, "current_device": 1}
    answers |= {"mem_get_info": (900, 5000), "memory_reserved": 300, "memory_allocated": 200}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


def test_a_gpus_budget_is_its_free_memory_under_max_memory(monkeypatch):
    list_two_gpus(monkeypatch)
    with pytest.raises(MemoryError, match=r"cuda:1 allows 700 bytes. Use device='cpu'"):
        Resources(device="cuda").device.memory.require(701, "This")
    with pytest.raises(MemoryError, match="max_memory allows 500 bytes"):
        Resources(max_memory=500, device="cuda:0").device.memory.require(501, "This")
    with pytest.raises(ValueError, match="the last GPU here is 'cuda:1'"):
        Resources(device="cuda:2")
    full = RuntimeError("CUDA error: out of memory")
    monkeypatch.setattr(torch.cuda, "mem_get_info", Mock(side_effect=full))
    with pytest.raises(MemoryBudgetError, match=r"cuda:1 ran out of memory.*another GPU"):
        Resources(device="cuda")


@pytest.mark.parametrize("failing", ["current_device", "mem_get_info"])
def test_a_gpu_that_is_listed_but_busy_counts_as_missing(failing, monkeypatch):
    list_two_gpus(monkeypatch)
    busy = RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable\nMore text")
    monkeypatch.setattr(torch.cuda, failing, Mock(side_effect=busy))
    X, y = counts(30)
    model = kw.MKLRegressor(kernels="rbf").fit(X, y)
    expected = model.predict(X)
    with pytest.warns(match="the CPU predicts"):
        np.testing.assert_array_equal(model.set_params(device="cuda").predict(X), expected)
    with pytest.raises(kw.MissingDeviceError, match=r"busy or unavailable\).*device='cpu'"):
        model.fit(X, y)
    assert Resources(device="cuda", on_cluster=True).device.is_host


@pytest.mark.parametrize(
    ("given", "name"),
    [("cpu", "cpu"), ("torch:cpu", "cpu"), ("cuda", "cuda:1"), ("cuda:0", "cuda:0")],
)
def test_a_device_has_the_name_that_pytorch_knows(given, name, monkeypatch):
    list_two_gpus(monkeypatch)
    assert Resources(device=given).device.name == name


def test_the_device_in_use_is_that_of_the_innermost_call_in_every_thread():
    outer = Resources(2)
    outer.device.name = "cuda:1"
    both_threads = threading.Barrier(2, timeout=60)

    def in_a_thread(_):
        both_threads.wait()
        return device_in_use()

    with outer:
        assert outer.map(in_a_thread, range(2)) == ["cuda:1", "cuda:1"]
        with Resources():
            assert device_in_use() == "cpu"
        assert device_in_use() == "cuda:1"
    assert device_in_use() == "cpu"
