"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from decimal import Decimal
from inspect import ismodule
from pathlib import Path

import matplotlib as mpl
import pytest
from commands import run

import kernelweave as kw

ROOT = Path(__file__).parent.parent
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e-\d+)?")
mpl.use("agg")


def blocks(page):
    return re.findall(r"```(python|sh|text)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("kernelweave ")]


def is_near(printed, shown):
    """Whether two numbers, as text, differ by no more than the rounding of two machines.

    Counts must be equal. Other numbers may differ by 1%, or by two in the last digit.
    """
    found = Decimal(printed)
    expected = Decimal(shown)
    decimals = -min(found.as_tuple().exponent, expected.as_tuple().exponent)
    if decimals == 0:
        return found == expected
    if abs(expected) <= 1:
        decimals = max(decimals, 2)  # Python drops the last zero of 1.00
    last_digit = Decimal(10) ** -decimals
    return abs(found - expected) <= max(2 * last_digit, abs(expected) / 100)


def assert_alike(printed, shown):
    """The same words, and nearly the same numbers."""
    assert NUMBER.sub(" ", printed).split() == NUMBER.sub(" ", shown).split()
    pairs = zip(NUMBER.findall(printed), NUMBER.findall(shown), strict=True)
    assert [(found, expected) for found, expected in pairs if not is_near(found, expected)] == []


def test_only_rounding_is_forgiven():
    assert is_near("0.977325", "0.977322")
    assert is_near("1e-06", "0")
    assert not is_near("0.09", "0.001")
    assert not is_near("0.9", "1.0")
    assert not is_near("95.1", "96.5")
    assert not is_near("40", "41")


# For the pages that show no output: a pattern for each figure that they print, and its bounds.
FIGURES = {
    "README.md": {
        r"'worst': ([\d.]+)": (0.3, 0.7),
        r"\n\[([\d.]+) +[\d.]+ +[\d.]+ *\]\n$": (0.95, 1),
    },
    "docs/choosing.md": {r"'flags': ([\d.]+)": (0.6, 0.95), r"\[([\d.]+) ": (0.8, 0.9)},
    "docs/clustering.md": {r"Clusters: (\d+)": (3, 3), r"'noise': ([\d.]+)": (0, 0)},
    "docs/explaining.md": {
        r"colour +([\d.]+)\ndtype": (0.3, 0.4),
        r"proline +up in 0 +([\d.]+)": (0.85, 1),
        r"color_intensity +([\d.]+)\nName": (0.08, 0.12),
    },
    "docs/studies.md": {r"north +60 +([\d.]+)": (0.9, 1)},
    "docs/survival.md": {r"Harrell's C: ([\d.]+)": (0.74, 0.78), r"'genes': ([\d.]+)": (0, 0.1)},
    "docs/large-data.md": {r"Accuracy: ([\d.]+)": (0.88, 0.92)},
    "docs/recipes.md": {r"Agreement: ([\d.]+)": (0.99, 1), r"True: ([\d.]+)}": (0.99, 1)},
    "docs/dask.md": {r"Accuracy: ([\d.]+)": (0.88, 0.92)},
    "docs/architecture.md": {r"'petal': ([\d.]+)": (1, 1)},
}


@pytest.mark.parametrize("page", FIGURES)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(code for kind, code in blocks(page) if kind == "python"), {})
    printed = capsys.readouterr().out
    for pattern, (least, most) in FIGURES[page].items():
        figure = re.search(pattern, printed)
        assert figure, f"{pattern} is not in {printed}"
        assert least <= float(figure[1]) <= most, pattern


@pytest.mark.parametrize("page", ["docs/tutorial.md", "docs/gallery.md"])
def test_the_output_shown_is_real(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    outputs = []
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
    def commands_in(page):
        return commands("\n".join(code for kind, code in blocks(page) if kind == "sh"))

    readme = commands_in("README.md")
    tutorial = commands_in("docs/tutorial.md")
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
