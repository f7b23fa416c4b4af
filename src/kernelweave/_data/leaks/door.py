"""Which columns are left out, which only get a warning, and the words for both."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, Table
from kernelweave._checks import listing, warn
from kernelweave._data.converters.base import CATEGORY, DATE, NUMBER, TEXT, Converter, Unreadable
from kernelweave._data.converters.column import Column
from kernelweave._data.leaks.copies import FEW_VALUES, Copies, find_recodings, find_rescalings
from kernelweave._data.leaks.labels import Labels
from kernelweave._data.leaks.names import (
    names_bare_endpoint,
    names_event,
    names_follow_up,
    names_outcome,
    names_time,
    names_time_to_event,
    own_name,
)
from kernelweave._data.tasks import REGRESSION, LabelCounts

IDENTIFIES = "only identifies the rows"
_COPIES = "gives the labels away"
_IS_OUTCOME = "is named like another outcome"
_ADVICE = {
    _COPIES: "Unless it will be known for new samples, leave it out",
    _IS_OUTCOME: "What is known only after follow-up flatters the scores, so leave it out",
}


@dataclass
class Findings:
    """What is wrong with some of a table's columns, by position.

    The `certain` ones are left out unless the user names them, and the `suspect` ones stay.
    """

    certain: dict[int, str] = field(default_factory=dict)
    suspect: dict[int, str] = field(default_factory=dict)

    def sparing(self, named: Collection[int]) -> "Findings":
        """A column that the user names stays. If it follows the outcome, they are still told."""
        certain = {k: fault for k, fault in self.certain.items() if k not in named}
        told = {k: fault for k, fault in self.certain.items() if k in named and fault in _ADVICE}
        return Findings(certain, self.suspect | told)

    def without(self, positions: Collection[int]) -> "Findings":
        return Findings(
            {k: fault for k, fault in self.certain.items() if k not in positions},
            {k: fault for k, fault in self.suspect.items() if k not in positions},
        )

    def announce(
        self, names: Sequence[object], place: str, from_file: bool, images: Collection[int] = ()
    ) -> None:
        """Warn of each fault. `place` opens the warning, as in "In view 'rna'".

        The columns at `images` look like paths to images, which keeping them would not read.
        """
        to_keep = "name it with --keep" if from_file else "name it in views or in transforms"
        to_read = "use --images instead" if from_file else "give it the transform Image()"
        to_drop = "with --drop" if from_file else "of X"
        for fault, found in _by_fault(self.certain).items():
            shown = _columns([names[k] for k in found])
            advice = f"To use it, {to_keep}."
            paths = [names[k] for k in found if k in images]
            if paths:
                advice += f" To read the images that {listing(paths, 20)} names, {to_read}."
            warn(f"{place}, {shown} {fault}, and is left out. {advice}")
        for fault, found in _by_fault(self.suspect).items():
            shown = _columns([names[k] for k in found])
            warn(f"{place}, {shown} {fault}. {_ADVICE[fault]} {to_drop}.")


def _columns(names: list[object]) -> str:
    """These columns, as the subject of a verb in the singular."""
    return f"{'column' if len(names) == 1 else 'each of the columns'} {listing(names, 20)}"


def _by_fault(faults: dict[int, str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for position in sorted(faults):
        found.setdefault(faults[position], []).append(position)
    return found


def find_outcomes(
    table: Table | pd.DataFrame,
    names: Sequence[object],
    converters: Sequence[Converter],
    labels: Labels,
) -> Findings:
    """The columns that copy the labels, or that are further outcomes."""
    findings = Findings()
    is_number = [converter.kind == NUMBER for converter in converters]
    is_event = _is_event(labels)
    for position, label in enumerate(names):
        name = own_name(label)
        is_bare = labels.is_survival and names_bare_endpoint(name)
        is_its_time = is_event and names_time_to_event(name)
        if names_outcome(name) or (is_number[position] and (is_bare or is_its_time)):
            findings.certain[position] = _IS_OUTCOME
        elif labels.is_survival and names_follow_up(name):
            findings.suspect[position] = _IS_OUTCOME

    numbers = _as_numbers(table, converters) if isinstance(table, pd.DataFrame) else table
    for values in labels.columns:
        is_quantity = _is_quantity(values, labels.is_survival)
        recodings = Copies() if is_quantity else find_recodings(numbers, values)
        rescalings = Copies()
        if values.dtype.kind in "fiu":  # a dose may order a target in steps, but nothing a lifetime
            rescalings = find_rescalings(numbers, values, rounded=labels.is_survival)
        # A total that only grows follows the year, which is no copy of it.
        trends = {k for k in rescalings.curved if names_time(own_name(names[k]))}
        trends = set() if labels.is_survival else trends
        exact = {k for k in (rescalings.exact | rescalings.curved) - trends if is_number[k]}
        near = {k for k in rescalings.near | trends if is_number[k]}
        findings.certain |= dict.fromkeys(exact | recodings.exact, _COPIES)
        findings.suspect |= dict.fromkeys(near | recodings.near, _COPIES)
    findings.suspect = findings.without(findings.certain).suspect
    return findings


def _is_event(labels: Labels) -> bool:
    """Whether the labels are how a follow-up ended, whose length is known only afterwards."""
    is_named_so = len(labels.names) == 1 and names_event(labels.names[0])
    return is_named_so and len(pd.unique(labels.columns[0])) == 2


def _is_quantity(values: Array, is_survival: bool) -> bool:
    """Whether labels are measurements of many values, which no column can be said to recode.

    Where rows or subjects repeat, every other measurement of them pairs off with such labels too.
    """
    if values.dtype.kind not in "fiu":
        return False
    known = values[~np.isnan(values)]
    if len(np.unique(known)) <= FEW_VALUES:
        return False
    return is_survival or LabelCounts.of(known).task == REGRESSION


def _as_numbers(frame: pd.DataFrame, converters: Sequence[Converter]) -> pd.DataFrame:
    """Numbers as they are, and a number for each word or date."""
    numbers = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "fiub":
            numbers.isetitem(position, _codes(frame.iloc[:, position], converters[position]))
    return numbers


def _codes(series: pd.Series, converter: Converter) -> Array:
    gaps = np.full(len(series), np.nan)
    if converter.kind not in (NUMBER, CATEGORY, DATE, TEXT):
        return gaps
    try:
        values = converter.convert(Column(series))
    except Unreadable:  # it is refused later, unless it is left out
        return gaps
    if converter.kind == NUMBER:
        return values.to_numpy()
    return np.where(values.isna(), np.nan, pd.factorize(values)[0])
