"""A GPU's gain: as it is measured, and the most that it could be."""

import time
from functools import partial

from sklearn.base import clone

from benchmarks.shared.data import load, make_synthetic
from benchmarks.shared.measuring import median_seconds, seconds
from benchmarks.shared.models import default, synthetic_model
from benchmarks.shared.output import percent, table


def against_cpu(options):
    """A low-rank fit to 200,000 rows on `--device`, against the CPU."""
    train, test = make_synthetic(options, 200_000)
    # The device goes first, so that a missing one is reported at once.
    models = {device: synthetic_model(device=device) for device in (options.device, "cpu")}
    # Both calls end by copying their results to the host, so no work is left queued on a GPU.
    fits = {device: partial(model.fit, train.X, train.y) for device, model in models.items()}
    predictions = {device: partial(model.predict, test.X) for device, model in models.items()}
    fitting = median_seconds(fits, options.repeats(3))
    predicting = median_seconds(predictions, options.repeats(3))
    with table("Device", "Fit, s", "Times as fast as the CPU", "Predict, s", "Accuracy") as row:
        for device, model in models.items():
            row(
                device,
                f"{fitting[device]:.2f}",
                f"{fitting['cpu'] / fitting[device]:.1f}",
                f"{predicting[device]:.3f}",
                f"{model.score(test.X, test.y):.4f}",
            )


def ceiling(options):
    """How much of a fit stays on the host, and so the most that any GPU could gain.

    The GPU's code runs on the CPU, on one thread. The CPU time outside PyTorch is the host's.
    """
    with table("Fit", "Without a device, s", "Can move to a device, %", "Ceiling") as row:
        for name in options.chosen_sets(
            ["cub", "landuse21", "lipophilicity", "adult", "synthetic"]
        ):
            if name == "synthetic":
                data, _ = make_synthetic(options, 200_000)
                model = synthetic_model(n_jobs=1)
                title = f"{len(data):,} synthetic rows at rank 1,000"
            else:
                data = load(options, name)
                model = default(data, n_jobs=1)
                title = f"{name}, defaults"
            on_device = clone(model).set_params(device="torch:cpu")
            few = data[:: max(len(data) // 500, 1)]
            for warming in (model, on_device):
                warming.fit(few.X, few.y)
            plain = seconds(model.fit, data.X, data.y, clock=time.process_time)
            left = seconds_outside_torch(partial(on_device.fit, data.X, data.y))
            row(title, f"{plain:.1f}", percent(max(1 - left / plain, 0), 0), f"{plain / left:.1f}")


def seconds_outside_torch(work):
    import torch

    class Clock(torch.overrides.TorchFunctionMode):
        spent = 0.0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            start = time.process_time()
            result = function(*args, **(kwargs or {}))
            self.spent += time.process_time() - start
            return result

    torch.set_num_threads(1)
    with Clock() as clock:
        return seconds(work, clock=time.process_time) - clock.spent
