"""Sizes are what was asked for where there is room, and otherwise shrink to fit the budget."""

import numpy as np
import pytest

from kernelweave._arrays import spans
from kernelweave._runtime import sizes
from kernelweave._runtime.memory import Budget
from kernelweave._runtime.resources import Resources

SINGLE = np.dtype(np.float32)


def test_with_room_the_automatic_ranks_are_the_documented_ones():
    memory = Budget("100GB")
    assert sizes.automatic_rank("margin", 1, memory) == 1500
    assert sizes.automatic_rank("coupled", 3, memory) == 500
    assert sizes.automatic_rank("survival", 1, memory) == 600
    assert sizes.clustering_rank("auto", 10**5, memory) == 3000
    assert sizes.emkl_rank("auto", 4000, fits=lambda count: True) == 4000
    assert sizes.emkl_rank("auto", 4001, fits=lambda count: True) == 2000


@pytest.mark.parametrize("budget", [3 * 10**6, 10**7, 6 * 10**7])
def test_a_size_fits_the_budget_and_uses_much_of_it(budget):
    memory = Budget(budget)
    needed = [
        2 * sizes.low_rank_bytes(sizes.automatic_rank("margin", 1, memory), SINGLE),
        sizes.clustering_bytes(sizes.clustering_rank("auto", 10**5, memory)),
        8 * sizes.working_set_rows(10**4, 8, Resources(1, budget)) ** 2,
    ]
    assert budget / 2 < min(needed) <= max(needed) <= budget


def test_a_rank_that_was_asked_for_is_never_lowered_to_fit():
    assert sizes.clustering_rank(700, 1000, Budget(1)) == 700
    assert sizes.clustering_rank(None, 1000, Budget(1)) == 1000
    assert sizes.emkl_rank(700, 1000, fits=lambda count: False) == 700
    assert sizes.emkl_rank(None, 5000, fits=lambda count: False) == 5000


@pytest.mark.parametrize(("n_points", "expected"), [(5000, 100), (60, 60)])
def test_emkls_automatic_rank_has_a_floor(n_points, expected):
    assert sizes.emkl_rank("auto", n_points, fits=lambda count: False) == expected


def test_ranks_and_samples_ignore_what_is_held_and_working_sets_do_not():
    resources = Resources(1, "20MB")
    memory = resources.memory

    def of_the_model():
        return [
            sizes.automatic_rank("margin", 1, memory),
            sizes.tuning_rows(sizes.TUNING_ROWS, 10**5, memory),
            sizes.reservoir_rows(200, memory),
        ]

    before = of_the_model()
    working_set = sizes.working_set_rows(2000, 8, resources)
    held = memory.reserve(15 * 10**6, "This")
    assert of_the_model() == before
    assert sizes.working_set_rows(2000, 8, resources) < working_set
    del held


def test_as_many_blocks_of_features_are_stored_as_have_room():
    def stored(max_memory):
        return sizes.stored_feature_blocks(10_050, 100, 250, SINGLE, Resources(1, max_memory))

    assert stored("1GB") == len(spans(10_050, 100))
    assert 30 < stored("5MB") < 50  # a block takes 100 kB
    assert stored("100KB") == 0
