"""Format 2 stored only each column's kind. Today's converters read such columns as before."""

from datetime import date
from typing import Any

from kernelweave._data.column_types import ColumnTypes
from kernelweave._data.converters.base import CATEGORY, DATE, NUMBER, TEXT, VECTOR, Converter
from kernelweave._data.converters.dates import Date
from kernelweave._data.converters.lists import NumberList
from kernelweave._data.converters.numbers import Number
from kernelweave._data.converters.words import Category, Prose
from kernelweave._io.schema.tables import check_layout
from kernelweave._io.value_codec import Decoder
from kernelweave._model.model import Model


def from_format_2(data: Any, decoder: Decoder) -> object:
    """The model in the JSON of a format 2 file. It is not yet checked."""
    (layout,) = data["Model"]["layout"].values()
    kinds = layout.pop("kinds", None)
    date_order = layout.pop("date_order", None)
    model = decoder(data)
    if kinds is not None and isinstance(model, Model):
        _add_converters(model, kinds, date_order)
    return model


def _add_converters(model: Model, kinds: list[str | None], date_order: str | None) -> None:
    layout = model.layout
    check_layout(layout, len(model.always_present))
    by_kind: dict[str | None, Converter] = {
        None: Number(),
        NUMBER: Number(),
        CATEGORY: Category(),
        # A year of two digits lay within fifty years of the present.
        DATE: Date(order=date_order, century=date.today().year - 50),
        TEXT: Prose(),
        VECTOR: NumberList(),
    }
    converters = [by_kind[kind] for kind in kinds]
    for view, step in enumerate(model.transforms.steps):
        encoders = getattr(step, "encoders", ())
        for position, encoder in zip(layout.positions(view).tolist(), encoders, strict=False):
            if kinds[position] == CATEGORY:
                converters[position] = Category(levels=tuple(filter(None, encoder.levels)))
    layout.types = ColumnTypes.of(converters)
