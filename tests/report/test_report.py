"""The report, as a browser shows it."""

import json
import os
import shlex
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from commands import QUICK, make_tables, refusal, run, write_study
from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait
from synthetic import make_views

import kernelweave as kw

MARKUP = "<img src=x onerror=alert(1)>"
_OFFLINE = "disable-background-networking disable-component-update disable-sync disable-quic"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("report")


@pytest.fixture(scope="module")
def browser(folder):
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = ["headless", "disable-gpu", "disable-dev-shm-usage", "no-first-run", *_OFFLINE.split()]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(folder)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture(scope="module")
def facts(folder):
    rna, protein, labels = make_tables(60, gaps=(3.0, 0.0))
    labels = labels.replace({"basal": MARKUP, "her2": "_$\\frac$ 乳"})
    rna["<b>marker</b>"] = (labels == MARKUP) * 5 + np.arange(60) / 60
    files = write_study(folder, rna, protein[labels != "luminal"], labels)
    flags = [*files, *QUICK, "--folds", 3, "--json", "--report", folder / "report.html"]
    flags += ["--map", folder / "whole.csv"]
    return json.loads(run("evaluate", *flags).stdout)


@pytest.fixture
def page(browser, facts, folder):
    browser.set_window_size(1100, 900)
    browser.get((folder / "report.html").as_uri())
    return browser


