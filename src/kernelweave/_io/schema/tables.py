"""The stored records of how a table is read: its layout, and the encoders of its columns."""

from itertools import starmap
from typing import Any

import numpy as np

from kernelweave._data.column_types import ColumnTypes
from kernelweave._data.converters.base import NUMBER, Notation
from kernelweave._data.converters.dates import LOCAL_ZONES, NO_ZONE, UTC, Date
from kernelweave._data.converters.images import Pictures
from kernelweave._data.converters.lists import NumberList
from kernelweave._data.converters.numbers import Number, Unfilled
from kernelweave._data.converters.sample_ids import SampleId
from kernelweave._data.converters.words import Category, Prose
from kernelweave._data.counts.shares import Shares
from kernelweave._data.counts.tables import CountTable
from kernelweave._data.layout import Layout
from kernelweave._data.pictures import Levels
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.settled import FileLayout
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
    number,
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
    Encoder,
    Encoding,
    Values,
)
from kernelweave._transforms.images import Images
from kernelweave._transforms.pretrained import Pretrained
from kernelweave._transforms.terms import ANALYSERS, Terms, Texts
from kernelweave._transforms.vision import PretrainedVision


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


def _tuple_of(check: Check) -> Check:
    return lambda value, sizes: isinstance(value, tuple) and list_of(check)(list(value), sizes)


_TEXTS = _tuple_of(TEXT)
_DECIMAL = holds(None, "point", "comma")
_DATE_ORDER = holds(None, "day-first", "month-first")
SAMPLE_ID = Record(SampleId, {"missing": _TEXTS})
CONVERTER = either(
    Record(Number, {"missing": _TEXTS, "decimal": _DECIMAL, "unit": TEXT}),
    Record(Unfilled, {"missing": _TEXTS}),
    Record(NumberList, {"missing": _TEXTS}),
    Record(Category, {"missing": _TEXTS, "levels": _TEXTS}),
    Record(Prose, {"missing": _TEXTS}),
    Record(Pictures, {"missing": _TEXTS}),
    SAMPLE_ID,
    Record(
        Date,
        {
            "missing": _TEXTS,
            "order": _DATE_ORDER,
            "century": optional(whole(-100)),
            "is_century_assumed": FLAG,
            "zone": holds(None, NO_ZONE, UTC, LOCAL_ZONES),
        },
    ),
)
COLUMN_TYPES = Record(
    ColumnTypes, {"converters": list_of(CONVERTER, "c"), "choices": positions("width", "c")}
)
FILE_LAYOUT = Record(
    FileLayout,
    {
        "name": TEXT,
        "notation": Record(
            Notation, {"missing": _TEXTS, "decimal": _DECIMAL, "date_order": _DATE_ORDER}
        ),
        "separator": optional(TEXT),
        "has_header": FLAG,
        "samples_in": holds("rows", "columns"),
        "id_column": optional(TEXT),
        "passed_over": _TEXTS,
        "width": whole(0, "most_columns"),
        "label_numbers": _tuple_of(whole(1)),
    },
    sizes=lambda file, _: {"most_columns": 10**8},
    rules={"separator": lambda file, _: file.separator is None or len(file.separator) == 1},
)
SHARES = Record(
    Shares,
    {
        "usual": reals("q", at_least=0),
        "depth": optional(whole(1)),
        "p_value": optional(number(0)),
    },
)
COUNT_TABLE = Record(
    CountTable,
    {"columns": positions("q", "width"), "views": list_of(TEXT), "shares": SHARES},
    rules={
        "counts": lambda table, _: (
            len(table.columns) > 0 and (np.diff(table.columns.astype(int)) > 0).all()
        )
    },
)


def _counts_fit(layout: Layout, _: Sizes) -> bool:
    """Whether each table of counts holds numbers, and has views."""
    for table in layout.counts:
        are_numbers = all(one.kind == NUMBER for one in layout.converters(table.columns))
        if not (are_numbers and table.views and set(table.views) <= set(layout.names)):
            return False
    return True


_LAYOUT_FIELDS = {
    "names": list_of(TEXT, "v"),
    "columns": list_of(_picks_columns, "v"),
    "width": whole(1),
    "column_names": optional(list_of(TEXT, "width")),
    "textual": FLAG,
    "types": optional(COLUMN_TYPES),
    "files": list_of(FILE_LAYOUT),
    "counts": list_of(COUNT_TABLE),
    "cells": lambda cells, sizes: (
        isinstance(cells, dict) and all(SAMPLE_ID(one, sizes) for one in cells.values())
    ),
}
_LAYOUT_RULES: dict[str, Check] = {
    "views": lambda layout, _: 0 < len(layout.names) == len(set(layout.names)),
    "tables": _has_tables,
    "counts": _counts_fit,
    "cells": lambda layout, _: set(layout.cells) <= set(layout.names),
}
_ADDED = "types", "files", "counts", "cells"
LAYOUT = Record(Layout, _LAYOUT_FIELDS, _layout_sizes, _LAYOUT_RULES, _ADDED)
_KERNEL_FIELDS = _LAYOUT_FIELDS | {"n_kernels": whole(1), "absent": optional(array("b", "w width"))}
KERNEL_LAYOUT = Record(KernelLayout, _KERNEL_FIELDS, _layout_sizes, _LAYOUT_RULES, _ADDED)
TERMS = Record(
    Terms,
    {"unit": holds(*ANALYSERS), "terms": list_of(TEXT, "q"), "rarity": reals("q")},
    rules={"terms": lambda part, _: 0 < len(part.terms) == len(set(part.terms))},
)
_CHECKPOINT = {
    "name": TEXT,
    "revision": optional(TEXT),
    "width": whole(1),
    "digest": optional(TEXT),
}
PRETRAINED = Record(Pretrained, _CHECKPOINT | {"reads_all": FLAG}, added=("digest", "reads_all"))
LEVELS = Record(
    Levels,
    {"is_float": FLAG, "black": number(), "white": number()},
    rules={"levels": lambda levels, _: levels.black < levels.white},
)
IMAGES = Record(
    Images,
    {"levels": list_of(LEVELS), "pretrained": optional(Record(PretrainedVision, _CHECKPOINT))},
)
ENCODER = either(
    Record(Values, {"width": whole(1)}),
    Record(Dates, {"periods": reals("_", above=0)}),
    Record(
        Categories,
        {"levels": list_of(TEXT)},
        rules={"levels": lambda part, _: 0 < len(part.levels) == len(set(part.levels))},
    ),
    Record(Texts, {"terms": list_of(TERMS), "pretrained": optional(PRETRAINED)}),
    IMAGES,
)
ENCODING = Record(
    Encoding,
    {"encoders": list_of(ENCODER), "means": optional(reals("w")), "factors": optional(reals("w"))},
    lambda encoding, _: {"w": encoding.width},
)


def _encodes(encoder: Encoder, kind: str) -> bool:
    if isinstance(encoder, Categories) and ENCODERS[kind] is Texts:  # as in a reference
        return True
    return type(encoder) is ENCODERS[kind] and (kind != NUMBER or encoder.width == 1)


def encoders_fit(model: Model, sizes: Sizes) -> bool:
    layout = model.layout

    def fits(view: int, step: Encoding | None) -> bool:
        kinds = None if layout.names[view] in layout.cells else layout.view_kinds(view)
        if kinds is None or step is None:
            return kinds is step
        return all(starmap(_encodes, zip(step.encoders, kinds, strict=True)))

    return all(map(fits, sizes["views"], model.transforms.steps))
