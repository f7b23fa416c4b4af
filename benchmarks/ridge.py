"""Exact ridge regression on many rows against KernelRidge, and the default regressor by size.

The rows have 12 Gaussian columns, and the target is x₀x₁ + sin 2x₂ + x₃ with little noise.
"""

import argparse
import time

import numpy as np
from common import print_table
from sklearn.kernel_ridge import KernelRidge

import kernelweave as kw
from kernelweave.kernels import RBF

GAMMA, C = 0.02, 10_000


def make_rows(n_rows):
    """Training rows and their targets, then 2,000 test rows and theirs."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows + 2000, 12))
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + 0.01 * random.standard_normal(len(X))
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def measure(model, n_rows):
    """Seconds, R² and the duality gap, after a small fit that compiles."""
    model.fit(*make_rows(500)[:2])
    X, y, test, truth = make_rows(n_rows)
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    gap = f"{model.duality_gap_:.0e}, {model.converged_}" if hasattr(model, "converged_") else ""
    return f"{n_rows:,}", f"{seconds:.1f}", f"{model.score(test, truth):.4f}", gap


def rows(options):
    exact = {"scale": None, "normalize": None, "rank": None}
    ours = kw.MKLRegressor(kernels=RBF(GAMMA), C=C, **exact)
    ours.fit(*make_rows(6500)[:2])  # compiles the solver for many rows
    yield "kernelweave", *measure(ours, options.rows)
    theirs = KernelRidge(alpha=1 / (2 * C), kernel="rbf", gamma=GAMMA)
    yield "KernelRidge", *measure(theirs, options.rows)
    for size in options.sizes:
        yield "kernelweave, defaults", *measure(kw.MKLRegressor(), size)


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--rows", type=int, default=16_000)
    arguments.add_argument("--sizes", type=int, nargs="*", default=[5000, 10_000, 20_000, 40_000])
    header = ["Contender", "Rows", "Seconds", "R²", "Duality gap, converged"]
    print_table(header, rows(arguments.parse_args()))
