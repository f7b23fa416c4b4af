"""Figures as SVG in which text stays text."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib as mpl
from matplotlib.axes import Axes

from kernelweave._outcomes.reporters.drawing import GREY


@contextmanager
def styled() -> Iterator[None]:
    """The report's style, whatever the user's own settings. Figures are made and saved in it."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rc("svg", fonttype="none")
        mpl.rc("text", parse_math=False)  # a name may hold dollar signs
        mpl.rc("font", size=10)
        mpl.rc("axes", edgecolor=GREY)
        mpl.rc("axes.spines", top=False, right=False)
        mpl.rc("legend", frameon=False, fontsize=9)
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        yield


def as_svg(axes: Axes, name: str) -> str:
    """The axes' figure as an element of a page. The `name` keeps its IDs apart from others'."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    with mpl.rc_context({"svg.hashsalt": name}):
        figure.savefig(buffer, format="svg", metadata=no_metadata)
    document = buffer.getvalue()
    return document[document.index("<svg") :]
