"""How much more memory the operating system would let this process have."""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_PROC = Path("/proc/self")
# By type of file system: the files of a cgroup's limits, and its use apart from cached files.
_CGROUP_FILES = {
    "cgroup2": (("memory.max", "memory.high"), "anon"),
    "cgroup": (("memory.limit_in_bytes",), "total_rss"),
}


def available_memory() -> int:
    """Bytes, within the limits of a container, a batch job and `ulimit`."""
    rooms = [psutil.virtual_memory().available, *_cgroup_room(), *_ulimit_room()]
    return max(int(min(rooms)), 0)


def _ulimit_room() -> Iterator[int]:
    """What is left under each of the process's own limits."""
    if sys.platform == "linux":  # elsewhere these are missing, or not enforced
        import resource

        used = psutil.Process().memory_info()
        for kind, size in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data)):
            limit, _ = resource.getrlimit(kind)
            if limit != resource.RLIM_INFINITY:
                yield limit - size


def _cgroup_room() -> Iterator[int]:
    """What is left in this process's cgroup and in each one above it. Slurm, for one, sets the
    limit on the job, some levels above the task.
    """
    for kind, folder in _cgroups():
        limit_files, used_key = _CGROUP_FILES[kind]
        stats = dict(line.split()[:2] for line in _lines(folder / "memory.stat"))
        used = int(stats.get(used_key, 0))
        for name in limit_files:
            for limit in _lines(folder / name):
                if limit.isdigit():  # not "max"
                    yield int(limit) - used


def _cgroups() -> Iterator[tuple[str, Path]]:
    """The type of file system and the folder of each cgroup that can limit our memory."""
    paths = {}
    for line in _lines(_PROC / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            paths["cgroup2"] = PurePosixPath(path)
        elif "memory" in controllers.split(","):
            paths["cgroup"] = PurePosixPath(path)
    for line in _lines(_PROC / "mountinfo"):
        root, mount_point = line.split()[3:5]
        kind, *_, options = line.split(" - ")[-1].split()
        controls_memory = kind == "cgroup2" or "memory" in options.split(",")
        if kind not in paths or not controls_memory:
            continue
        # A container has only its own part of the tree mounted.
        own = paths[kind].relative_to(root) if paths[kind].is_relative_to(root) else Path()
        for level in (own, *own.parents):
            yield kind, Path(mount_point, level)


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").splitlines()
    except OSError:
        return []
