"""How much of each large fit is matrix products, and how near the machine's best they run."""

import time
from pathlib import Path

import numpy as np
from common import parser, print_table
from joblib import cpu_count
from peers import CASES

from kernelweave._kernels.measures import Dot

PRODUCTS = []


def timed(self, left, right, pairs=Dot.pairs):
    start = time.perf_counter()
    tile = pairs(self, left, right)
    PRODUCTS.append((time.perf_counter() - start, 2 * tile.size * left.values.shape[1]))
    return tile


def peak_rate():
    """The best of five large float32 products on all cores, in operations a second."""
    first, second = np.random.default_rng(0).random((2, 3000, 3000), np.float32)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        first @ second
        times.append(time.perf_counter() - start)
    return 2 * 3000**3 / min(times)


def rows(options):
    for case in options.only:
        load, contenders = CASES[case]
        X, y, test, _ = load(options)
        for name in (n for n in contenders if "kernelweave" in n and "defaults" not in n):
            contenders[name](X[:1500], y[:1500], test[:100])
            peak = peak_rate()
            time.sleep(0.3)
            PRODUCTS.clear()
            start = time.perf_counter()
            contenders[name](X, y, test)
            wall = time.perf_counter() - start
            seconds, operations = np.sum(PRODUCTS, axis=0) / [cpu_count(), 1]
            rate = f"{operations / seconds / 1e9:.0f} of {peak / 1e9:.0f}"
            yield case, name, f"{100 * seconds / wall:.0f}", rate


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--fashion", type=Path, required=True, help="folder of its .gz files")
    arguments.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    Dot.pairs = timed
    print_table(
        ["Case", "Contender", "Products, % of time", "GFLOP/s"], rows(arguments.parse_args())
    )
