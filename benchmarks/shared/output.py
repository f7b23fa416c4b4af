"""Tables and figures, ready for the manual."""

from contextlib import contextmanager


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


@contextmanager
def table(*header):
    """A Markdown table. It gives the function that prints a row, so rows show as they come."""
    print_row(*header)
    print("|" + "---|" * len(header), flush=True)
    yield print_row
    print()


def percent(share, decimals=1):
    return f"{100 * share:.{decimals}f}"


@contextmanager
def figure(path, size, dpi):
    """A figure that is saved once it is drawn."""
    from matplotlib.figure import Figure

    drawing = Figure(figsize=size, layout="constrained")
    yield drawing
    path.parent.mkdir(parents=True, exist_ok=True)
    drawing.savefig(path, dpi=dpi)
