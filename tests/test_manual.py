"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import matplotlib as mpl
import pytest

ROOT = Path(__file__).parent.parent
mpl.use("agg")


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "worst"),
        ("docs/choosing.md", "levels"),
        ("docs/clustering.md", "Clusters: 3"),
        ("docs/explaining.md", "color_intensity"),
        ("docs/survival.md", "Harrell's C: 0.7"),
        ("docs/large-data.md", "Accuracy: 0."),
        ("docs/api.md", "Accuracy: 0.9"),
        ("docs/dask.md", "Accuracy: 0."),
        ("docs/architecture.md", "'petal': 1.0"),
    ],
)
def test_examples_run(page, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)), {})
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
