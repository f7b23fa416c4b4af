"""How large to make things: rows and a memory budget become ranks, samples, precisions and blocks.

A size that changes the model asks whether the whole budget could hold it, where it can, so that
the model does not depend on which arrays happen to be alive. The other sizes ask what is free.
"""

from collections.abc import Callable
from fractions import Fraction
from math import inf, isqrt
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from kernelweave._runtime.memory import Budget
from kernelweave._runtime.resources import Resources

# The `rank` argument: a number of landmarks, "auto", or None for an exact fit.
Rank: TypeAlias = int | Literal["auto"] | None


def _shrink(
    size: int, fits: Callable[[int], bool], *, until: int, factor: Fraction = Fraction(9, 10)
) -> int:
    """Multiply the size by `factor` until it fits, or is no greater than `until`."""
    while size > until and not fits(size):
        size = int(size * factor)
    return size


# Ranks

# The rows up to which rank="auto" fits each family exactly. Most rows of a regression are support
# rows, which makes its exact fit costly sooner. The other families have no low-rank route, or
# choose their own landmarks.
_MOST_EXACT_ROWS = {
    "margin": 75_000,
    "regression": 20_000,
    "one-class": 20_000,
    "coupled": 30_000,
    "survival": 5000,
}
_MOST_EXACT_ROWS_BY_DEFAULT = 20_000  # past this, one task is solved sooner at low rank
_AUTOMATIC_RANK = 1500
_AUTOMATIC_SURVIVAL_RANK = 600
_AUTOMATIC_CLUSTERING_RANK = 3000
_AUTOMATIC_EMKL_RANK = 2000
_MOST_EXACT_EMKL_CENTRES = 4000
_LEAST_AUTOMATIC_EMKL_RANK = 100


def most_exact_rows(family: str, n_tasks: int, may_stop_early: bool) -> float:
    """The rows up to which rank="auto" means an exact fit, with no trial of a low rank.

    Several classes stay exact for longer, as their exact tasks are on pairs of classes.
    """
    if family == "margin" and n_tasks == 1 and may_stop_early:
        return _MOST_EXACT_ROWS_BY_DEFAULT
    return _MOST_EXACT_ROWS.get(family, inf)


def low_rank_bytes(n_features: int, dtype: DTypeLike) -> int:
    """What the low-rank solver holds: the whiteners, a Hessian and its factorisation."""
    return (24 + 2 * np.dtype(dtype).itemsize) * n_features**2


