"""What the command line chose, and how `--tiny` shrinks the work."""

import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

FASHION = Path("/usr/share/datasets/fashion-mnist")  # where Debian's package puts it
TEXT_MODEL = "all-MiniLM-L6-v2"
TINY_ROWS = 200

# The module that each peer needs, by the name of its row in the tables.
PEER_MODULES = {
    "himalaya": "himalaya",
    "LightGBM": "lightgbm",
    "LightGBM pipeline": "lightgbm",
    "MKLpy": "MKLpy",
    "scikit-learn-intelex": "sklearnex",
    "SNF": "snf",
    "Survival forest": "sksurv",
    "With an image model": "transformers",
    "With a text model": "sentence_transformers",
}


@dataclass(frozen=True)
class Options:
    """The flags of one run."""

    data: Path | None = None
    suites: Path | None = None
    fashion: Path = FASHION
    against: Path | None = None
    figures: Path | None = None
    sets: list[str] | None = None
    methods: list[str] | None = None
    seed: int = 0
    device: str = "cuda"
    text_model: str = TEXT_MODEL
    tiny: bool = False

    def folder(self, flag):
        """The folder that a flag names, for a part that cannot do without it."""
        path = getattr(self, flag)
        if path is None or not path.is_dir():
            sys.exit(f"This part needs a folder as --{flag}. See docs/benchmarks.md.")
        return path

    def rows(self, count):
        """A number of rows, columns or landmarks."""
        return min(count, TINY_ROWS) if self.tiny else count

    def repeats(self, count):
        """A number of splits, draws or runs."""
        return min(count, 2) if self.tiny else count

    def steps(self, values):
        """The steps of a series, such as its sizes."""
        return values[:2] if self.tiny else values

    def chosen_sets(self, names):
        return _starting_with(self.sets, names)

    def chosen_methods(self, methods):
        """The entries of a dict of methods that were asked for and are installed."""
        chosen = {}
        for name in _starting_with(self.methods, methods):
            if is_installed(name):
                chosen[name] = methods[name]
        return chosen


def is_installed(method):
    """Whether a method can run. If it cannot, this says so."""
    module = PEER_MODULES.get(method)
    if module is None or find_spec(module):
        return True
    print(f"{method} is left out, as {module} is not installed.", file=sys.stderr)
    return False


def _starting_with(beginnings, names):
    if beginnings is None:
        return list(names)
    found = [name for name in names if name.startswith(tuple(beginnings))]
    if not found:
        sys.exit(f"None of these starts with {' or '.join(beginnings)}: {', '.join(names)}.")
    return found
