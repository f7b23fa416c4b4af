"""One body of tests for NumPy, PyTorch on the CPU, and CUDA where there is one."""

import operator

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import pairwise

from kernelweave._gram.build import KernelSettings, build_gram
from kernelweave._resources import Resources
from kernelweave._views.layout import Layout

torch = pytest.importorskip("torch")
from strict_device import Remote, make_strict  # noqa: E402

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
    settings = KernelSettings(kernels, scale, normalize, 1e-9, 0)
    return build_gram(layout, sample, np.ones(len(sample)), settings, resources)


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