def automatic_rank(family: str, n_mixes: int, memory: Budget) -> int:
    """The landmarks of a low-rank fit that makes features from `n_mixes` combined kernels."""

    def fits(rank: int) -> bool:
        return memory.could_hold(2 * low_rank_bytes(rank * n_mixes, np.float32))

    wanted = max(_AUTOMATIC_RANK // n_mixes, 200)
    rank = _shrink(wanted, fits, until=50, factor=Fraction(4, 5))
    if family == "survival":
        return min(rank, _AUTOMATIC_SURVIVAL_RANK)
    return rank


def emkl_rank(rank: Rank, n_points: int, fits: Callable[[int], bool]) -> int:
    """The centres of an EMKL fit to distinct points. `fits` says if so many have room."""
    if rank is None:
        return n_points
    if rank != "auto":
        return min(int(rank), n_points)
    if n_points <= _MOST_EXACT_EMKL_CENTRES and fits(n_points):
        return n_points
    least = min(n_points, _LEAST_AUTOMATIC_EMKL_RANK)
    wanted = min(n_points, _AUTOMATIC_EMKL_RANK)
    return max(_shrink(wanted, fits, until=least), least)


def clustering_bytes(n_landmarks: int) -> int:
    """What clustering holds at once: five square matrices of the landmarks."""
    return 5 * 8 * n_landmarks**2


def clustering_rank(rank: Rank, n_rows: int, memory: Budget) -> int:
    """How many of these distinct rows become the landmarks of the graph."""
    if rank is None:
        return n_rows
    if rank != "auto":
        return min(int(rank), n_rows)
    wanted = min(n_rows, _AUTOMATIC_CLUSTERING_RANK)
    return _shrink(wanted, lambda size: memory.allows(clustering_bytes(size)), until=200)


def preconditioner_inner_bytes(rank: int) -> int:
    """What a Nyström preconditioner needs for I + F'D⁻¹F, and for finding its inverse root."""
    return 28 * rank**2


def preconditioner_rank(most: int, n_rows: int, dtype: np.dtype, room: float) -> int:
    """The columns, up to `most`, of a Nyström factor that may take `room` bytes."""

    def fits(rank: int) -> bool:
        return rank * n_rows * dtype.itemsize + preconditioner_inner_bytes(rank) <= room

    return _shrink(min(most, n_rows // 4), fits, until=0)


# Samples

# Tuning costs the cube of its rows, so past these sizes it runs on a sample. Weights need fewer
# rows than c does, and tens of factorisations.
TUNING_ROWS = 2000
WEIGHTING_ROWS = 1200
TUNING_BYTES = 80  # for each pair of rows
_ROWS_PER_KERNEL = 25
_ROWS_OF_RAREST = 50
MOST_ADAPTIVE_ROWS = 100_000  # an exact fit to so many takes minutes
_VECTOR_BYTES = 200  # for each row, in a solver's vectors and the pool's hashes and ranks
METRIC_ROWS = 500  # in each step
_FEWEST_ROWS_FOR_METRIC = 400
_MOST_METRIC_COLUMNS = 1000


def metric_columns(n_rows: int) -> int:
    """How many columns' relevance can be learned from this many rows."""
    if n_rows < _FEWEST_ROWS_FOR_METRIC:
        return 0
    return min(n_rows // 4, _MOST_METRIC_COLUMNS)


def search_rows(most: int, n_rows: int, n_kernels: int, rarest_share: float) -> int:
    """The rows, up to `most`, that a choice among these kernels is worth.

    On a table that has to be sampled, the full sample would cost more than the final solve, and
    choose no better. So it starts at three fifths, and grows with the table, with the kernels and
    with the rarity of a class.
    """
    if n_rows <= TUNING_ROWS:
        return most
    for_rarest = int(_ROWS_OF_RAREST / rarest_share)
    return min(max(3 * most // 5, n_rows // 10, _ROWS_PER_KERNEL * n_kernels, for_rarest), most)


def tuning_rows(most: int, n_rows: int, memory: Budget) -> int:
    """How many of the rows, up to `most`, the weights or c are chosen on."""

    def fits(size: int) -> bool:
        return memory.could_hold(TUNING_BYTES * size**2)

    return _shrink(min(most, n_rows), fits, until=100)


def pool_rows(rank: int) -> int:
    """The rows from which a low-rank fit chooses its landmarks."""
    return max(4000, 3 * rank)


def adaptive_rows(most: int, row_bytes: float, rank: int, memory: Budget) -> int:
    """The rows, up to `most`, that rank="auto" may fit exactly once low rank has fallen short."""

    def fits(size: int) -> bool:
        return memory.could_hold(3 * size * (row_bytes + _VECTOR_BYTES))

    least = pool_rows(rank)
    return max(_shrink(most, fits, until=least), least)


def reservoir_rows(rank: int, memory: Budget) -> int:
    """The rows that a stream of batches keeps."""
    return _shrink(pool_rows(rank), lambda size: memory.could_hold(16 * size**2), until=rank)


def working_set_rows(most: int, bytes_per_pair: float, resources: Resources) -> int:
    """The rows, up to `most`, of a solver's working set, whose kernel it holds whole."""
    bytes_in_all_threads = bytes_per_pair * resources.n_sharing

    def fits(size: int) -> bool:
        return resources.memory.allows(bytes_in_all_threads * size**2)

    return _shrink(most, fits, until=16, factor=Fraction(3, 4))


# Precisions


def kernels_repay_float32(n_rows: int, n_kernels: int) -> bool:
    """Whether the kernel matrices are large enough for float32 to be worth its rounding."""
    return n_rows > 400 or n_rows**2 * n_kernels > 3 * 10**6


def features_repay_float32(n_entries: int) -> bool:
    """Whether this many low-rank features in all are enough for float32 to be worth it."""
    return n_entries > 4 * 10**6


def has_room_for_float64(n_features: int, memory: Budget) -> bool:
    """Whether a low-rank solve that stalled in float32 may go on in float64."""
    return memory.could_hold(1.3 * low_rank_bytes(n_features, np.float64))


# Blocks

TILE_EDGE = 384  # a measure's tile and the sum that it adds to stay in a core's own cache
_SCRATCH_SHARE = 0.1  # of the budget, for what all threads are working on
_FEATURE_BLOCK_SHARE = 0.15
_SPARE_SHARE = 0.2  # left by stored features, for tiles, scaled rows and vectors over all rows


def tile_edge(resources: Resources, depth: int = 4, longest: int = TILE_EDGE) -> int:
    """The side of a tile, such that `depth` of them on every thread fit the budget's scratch."""
    per_entry = 8 * depth * resources.n_threads / _SCRATCH_SHARE
    if resources.memory.allows(per_entry * longest**2):
        return longest
    affordable = isqrt(int(resources.memory.total / per_entry))
    return min(longest, max(affordable, 32))


def block_rows(resources: Resources, n_columns: int, most: int = 256) -> int:
    """How many rows of this many numbers each thread may work on at a time."""
    per_row = 32 * n_columns * resources.n_threads

    def fits(rows: int) -> bool:
        return resources.memory.allows(rows * per_row / _SCRATCH_SHARE)

    return _shrink(most, fits, until=1, factor=Fraction(1, 2))


def scaling_rows(n_rows: int, numbers_per_row: float, resources: Resources) -> int:
    """How many rows each thread may scale at a time, in a few representations."""
    per_row = 32 * (numbers_per_row + 1) * resources.n_threads / _SCRATCH_SHARE
    budgets = (resources.memory, resources.device.memory)
    if all(budget.allows(per_row * n_rows) for budget in budgets):
        return n_rows
    smallest = min(budget.total for budget in budgets)
    return max(int(smallest / per_row), 1)


def feature_block_rows(width: int, dtype: np.dtype, resources: Resources) -> int:
    """The rows in a block of low-rank features.

    Blocks are large, to spread the cost of evaluating the loss, which holds the GIL.
    """
    device = resources.device
    row_bytes = width * device.real(dtype).itemsize
    height = max(min(2**21 // width, 2**14), device.block_rows(width))
    if device.memory.could_hold(height * row_bytes * resources.n_threads / _FEATURE_BLOCK_SHARE):
        return height
    room = device.memory.total * _FEATURE_BLOCK_SHARE
    return max(int(room / row_bytes / resources.n_threads), 16)


def stored_feature_blocks(
    n_rows: int, height: int, width: int, dtype: np.dtype, resources: Resources
) -> int:
    """How many blocks of low-rank features are stored. The others are computed in every pass."""
    memory = resources.device.memory
    row_bytes = width * resources.device.real(dtype).itemsize
    n_blocks = -(-n_rows // height)
    in_threads = 2 * min(height, n_rows) * row_bytes * resources.n_threads
    if memory.allows((n_rows * row_bytes + in_threads) / (1 - _SPARE_SHARE)):
        return n_blocks
    room = memory.free - in_threads - memory.total * _SPARE_SHARE
    affordable = max(int(room / row_bytes / height), 0)
    return min(affordable, n_blocks)


def tasks_at_once(n_tasks: int, n_features: int, dtype: np.dtype, memory: Budget) -> int:
    """How many tasks of a low-rank fit, each with its own Hessian, share a pass over the rows."""
    shared = low_rank_bytes(n_features, dtype)
    per_task = 2 * n_features**2 * dtype.itemsize
    if memory.allows(shared + per_task * n_tasks):
        return n_tasks
    affordable = max((memory.free - shared) // per_task, 1)
    return int(min(affordable, n_tasks))
