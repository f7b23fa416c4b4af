"""How much of a fit stays on the host, and so the most that any GPU could speed it up.

The GPU's code runs on the CPU, on one thread, and the time outside PyTorch's calls is the host's.
"""

import time
import warnings

import torch
from common import SYNTHETIC, load, make_synthetic, parser, print_table
from sklearn.base import clone
from torch.overrides import TorchFunctionMode

import kernelweave as kw


class DeviceClock(TorchFunctionMode):
    seconds = 0.0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        start = time.perf_counter()
        result = function(*args, **kwargs or {})
        self.seconds += time.perf_counter() - start
        return result


def fit_seconds(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def measure(title, model, X, y):
    host, device = (clone(model).set_params(n_jobs=1, device=name) for name in ("cpu", "torch:cpu"))
    for warming in (host, device):
        warming.fit(X[:: len(X) // 500], y[:: len(X) // 500])
    plain = fit_seconds(host, X, y)
    with DeviceClock() as clock:
        left = fit_seconds(device, X, y) - clock.seconds
    return title, f"{plain:.1f}", f"{left:.1f}", f"{plain / left:.1f}"


def rows(data):
    for name in ("cub", "landuse21", "lipophilicity", "adult"):
        X, y, views = load(data, name)
        model = (kw.MKLRegressor if y.dtype.kind == "f" else kw.MKMEDClassifier)(views)
        yield measure(f"{name}, defaults", model, X, y)
    model = kw.MKMEDClassifier(**SYNTHETIC)
    yield measure("200,000 synthetic rows at rank 1,000", model, *make_synthetic(200_000)[:2])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    header = ["Fit", "Without a device, s", "Left on the host, s", "Ceiling"]
    print_table(header, rows(parser(__doc__).parse_args().data))
