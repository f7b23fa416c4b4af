"""What max_memory="auto" sees of the limits on the process, and how the budget makes room."""

import sys

import numpy as np
import psutil
import pytest
from sklearn.base import clone

import kernelweave as kw
from kernelweave._runtime import limits
from kernelweave._runtime.memory import Budget

VERSIONS = {
    "cgroup2": ("0:", "rw", "memory.max", "max", "anon"),
    "cgroup": ("4:cpu,memory", "rw,cpu,memory", "memory.limit_in_bytes", str(2**63), "total_rss"),
}


@pytest.mark.parametrize("kind", VERSIONS)
@pytest.mark.parametrize("root", ["/", "/slurm"], ids=["host", "container"])
def test_auto_sees_a_limit_above_its_own_cgroup(tmp_path, monkeypatch, kind, root):
    controllers, options, limit_file, unlimited, used = VERSIONS[kind]
    mount = tmp_path / "mount"
    job = mount / ("slurm/job" if root == "/" else "job")
    (job / "step").mkdir(parents=True)
    for folder, limit in ((job, "9000000"), (job / "step", unlimited)):
        (folder / limit_file).write_text(f"{limit}\n")
        (folder / "memory.stat").write_text(f"file 5000000\n{used} 1000000\n")
    (tmp_path / "cgroup").write_text(f"7:pids:/other\n{controllers}:/slurm/job/step\n")
    (tmp_path / "mountinfo").write_text(
        f"1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {root} {mount} rw - {kind} none {options}\n"
    )
    monkeypatch.setattr(limits, "_PROC", tmp_path)
    assert Budget("auto").total == 4_000_000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_auto_sees_a_limit_on_the_address_space():
    import resource

    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, before[1]))
    try:
        total = Budget("auto").total
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert 0 < total < 5.5e8


def test_stored_kernels_give_way_to_work_that_needs_their_room():
    X = np.random.default_rng(0).standard_normal((399, 60))  # too few rows for a metric
    y = X[:, :3].sum(axis=1) > 0
    model = kw.MKMEDClassifier(max_memory="10MB", c=4, calibrate=False).fit(X, y)
    assert any("screened" in name for name in np.array(model.kernel_names_)[model.weights_ > 0])
    roomy = clone(model).set_params(max_memory="auto").fit(X, y)
    assert np.mean(model.predict(-X) == roomy.predict(-X)) > 0.97
