"""The files that the flags name: data to read, and results to write as CSV."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
import pandas as pd

from kernelweave._cli.console import Given, inform
from kernelweave._io.atomic import replacing
from kernelweave._io.spreadsheet import as_csv
from kernelweave._readers.formats.files import Address
from kernelweave._readers.read import read_data
from kernelweave._readers.roles.dataset import Dataset

_LISTS = ("drop", "keep", "categorical", "images", "missing")
_SINGLES = (
    "id_column",
    "header",
    "samples_in",
    "skip_rows",
    "separator",
    "decimal",
    "date_order",
    "encoding",
)
_PASSED_ON = "by_position", "match_ids", "splits", "order", "time", "event", "allow_absent_columns"
_INPUTS = (
    *("data", "view", "labels", "groups", "splits", "model", "gene_sets"),
    *("text_model", "image_model"),
    *("test", "test_view", "test_labels"),
)
_OUTPUTS = (
    "output",
    "scores",
    "predictions",
    "save_splits",
    "report",
    "signature",
    "map",
    "explain",
    "save",
)
_ANSWERS = {"yes": True, "true": True, "no": False, "false": False}


def read_given(given: Given, title: str = "Read", **arguments: Any) -> Dataset:
    """Read the files that the flags name, and say what was understood."""
    refuse_overwriting(given)
    arguments |= {name: given.get(name) for name in _PASSED_ON}
    dataset = read_data(**file_arguments(given), **arguments, raw=True)
    inform(given, f"{title} {dataset}")
    return dataset


def file_arguments(given: Given) -> dict[str, Any]:
    """The arguments that a local read shares with a read on a cluster."""
    files = {name: given.get(name) for name in ("data", "labels", "label_column", "groups")}
    views = {"views": named("view", given["view"]), "columns": named("columns", given["columns"])}
    return files | views | table_options(given)


def named(flag: str, values: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for value in values:
        name, equals, rest = value.partition("=")
        if not equals and flag == "view":
            name = Path(value).name.partition(".")[0]
            rest = value
        if not name or not rest:
            raise ValueError(f"--{flag} {value} needs a name, as in --{flag} NAME={rest or name}.")
        if name in pairs:
            raise ValueError(f"--{flag} names {name!r} twice; give each view its own name.")
        pairs[name] = rest
    return pairs


def scoped(values: Iterable[str]) -> dict[str | None, list[str]]:
    """The values of a flag by the view that each names, with None for those that name none."""
    by_view: dict[str | None, list[str]] = {}
    for value in values:
        match = re.fullmatch(r"([^=:]+)=(.+)", value)
        view, text = match.groups() if match else (None, value)
        by_view.setdefault(view, []).append(text)
    return by_view


def table_options(given: Given) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name in _LISTS:
        by_view = scoped(given[name])
        for view in by_view.keys() - {None}:
            by_view[view] += by_view.get(None, [])
        options[name] = by_view
    for name in _SINGLES:
        by_view = scoped(given[name])
        options[name] = {view: _value(name, texts[-1]) for view, texts in by_view.items()}
    return options


def _value(option: str, text: str) -> str | int | bool:
    if option == "header":
        if text.lower() not in _ANSWERS:
            raise ValueError(f"--header takes yes or no, not {text!r}.")
        return _ANSWERS[text.lower()]
    if option == "decimal":
        return {",": "comma", ".": "point"}.get(text, text)
    return int(text) if option == "skip_rows" and text.isdecimal() else text


def refuse_overwriting(given: Given) -> None:
    """Refuse an output that is an input or another output, or that lies in a folder of inputs."""
    taken = []
    for name in _INPUTS:
        value = given.get(name) or ()
        for text in [value] if isinstance(value, str) else named("view", value).values():
            address = Address.find(text)
            if address is not None:
                taken.append(address.path.resolve())
            elif name.endswith("_model") and os.path.isdir(text):
                taken.append(Path(text).resolve())
    for name in _OUTPUTS:
        if given.get(name) in (None, "", "-", os.devnull):
            continue
        path = Path(given[name]).resolve()
        if path in taken:
            raise ValueError(f"{given[name]} is named twice, and would be overwritten.")
        folder = next((folder for folder in taken if folder in path.parents), None)
        if folder is not None:
            raise ValueError(
                f"{given[name]} lies in {folder}, which is read as one input. Write it elsewhere."
            )
        taken.append(path)


def write_csv(table: pd.DataFrame, path: str | None) -> None:
    """To standard output if there is no path."""
    content = as_csv(table)
    if path in (None, "-"):
        click.echo(content, nl=False)
        return
    with replacing(path) as file:
        file.write(content)
