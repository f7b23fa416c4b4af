"""The readers' three steps import one way."""

import re
from pathlib import Path

import pytest

from kernelweave import _readers

STEPS = ["formats", "guesses", "roles"]


@pytest.mark.parametrize("step", STEPS)
def test_a_step_imports_only_itself_and_earlier_steps(step):
    files = (Path(_readers.__file__).parent / step).glob("*.py")
    source = "".join(path.read_text("utf-8") for path in files)
    used = set(re.findall(r"kernelweave\._readers\.(\w+)", source))
    assert "formats" in used
    assert used <= set(STEPS[: STEPS.index(step) + 1])
