"""The stored records of how a table is read: its layout, and the encoders of its columns."""

from typing import Any

from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.records import KINDS, NUMBER
from kernelweave._io.schema.checks import (
    FLAG,
    TEXT,
    Check,
    Record,
    Sizes,
    array,
    either,
    holds,
    list_of,
    optional,
    positions,
    reals,
    whole,
)
from kernelweave._model.model import Model
from kernelweave._transforms.encoders import (
    ENCODERS,
    Categories,
    Dates,
    Encoding,
    Terms,
    Texts,
    Values,
)
from kernelweave._transforms.pretrained import Pretrained


def _picks_columns(columns: Any, sizes: Sizes) -> bool:
    if isinstance(columns, slice):
        return len(range(sizes["w"])[columns]) > 0
    return positions("_", "w")(columns, sizes) and len(columns) > 0


def check_layout(layout: Any, n_tables: int) -> None:
    """This comes first, as the other sizes are taken from the layout."""
    if not either(LAYOUT, KERNEL_LAYOUT)(layout, {"t": n_tables}):
        raise ValueError("it has no layout")


def _layout_sizes(layout: Layout, _: Sizes) -> Sizes:
    return {"w": getattr(layout, "n_kernels", layout.width), "width": layout.width}


def _has_tables(layout: Layout, sizes: Sizes) -> bool:
    counts = [len(range(sizes["w"])[c]) if isinstance(c, slice) else len(c) for c in layout.columns]
    return (sum(counts) if isinstance(layout, KernelLayout) else len(counts)) == sizes["t"]


_LAYOUT_FIELDS = {
    "names": list_of(TEXT, "v"),
    "columns": list_of(_picks_columns, "v"),
    "width": whole(1),
    "column_names": optional(list_of(TEXT, "width")),
    "textual": FLAG,
    "kinds": optional(list_of(holds(None, *KINDS), "width")),
    "date_order": holds(None, "day-first", "month-first"),
}
_LAYOUT_RULES: dict[str, Check] = {
    "views": lambda layout, _: 0 < len(layout.names) == len(set(layout.names)),
    "tables": _has_tables,
}
_LAYOUT = _layout_sizes, _LAYOUT_RULES, ("kinds", "date_order")
LAYOUT = Record(Layout, _LAYOUT_FIELDS, *_LAYOUT)
_KERNEL_FIELDS = {"n_kernels": whole(1), "absent": optional(array("b", "w width"))}
KERNEL_LAYOUT = Record(KernelLayout, _LAYOUT_FIELDS | _KERNEL_FIELDS, *_LAYOUT)
TERMS = Record(
    Terms,
    {"unit": holds("words", "characters"), "terms": list_of(TEXT, "q"), "rarity": reals("q")},
    rules={"terms": lambda part, _: 0 < len(part.terms) == len(set(part.terms))},
)
PRETRAINED = Record(Pretrained, {"name": TEXT, "revision": optional(TEXT), "width": whole(1)})
ENCODER = either(
    Record(Values, {"width": whole(1)}),
    Record(Dates, {"periods": reals("_", above=0)}),
    Record(
        Categories,
        {"levels": list_of(TEXT)},
        rules={"levels": lambda part, _: 0 < len(part.levels) == len(set(part.levels))},
    ),
    Record(Texts, {"terms": list_of(TERMS), "pretrained": optional(PRETRAINED)}),
)
ENCODING = Record(
    Encoding,
    {"encoders": list_of(ENCODER), "means": optional(reals("w")), "factors": optional(reals("w"))},
    lambda encoding, _: {"w": encoding.width},
)


def encoders_fit(model: Model, sizes: Sizes) -> bool:
    def fits(kinds: list[str] | None, step: Encoding | None) -> bool:
        if kinds is None or step is None:
            return kinds is step
        pairs = zip(kinds, step.encoders, strict=True)
        return all(type(e) is ENCODERS[k] and (k != NUMBER or e.width == 1) for k, e in pairs)

    return all(map(fits, map(model.layout.view_kinds, sizes["views"]), model.transforms.steps))
