"""Which columns are IDs, labels, groups or views, and whether the labels are classes.

Local reads and reads on a cluster both follow these rules.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Generic, TypeVar

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import listing, warn
from kernelweave._data.join import check_view_name
from kernelweave._data.leaks.names import names_event, names_outcome, names_time_to_event
from kernelweave._readers.formats.block import Block, Bundle, distinct_names
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.options import TableOptions, quoted
from kernelweave._readers.guesses.header import Hints

Selection = str | int | list[str | int] | tuple[str | int, ...]
UNNAMED = "column "  # followed by its number, this names a column that has no name
UNNAMED_INDEXES = ("", "Unnamed: 0", "__index_level_0__", "__null_dask_index__")
_LABEL_NAMES = ("label", "labels", "class", "target")
# Names that only hint at a follow-up. Those in `names.py` are sure enough to act on.
_TIME = re.compile(r"time|month|days|years|surv|duration|follow|^(os|[dpr]fs)$", re.IGNORECASE)
_FOLLOW_UP = re.compile(r"^time$|surv|follow|to.death", re.IGNORECASE)
_EVENT = re.compile(
    r"event|status|cens|dea(d|th)|died|deceased|vital|^(os|[dpr]fs)$", re.IGNORECASE
)
_MOST_PROBLEMS = 30


class Names:
    """Columns are known by position, from 0.

    `header` holds the names as written, `names` makes them distinct and not blank, and `numbers`
    holds each column's number in the file, from 1.
    """

    def __init__(self, header: list[str], numbers: Array) -> None:
        self.header = header
        self.numbers = numbers
        names = [name or f"{UNNAMED}{k}" for name, k in zip(header, numbers, strict=True)]
        self.names = distinct_names(names)

    def position(self, column: str, by_number: bool = True) -> int | None:
        """A column by its name, or by its number: from 1, or from -1 for the last."""
        for fold in (str, str.casefold):
            found = [k for k, name in enumerate(self.names) if fold(name) == fold(column.strip())]
            if len(found) == 1:
                return found[0]
        number = {"first": "1", "last": "-1"}.get(column, column).strip()
        if not by_number or not re.fullmatch(r"-?\d{1,9}", number):
            return None
        if -len(self.names) <= int(number) < 0:
            return len(self.names) + int(number)
        return next(iter(np.flatnonzero(self.numbers == int(number)).tolist()), None)

    def select(self, columns: str) -> list[int]:
        """The columns of a name, number, range or pattern, or of a list of them; [] if none."""
        position = self.position(columns)
        if position is not None:
            return [position]
        if "," in columns:
            parts = [self.select(part) for part in columns.split(",")]
            return list(dict.fromkeys(k for part in parts for k in part)) if all(parts) else []
        for mark in re.finditer(r"[:-]|\.\.", columns):
            first, last = map(self.position, (columns[: mark.start()], columns[mark.end() :]))
            if first is not None and last is not None:
                return list(range(min(first, last), max(first, last) + 1))
        pattern = columns.strip().casefold()
        return [k for k, name in enumerate(self.names) if fnmatchcase(name.casefold(), pattern)]

    def select_or_prefix(self, columns: str) -> list[int]:
        return self.select(columns) or self.select(f"{columns}*")


class Columns(Names, ABC):
    """A table's columns. Subclasses say how their values are read.

    `taken` holds those that cannot be features: IDs, labels, groups and those that were dropped.
    Of those, `identifying` has the IDs' and `annotating` the labels' and groups'. `picked` has
    those that --columns names one by one.
    `reached` holds the values of --drop and --columns that have chosen samples and not features.
    """

    def __init__(
        self, source: str, header: list[str], numbers: Array, options: TableOptions
    ) -> None:
        super().__init__(header, numbers)
        self.source = source
        self.options = options
        self.taken: set[int] = set()
        self.identifying: set[int] = set()
        self.annotating: set[int] = set()
        self.picked: set[int] = set()
        self.reached: set[str] = set()
        self.notes: list[str] = []
        self.problems: list[str] = []

    @abstractmethod
    def annotation(self, position: int, role: str) -> Block:
        """Read a column as the labels, which may be numbers, or in another role, as text."""

    @abstractmethod
    def varies(self, position: int) -> bool:
        """Whether a column holds more than one value."""

    @abstractmethod
    def _guess_ids(self, candidates: list[int], hints: Hints) -> int | None:
        """Which of these columns holds the sample IDs, if any does."""

    def select_all(self, selections: Iterable[str]) -> set[int]:
        return {k for columns in selections for k in self.select(columns)}

    def free(self) -> list[int]:
        return [k for k in range(len(self.names)) if k not in self.taken]

    def categorical(self) -> set[int]:
        return self.select_all(self.options.categorical)

    def images(self) -> set[int]:
        return self.select_all(self.options.images)

    def named_by_flags(self) -> set[int]:
        """The columns that the user has asked for as features."""
        return self.select_all(self.options.keep) | self.categorical() | self.images() | self.picked

    def _find_ids(self, hints: Hints) -> int | None:
        """The column that --id-column names, or else a guess among those that no flag names."""
        if self.options.id_column is not None:
            stated = str(self.options.id_column)
            if stated.casefold() == "none":
                return None
            found = self.select(stated)
            if len(found) == 1:
                return found[0]
        claimed = {self.position(name) for name in hints.claimed}
        claimed |= self.select_all([*self.options.drop, *self.options.keep])
        claimed |= self.categorical() | self.images()
        return self._guess_ids([k for k in range(len(self.names)) if k not in claimed], hints)


T = TypeVar("T", bound=Columns)


@dataclass
class Sources(Generic[T]):
    """`tables` and `arrays` will become views. `sides` holds files of labels, groups or splits.

    `bundles` holds the files that the arrays came from. `whole` is one of these if it was given
    without a view's name.
    """

    tables: dict[str, T]
    sides: dict[str, T | Bundle]
    arrays: dict[str, Block] = field(default_factory=dict)
    bundles: list[Bundle] = field(default_factory=list)
    whole: Bundle | None = None

    def __post_init__(self) -> None:
        """Drop columns, and refuse a flag that names a column which no table has."""
        found = {("drop", columns): True for table in self.all_tables for columns in table.reached}
        for table in self.all_tables:
            options = table.options
            dropped = table.select_all(options.drop)
            table.taken |= dropped
            if dropped:
                table.notes.append(f"dropped {listing([table.names[k] for k in dropped], 50)}")
            asked = [("drop", columns) for columns in options.drop]
            asked += [("categorical", columns) for columns in options.categorical]
            asked += [("images", columns) for columns in options.images]
            asked += [("keep", columns) for columns in options.keep]
            if str(options.id_column).casefold() != "none":
                asked.append(("id-column", str(options.id_column)))
            for flag, columns in asked:
                found[flag, columns] = found.get((flag, columns)) or bool(table.select(columns))
        for (flag, columns), exists in found.items():
            if not exists:
                raise InputError(f"--{flag} {columns}: there is no such column. {self._contents()}")

    @property
    def all_tables(self) -> list[T]:
        sides = [side for side in self.sides.values() if not isinstance(side, Bundle)]
        return [*self.tables.values(), *sides]

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Raise all of the tables' problems at once, with any error that ended the work early."""
        last = []
        try:
            yield
        except InputError as error:
            last.append(str(error))
        found = [*dict.fromkeys(p for table in self.all_tables for p in table.problems), *last]
        if len(found) > _MOST_PROBLEMS:
            found[_MOST_PROBLEMS:] = [f"There are {len(found) - _MOST_PROBLEMS:,} more problems."]
        if found:
            raise InputError("\n".join(found))

    def notes(self) -> list[str]:
        """A line on each file for the summary, without repeats: a file may serve more than once."""
        notes: dict[str, dict[str, None]] = {}
        files: list[T | Bundle] = [*self.all_tables, *self.bundles]
        for file in files:
            notes.setdefault(file.source, {}).update(dict.fromkeys(file.notes))
        return [f"{source}: {'; '.join(lines)}" for source, lines in notes.items() if lines]

    def _contents(self) -> str:
        names = [(table.source, table.names) for table in self.all_tables]
        names += [(bundle.source, list(bundle.annotations)) for bundle in self.bundles]
        return "; ".join(f"{file} has {listing(held, 8) or 'none'}" for file, held in names) + "."

    def column(self, role: str, name: str) -> Block:
        """The named column of the labels' file or of any view's, which then is no feature."""
        first = [self.sides["labels"]] if "labels" in self.sides else []
        for source in [*first, *self.tables.values(), *self.bundles]:
            if isinstance(source, Bundle):
                if name in source.annotations:
                    return source.annotations[name]
            elif (position := source.position(name)) is not None:
                return self._take(source, position, role)
        for table in self.all_tables:
            found = table.select(name)
            if len(found) == 1:  # a pattern that fits one column
                return self._take(table, found[0], role)
        flag = role if role in ("groups", "splits", "event", "order") else "label-column"
        raise InputError(f"--{flag} {name}: there is no such column. {self._contents()}")

    def several(self, role: str, selection: str) -> list[Block]:
        """The columns of one table that a list, range or pattern picks, if they are several."""
        first = [self.sides["labels"]] if "labels" in self.sides else []
        for table in [*first, *self.tables.values()]:
            if not isinstance(table, Bundle) and (found := table.select(selection)):
                return [self._take(table, k, role) for k in found] if len(found) > 1 else []
        return []

    def refuse_censored_times(self, labels: Block) -> None:
        """Refuse labels that look like a time, beside a column that looks like its event."""
        name = (labels.columns or [""])[0]
        if not names_time_to_event(name) or labels.values.dtype.kind not in "fiu":
            return
        event = next(filter(names_event, self._names_beside(name)), None)
        if event is not None and len(np.unique(labels.values)) > 2:
            raise InputError(
                f"The labels in {name!r} look like times to the event in {event!r}. For survival "
                f"analysis, use --time {quoted(name)} --event {quoted(event)}. If no time is "
                "censored, use --task regression."
            )

    def warn_of_censoring(self, labels: Block) -> None:
        """Warn of a time and its event whose names are too unsure to refuse or to leave out."""
        name = (labels.columns or [""])[0]
        names = self._names_beside(name)
        n_values = len(set(np.ravel(labels.values)))
        events = list(filter(_EVENT.search, names))
        is_refused = names_time_to_event(name) and any(map(names_event, names))
        times = [
            other
            for other in filter(_TIME.search, names)
            if other[:2] == name[:2] or _FOLLOW_UP.search(other)  # not an age in years
            if not names_outcome(other) and not (names_event(name) and names_time_to_event(other))
        ]
        is_time = _TIME.search(name) and labels.values.dtype.kind in "fiu" and n_values > 2
        if events and is_time and not is_refused:
            warn(
                f"The labels in {name!r} look like times to the event in {events[0]!r}, and are "
                "being taken as exact, with no censoring. For survival analysis, use "
                f"--time {quoted(name)} --event {quoted(events[0])}."
            )
        elif times and _EVENT.search(name) and n_values == 2:
            warn(
                f"The labels in {name!r} look like events after the time in {times[0]!r}. That "
                "time is known only afterwards, so as a feature it flatters the scores. For "
                f"survival analysis, use --time {quoted(times[0])} --event {quoted(name)}."
            )

    def _names_beside(self, label: str) -> list[str]:
        """The columns without a role, led by those that start as the label does, as OS_ ones do."""
        names = [table.names[k] for table in self.all_tables for k in table.free()]
        names += [other for bundle in self.bundles for other in bundle.annotations]
        return sorted(names, key=lambda other: other[:2] != label[:2])

    def _take(self, table: Columns, position: int, role: str) -> Block:
        if role == "order":  # a new sample has its time too, so that stays a feature
            table.taken.update([position] if table in self.sides.values() else [])
            return table.annotation(position, role)
        table.taken.add(position)
        table.annotating.add(position)
        name = table.header[position]
        for other in self.tables.values():  # a copy of the labels in a view would give them away
            copy = None if not name or name.isdigit() else other.position(name, by_number=False)
            if copy is not None and copy not in other.taken:
                other.taken.add(copy)
                other.notes.append(f"column {name!r} is not used as a feature")
        return table.annotation(position, role)

    def side(self, role: str) -> Block:
        """The one column of a file of labels or groups."""
        source = self.sides[role]
        if isinstance(source, Bundle):
            return source.annotation()
        positions = source.free()
        if len(positions) > 1:
            positions = list(filter(source.varies, positions)) or positions
        usual = _named_as_labels(source, positions)
        if len(positions) != 1 and (role != "labels" or len(usual) != 1):
            remedy = "Name one with --label-column" if role == "labels" else "Keep one beside IDs"
            raise InputError(
                f"{source.source} has {len(positions)} columns that could be the {role}: "
                f"{listing((source.names[k] for k in positions), 12)}. {remedy}."
            )
        return self._take(source, (usual or positions)[0], role)

    def labels(self, column: str | None, labelled: bool | None) -> Block | None:
        """`labelled` is True to demand labels, False to pass over them, and None to read any."""
        if labelled is False:
            if column is not None:
                self.column("unused labels", column)
            return None
        side = self.sides.get("labels")
        if column is not None and not (isinstance(side, Bundle) and side.part):
            return self.column("labels", column)
        if side is not None:
            return self.side("labels")
        bundles = [bundle for bundle in self.bundles if bundle.label]
        if bundles:
            labels, *others = (bundle.annotation() for bundle in bundles)
            for other in others:
                if not np.array_equal(other.values, labels.values):
                    raise InputError(
                        f"{labels.source} and {other.source} hold different labels, so their rows "
                        "cannot be the same samples. Put them in one order, or use --labels."
                    )
            if bundles[0].notes:
                bundles[0].notes.append(f"the labels are {bundles[0].label}")
            return labels
        for table in self.tables.values():
            usual = _named_as_labels(table, table.free())
            if len(usual) == 1:
                return self._take(table, usual[0], "labels")
        if labelled:
            raise InputError(
                "There are no labels. Give a file with --labels, or name a column with "
                f"--label-column (by name or number, or last). {self._contents()}"
            )
        return None

    def features(self, columns: Mapping[str, Selection]) -> dict[str, tuple[T, list[int]]]:
        """Each view's table and columns. Call it after the labels and groups have been taken."""
        views = {name: (table, table.free()) for name, table in self.tables.items()}
        if columns:
            if "data" not in views:
                raise InputError("--columns divides one table into views: give it without --view.")
            whole, free = views.pop("data")
            picked = {check_view_name(name): _pick(whole, name, columns[name]) for name in columns}
            views = {name: (whole, positions) for name, positions in picked.items()} | views
            unused = sorted(set(free).difference(*picked.values()))
            if unused:
                whole.notes.append(
                    f"in no view: {listing((whole.names[k] for k in unused), len(unused))}"
                )
        for name, (table, positions) in list(views.items()):
            if not positions:  # such as the sheet of labels in a workbook
                del views[name]
                table.notes.append("no features")
        if not views and not self.arrays:
            raise InputError(f"{self.all_tables[0].source} has no columns left to use as features.")
        return views


def _named_as_labels(table: Columns, positions: list[int]) -> list[int]:
    return [k for k in positions if table.names[k].casefold() in _LABEL_NAMES]


def _pick(table: Columns, name: str, columns: Selection) -> list[int]:
    if isinstance(columns, list | tuple):
        return [k for column in columns for k in _pick(table, name, column)]
    positions = table.free() if columns in table.reached else table.select_or_prefix(str(columns))
    positions = [k for k in positions if k not in table.taken]
    singles = [table.position(part) for part in (str(columns), *str(columns).split(","))]
    table.picked.update(position for position in singles if position is not None)
    if not positions:
        raise InputError(
            f"--columns {name}={columns} matches no feature of {table.source}, whose columns are "
            f"{listing(table.names, 8)}. Give a prefix, a range such as 2-10, or a list of names."
        )
    return positions
