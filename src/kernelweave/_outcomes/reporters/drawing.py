"""The colours, sizes and labels that all figures share. Importing this needs Matplotlib."""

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


def new_axes(
    x_title: str, y_title: str = "", *, width: float = WIDTH, height: float = HEIGHT
) -> Axes:
    """The only axes of a new figure, which pyplot does not know of."""
    figure = Figure((width, height), layout="constrained")
    return figure.add_subplot(xlabel=x_title, ylabel=y_title)


def short_names(names: Iterable[object]) -> list[str]:
    """The names as text that fits beside an axis."""
    return [_shortened(str(name)) for name in names]


def _shortened(name: str) -> str:
    text = "".join(sign if sign.isprintable() else " " for sign in name)
    if len(text) <= _LONGEST_NAME:
        return text
    return f"{text[: _LONGEST_NAME - 1]}…"
