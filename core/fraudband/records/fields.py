"""Which fields of a transaction are read, for one model or for several at once."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from fraudband.config import Columns


class CoreFields(msgspec.Struct, frozen=True):
    """The fields that all history is built on. They alone decide whether a message enters it."""

    id: str | None = None
    time: str | None = None
    amount: str | None = None
    card: str | None = None

    @classmethod
    def of(cls, columns: Columns) -> "CoreFields":
        return cls(columns.id, columns.time, columns.amount, columns.card)

    @property
    def names(self) -> list[str]:
        return list(filter(None, msgspec.structs.astuple(self)))

    def differences(self, other: "CoreFields") -> list[str]:
        return [
            f"columns.{role}"
            for role in self.__struct_fields__
            if getattr(self, role) != getattr(other, role)
        ]


class Fields(NamedTuple):
    """A field that one model compares and another measures is in both `keyed` and `numeric`."""

    core: CoreFields
    keyed: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    counts_seconds: bool = False  # its times do, from a start of their own

    @classmethod
    def of(cls, columns: Columns, counts_seconds: bool = False) -> "Fields":
        return cls(CoreFields.of(columns), columns.keyed, columns.numeric, counts_seconds)

    @property
    def others(self) -> list[str]:
        """Those beside the core ones."""
        return list(dict.fromkeys(self.keyed + self.numeric))

    def joined(self, others: Iterable["Fields"]) -> "Fields":
        """These and the others' fields. All must have the same core ones."""
        keyed, numeric = dict.fromkeys(self.keyed), dict.fromkeys(self.numeric)
        for other in others:
            keyed |= dict.fromkeys(other.keyed)
            numeric |= dict.fromkeys(other.numeric)
        return self._replace(keyed=tuple(keyed), numeric=tuple(numeric))
