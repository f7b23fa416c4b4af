"""The labels, events, groups, splits and order of one read: where each is, and reading it."""

from dataclasses import dataclass, field
from typing import Self

from kernelweave._readers.formats.block import Block, Bundle
from kernelweave._readers.formats.files import Address, FileName
from kernelweave._readers.roles.columns import Sources
from kernelweave._readers.roles.outcome import as_table
from kernelweave._readers.roles.sheet import Sheet


@dataclass
class Roles:
    """The `files` that the user has named for some roles, and the `columns` for others.

    `labelled` is as in `read_data`.
    """

    files: dict[str, Address] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    labelled: bool | str | None = None

    @classmethod
    def of(
        cls,
        labels: FileName | None,
        label: str | int | None,
        event: str | int | None,
        groups: FileName | int | None,
        splits: FileName | None,
        order: str | int | None,
        labelled: bool | str | None,
    ) -> Self:
        named = {
            "groups": groups,
            "splits": splits,
            "labels": label,
            "event": event,
            "order": order,
        }
        columns = {role: str(name) for role, name in named.items() if name is not None}
        files = {}
        for role in ("groups", "splits"):
            file = Address.find(columns[role]) if role in columns else None
            if file is not None:
                files[role] = file
                del columns[role]
        if labels is not None:
            files["labels"] = Address.of(labels)
        return cls(files, columns, labelled)

    @property
    def label(self) -> str | None:
        return self.columns.get("labels")

    @property
    def claimed(self) -> list[str]:
        """The columns of the views' tables that have a role."""
        elsewhere = ("labels", "event") if "labels" in self.files else ()
        return [name for role, name in self.columns.items() if role not in elsewhere]

    @property
    def wants_no_labels(self) -> bool:
        if self.labelled is None:
            return not (self.files or self.columns)
        return not self.labelled

    def read(self, sources: Sources[Sheet]) -> dict[str, Block]:
        """By role. Their columns are no features afterwards, but for that of the order."""
        blocks = {}
        if "groups" in self.files:
            blocks["groups"] = sources.side("groups")
        elif "groups" in self.columns:
            blocks["groups"] = sources.column("groups", self.columns["groups"])
        blocks |= self._read_splits(sources)
        if "order" in self.columns:
            blocks["order"] = sources.column("order", self.columns["order"])
        event = sources.column("event", self.columns["event"]) if "event" in self.columns else None
        if self.label is not None and event is None and self.labelled != "aside":
            role = "unused labels" if self.labelled is False else "labels"
            if several := sources.several(role, self.label):
                return blocks if self.labelled is False else blocks | {"labels": as_table(several)}
        demanded = None if self.labelled in (None, "aside") else bool(self.labelled)
        labels = sources.labels(self.label, demanded)
        if labels is None:
            return blocks
        if event is not None:
            blocks["event"] = event
        elif self.labelled != "aside":
            sources.warn_of_censoring(labels)
        return blocks | {"labels": labels}

    def _read_splits(self, sources: Sources[Sheet]) -> dict[str, Block]:
        if "splits" in self.columns:
            name = self.columns["splits"]
            return {f"splits:{name}": sources.column("splits", name)}
        side = sources.sides.get("splits")
        if side is None:
            return {}
        if isinstance(side, Bundle):
            return {f"splits:{side.part or side.source}": side.annotation()}
        return {f"splits:{side.names[k]}": side.annotation(k, "splits") for k in side.free()}
