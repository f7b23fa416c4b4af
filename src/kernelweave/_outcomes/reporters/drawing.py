"""The colours, sizes and labels that all figures share. Importing this needs Matplotlib."""

from collections import Counter
from collections.abc import Iterable

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE = "#1f63a8"
GREY = "#8a929b"
INK = "#1d232a"
# In inches.
WIDTH = 4.5
HEIGHT = 4.0
# Beyond these, a legend or a name cannot be read.
MOST_COLOURS = 10
_LONGEST_NAME = 28
_KEPT_START = 6


def new_axes(
    x_title: str, y_title: str = "", *, width: float = WIDTH, height: float = HEIGHT
) -> Axes:
    """The only axes of a new figure, which pyplot does not know of."""
    figure = Figure((width, height), layout="constrained")
    return figure.add_subplot(xlabel=x_title, ylabel=y_title)


def short_names(names: Iterable[object]) -> list[str]:
    """The names as text that fits beside an axis.

    A long one loses its middle, as a lineage or a path tells most at its end. If that would make
    two alike, they keep their start.
    """
    texts = ["".join(sign if sign.isprintable() else " " for sign in str(name)) for name in names]
    short = [_shortened(text, _KEPT_START) for text in texts]
    counts = Counter(dict(zip(texts, short, strict=True)).values())
    pairs = zip(texts, short, strict=True)
    return [own if counts[own] == 1 else _shortened(text, _LONGEST_NAME - 1) for text, own in pairs]


def _shortened(text: str, n_leading: int) -> str:
    if len(text) <= _LONGEST_NAME:
        return text
    n_cut = len(text) - _LONGEST_NAME + 1
    return f"{text[:n_leading]}…{text[n_leading + n_cut :]}"
