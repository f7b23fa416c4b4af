"""A slice of benchmarks/random_problems.py."""

from collections import Counter
from importlib import import_module
from pathlib import Path


def test_a_random_problem_is_solved_or_refused(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    problems = import_module("random_problems")
    # The first two problems of each estimator.
    seeds = {kind: [] for kind in problems.ESTIMATORS}
    for seed in range(200):
        if min(map(len, seeds.values())) < 2:
            seeds[type(problems.draw_problem(seed)[0])].append(seed)
    ends = {seed: problems.outcome_of(seed, tmp_path) for own in seeds.values() for seed in own[:2]}
    assert len(ends) == 2 * len(seeds)
    assert {seed: message for seed, (end, message) in ends.items() if end == "fault"} == {}
    assert Counter(end for end, _ in ends.values())["refused"] < len(ends) / 2
