"""How one table is written, as far as the user has said."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Any, Self

from kernelweave._checks import check_choice, check_number, listing
from kernelweave._readers.formats.files import InputError

# A file of labels is seldom laid out as the views are, so other options reach it only by name.
_FOR_EVERY_FILE = ("id_column", "decimal", "encoding", "missing", "categorical")
SIDE_FILES = ("labels", "groups", "splits")


@dataclass
class TableOptions:
    """An option that is None is guessed from the file. `scope` is the table's name in flags."""

    scope: str
    id_column: str | int | None = None
    header: bool | None = None
    samples_in: str | None = None
    skip_rows: int = 0
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str = "utf-8"
    missing: Sequence[str] = ()
    categorical: Sequence[str] = ()
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    images: Sequence[str] = ()

    @classmethod
    def pick(cls, scope: str, options: Mapping[str, Any]) -> Self:
        """Each option is one value, or a dict by table in which the key None means the others."""
        chosen = {}
        for name, value in options.items():
            by_table = value if isinstance(value, Mapping) else {None: value}
            shared = scope not in SIDE_FILES or name in _FOR_EVERY_FILE
            own = by_table.get(scope, by_table.get(None) if shared else None)
            if own is not None:
                chosen[name] = own
        return cls(scope, **chosen)

    def __post_init__(self) -> None:
        if self.header not in (None, True, False):
            raise ValueError(f"header must be True or False, not {self.header!r}.")
        check_choice("samples_in", self.samples_in, (None, "rows", "columns"))
        check_choice("decimal", self.decimal, (None, "point", "comma"))
        check_choice("date_order", self.date_order, (None, "day-first", "month-first"))
        check_number("skip_rows", self.skip_rows, at_least=0, whole=True)
        self.missing = _as_texts(self.missing)
        self.categorical = _as_texts(self.categorical)
        self.drop = _as_texts(self.drop)
        self.keep = _as_texts(self.keep)
        self.images = _as_texts(self.images)

    def flag(self, name: str, value: object = "") -> str:
        """The flag that sets an option for this table alone."""
        scope = "" if self.scope == "data" else f"{quote(self.scope)}="
        return f"--{name} {scope}{value}"


@dataclass(frozen=True)
class Precedent:
    """What a model knows of a text file's lines: its columns' `names` in lower case, training's
    `separator`, and the `widths` that a row may have if there is no header.
    """

    names: frozenset[str] = frozenset()
    separator: str | None = None
    widths: frozenset[int] = frozenset()


def quoted(text: str) -> str:
    """As one word of a shell's command, so that advice can be pasted."""
    return "'" + text.replace("'", "'\\''") + "'"


def _as_texts(values: str | float | Iterable[object]) -> list[str]:
    return [str(value) for value in ([values] if isinstance(values, str | int | float) else values)]


def check_scopes(options: Mapping[str, Any], views: list[str]) -> None:
    """Refuse an option for a table that does not exist."""
    scopes = [*views, *SIDE_FILES]
    for option, value in options.items():
        for scope in value if isinstance(value, Mapping) else ():
            if scope not in (None, "data", *scopes):
                raise InputError(
                    f"--{option.replace('_', '-')} names {scope!r}, which is none of "
                    f"{listing(scopes, 20)}."
                )