def texts(page, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
    return page.execute_script(script, selector)


def figure_names(page):
    return page.execute_script("return [...document.querySelectorAll('figure')].map(f => f.id)")


def test_the_answer_comes_first(page, facts):
    accuracy = f"{facts['accuracy']:.1%} accuracy"
    assert texts(page, ".answers strong") == [accuracy, "No clear difference", "“rna”"]
    box = page.find_element("css selector", ".answers").rect
    assert box["y"] + box["height"] < 500
    assert texts(page, "tbody th") == list(facts["methods"])
    assert any("pattern of missing views" in text for text in texts(page, ".warning"))


def test_every_figure_is_drawn_with_nothing_fetched(page):
    assert [name for name in figure_names(page) if name != "features-2"] == [
        *("comparison", "view-weights", "view-losses", "features-1"),
        *("confusion", "roc", "calibration", "map"),
    ]
    sizes = [own.size for own in page.find_elements("css selector", "figure svg")]
    assert all(size["width"] > 300 and size["height"] > 80 for size in sizes)
    assert page.execute_script("return performance.getEntriesByType('resource')") == []
    assert page.get_log("browser") == []


def test_names_stay_text(page):
    assert texts(page, "img, script, svg b") == []
    assert {MARKUP, "_$\\frac$ 乳"} <= set(texts(page, "#map text"))
    assert "<b>marker</b>" in texts(page, "#features-1 text")
    assert MARKUP in texts(page, "pre")[0]


def test_a_figure_is_saved_as_svg(page, folder):
    page.find_element("css selector", "#confusion a").click()
    saved = folder / "confusion.svg"
    WebDriverWait(page, 60, 0.05).until(lambda _: saved.exists() and saved.stat().st_size)
    words = [node.text for node in ElementTree.parse(saved).findall(".//{*}text")]
    assert sum(int(word) for word in words if word.isdigit()) == 60


def assert_readable(page):
    """At phone and desktop widths nothing overflows the page, and no figure's text is tiny."""
    smallest = """return Math.min(...[...document.querySelectorAll('figure svg')].map(
        svg => svg.getBoundingClientRect().width / svg.viewBox.baseVal.width))"""
    for width in (375, 1280):
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        assert page.execute_script("return document.documentElement.scrollWidth") <= width
        assert page.execute_script(smallest) > 0.85
    page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_it_fits_a_phone_and_a_desktop(page):
    assert_readable(page)


def test_the_map_is_saved_with_ids_and_the_methods_come_last(page, folder):
    assert any("% of the variance" in text for text in texts(page, "#map text"))
    page.find_element("css selector", "#map a[download$=csv]").click()
    saved = folder / "map.csv"
    WebDriverWait(page, 60, 0.05).until(lambda _: saved.exists() and saved.stat().st_size)
    assert saved.read_text("utf-8") == (folder / "whole.csv").read_text("utf-8")
    assert saved.read_text("utf-8").startswith("sample,label,component1,component2\nS000,")
    assert texts(page, "h2")[-1] == "Methods"
    assert "3-fold cross-validation" in texts(page, "#methods")[0]
    assert any("Multi-kernel maximum entropy" in text for text in texts(page, "#references li"))


def test_noise_names_no_view_and_no_feature(browser, folder):
    (own := folder / "noise").mkdir()
    files = write_study(own, *make_tables(60, gaps=(0, 0)))
    run("evaluate", *files, *QUICK, "--signature", 2, "--folds", 2, "--report", folder / "n.html")
    browser.get((folder / "n.html").as_uri())
    assert texts(browser, ".answers strong")[0] == "Not above chance"
    assert figure_names(browser) == ["comparison", "confusion", "roc", "calibration", "map"]
    assert "rna" not in texts(browser, ".answers")[0]


def test_many_views_with_every_question(browser, folder):
    X, y, views = make_views(50, widths=[2] * 24, gaps=[0] * 23 + [3])
    model = kw.MKMEDClassifier({name * 40: own for name, own in views.items()}, kernels="rbf", c=4)
    asked = {"signature": 2, "permutations": 19, "reference": "a" * 40, "folds": 2}
    result = kw.evaluate(model, X, y, **asked, report=folder / "many.html")
    browser.get((folder / "many.html").as_uri())
    assert len(result.summary) == 27
    assert len(texts(browser, "#scores tbody tr")) == 13
    assert texts(browser, "#scores tbody th")[3] == "x" * 40 + " alone"
    assert sum("…" in text for text in texts(browser, "#view-losses text")) == 5
    assert {"permutations", "panel-sizes", "precision-recall"} <= set(figure_names(browser))
    assert len(texts(browser, "#signature tbody tr")) == 2
    assert_readable(browser)


def test_its_command_reproduces_it(page, facts):
    program, *arguments = shlex.split(texts(page, "#command")[0])
    assert program == "kernelweave"
    assert json.loads(run(*arguments).stdout) == facts


def test_regression_from_python(browser, folder):
    X, _, views = make_views(80)
    model = kw.MKLRegressor(views=views, kernels="linear")
    kw.evaluate(model, X, X[:, 0] + X[:, 5], folds=4, report=folder / "regression.html")
    browser.get((folder / "regression.html").as_uri())
    assert texts(browser, ".answers strong")[:2] == ["1.000 R²", "Combining views helps"]
    assert figure_names(browser)[-2:] == ["agreement", "map"]
    assert "slice(4, 7, None)}), X, y, folds=4" in texts(browser, "#command")[0]


@pytest.mark.parametrize("kind", ["one view", "precomputed", "MVMEDClassifier", "EMKLClassifier"])
def test_other_kinds_of_model(tmp_path, kind):
    X, y, views = make_views(40, gaps=(3, 3))
    if kind == "precomputed":
        X = np.stack([X[:, own] @ X[:, own].T for own in views.values()], axis=-1)
    special = {"one view": {"kernels": "rbf"}, "precomputed": {"kernels": "precomputed"}}
    model = kw.MKMEDClassifier(**special[kind]) if kind in special else getattr(kw, kind)(views)
    kw.evaluate(model, X, y, train_size=0.5, repeats=1, report=tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text("utf-8")
    assert ('id="view-losses"' in text) == (kind != "one view")
    assert ('id="features-1"' in text) == (kind != "precomputed")


def test_without_matplotlib_it_says_what_to_install(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("kernelweave._report")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install ".[plot]"' in refusal("demo", "--report", tmp_path / "report.html")
