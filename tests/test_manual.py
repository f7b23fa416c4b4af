"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from inspect import ismodule
from pathlib import Path

import matplotlib as mpl
import pytest
from commands import run

import kernelweave as kw

ROOT = Path(__file__).parent.parent
mpl.use("agg")


def blocks(page):
    return re.findall(r"```(python|sh|text)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("kernelweave ")]


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "worst"),
        ("docs/choosing.md", "levels"),
        ("docs/clustering.md", "Clusters: 3"),
        ("docs/explaining.md", "color_intensity"),
        ("docs/survival.md", "Harrell's C: 0.7"),
        ("docs/large-data.md", "Accuracy: 0."),
        ("docs/recipes.md", "Answer: {False: 0.0"),
        ("docs/dask.md", "Accuracy: 0."),
        ("docs/architecture.md", "'petal': 1.0"),
    ],
)
def test_examples_run(page, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(code for kind, code in blocks(page) if kind == "python"), {})
    assert printed in capsys.readouterr().out


def assert_alike(printed, shown):
    """The same words, and nearly the same numbers, as machines round differently."""
    number = r"-?\d+(?:\.\d*)?(?:e-\d+)?"
    assert re.sub(number, " ", printed).split() == re.sub(number, " ", shown).split()
    found, expected = (list(map(float, re.findall(number, text))) for text in (printed, shown))
    assert found == [pytest.approx(one, abs=1.5 if abs(one) > 1 else 0.1) for one in expected]


@pytest.mark.parametrize("page", ["docs/tutorial.md", "docs/gallery.md"])
def test_the_output_shown_is_real(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names, outputs = {}, []
    for kind, code in blocks(page):
        if kind == "sh":
            outputs.append(run(*commands(code)[0]).output)
        elif kind == "python":
            exec(code, names)
            outputs.append(capsys.readouterr().out)
        else:
            assert_alike(outputs[-1], code)
    if page == "docs/tutorial.md":  # which starts with the demo
        assert "combining views helps" in outputs[0]
        assert "noise 0.00" in outputs[0]


def test_the_readmes_file_commands_are_the_tutorials():
    readme, tutorial = (
        commands("\n".join(code for kind, code in blocks(page) if kind == "sh"))
        for page in ("README.md", "docs/tutorial.md")
    )
    assert readme == [[word for word in command if word != "--quiet"] for command in tutorial]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_site_has_a_page_for_every_public_name():
    listed = re.findall(r"^   (\w+)$", (ROOT / "docs/reference.rst").read_text("utf-8"), re.M)
    modules = kw, kw.inspection, kw.kernels, kw.transforms, kw.weights
    public = [name for module in modules for name in module.__all__]
    assert sorted(listed) == sorted(name for name in public if not ismodule(getattr(kw, name, 0)))


def test_the_citation_names_this_version():
    assert f"\nversion: {kw.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
