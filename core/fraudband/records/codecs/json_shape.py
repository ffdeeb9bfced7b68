"""The fields that are wanted from a JSON message, as a tree of structs for msgspec."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import msgspec

from fraudband.records.batch import Fault
from fraudband.records.codecs.limits import MAX_TEXT_LENGTH, TOO_DEEP
from fraudband.records.values.text import spelled

UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, TypeError)

# What a field may hold without the slow path. The values' own rules are applied afterwards.
ShortText = Annotated[str, msgspec.Meta(max_length=MAX_TEXT_LENGTH)]
ID: Any = int | ShortText | None
NAME: Any = int | ShortText | bool | None
NUMBER: Any = float | ShortText | bool | None
_SCALAR = msgspec.json.Decoder(int | float | ShortText | bool | None)


class Leaf(NamedTuple):
    kind: Any
    required: bool = False  # to be there, if only as null


class Node:
    """A field, an object that holds fields, or both where two models disagree on which."""

    def __init__(self, path: str, leaves: Mapping[str, Leaf]) -> None:
        self.path, self.leaf = path, leaves.get(path)
        prefix = f"{path}." if path else ""
        below = {name: leaf for name, leaf in leaves.items() if name.startswith(prefix)}
        keys = dict.fromkeys(name.removeprefix(prefix).partition(".")[0] for name in below)
        self.children = {key: Node(prefix + key, below) for key in keys}
        self.required: bool = bool(self.leaf and self.leaf.required) or any(
            child.required for child in self.children.values()
        )
        self.struct = self._struct([child.kind for child in self.children.values()])

    @property
    def kind(self) -> Any:
        if not self.children:
            return self.leaf and self.leaf.kind
        if self.leaf:
            return self.struct | self.leaf.kind
        return self.struct if self.required else self.struct | None

    def descendants(self) -> Iterator["Node"]:
        """Parents come before their children."""
        for child in self.children.values():
            yield child
            yield from child.descendants()

    def attribute_path(self, name: str) -> str:
        key, _, rest = name.partition(".")
        attribute = f"f{list(self.children).index(key)}"
        return f"{attribute}.{self.children[key].attribute_path(rest)}" if rest else attribute

    def salvage(self, raw: Any, flaws: dict[str, Fault]) -> Any:
        """Read field by field, for a message that failed as a whole. Those that fail are None."""
        is_object = self.children and (not self.leaf or bytes(raw).startswith(b"{"))
        if not is_object:
            return self._scalar(raw)
        members = msgspec.structs.astuple(self._members.decode(raw))
        values: dict[str, Any] = {}
        for place, (child, member) in enumerate(zip(self.children.values(), members, strict=True)):
            values[f"f{place}"] = None
            if member is None or (not child.required and bytes(member) == b"null"):
                continue
            try:
                values[f"f{place}"] = child.salvage(member, flaws)
            except UNREADABLE as error:
                reason, detail = describe(error)
                fault = Fault(reason, f"in {child.path!r}: {detail}")
                flaws |= {node.path: fault for node in (child, *child.descendants())}
        return self.struct(**values)

    def _scalar(self, raw: Any) -> Any:
        assert self.leaf
        value = _SCALAR.decode(raw)
        if type(value) is int and -(2**63) <= value < 2**64 and self.leaf.kind is not NUMBER:
            return value
        if type(value) is float and self.leaf.kind is NUMBER:
            return value
        return spelled(value)

    @cached_property
    def _members(self) -> Any:
        return msgspec.json.Decoder(self._struct([msgspec.Raw] * len(self.children)))

    def _struct(self, kinds: list[Any]) -> Any:
        members: list[Any] = [
            (f"f{place}", kind) if child.required else (f"f{place}", kind, None)
            for place, (child, kind) in enumerate(zip(self.children.values(), kinds, strict=True))
        ]
        rename = {f"f{place}": key for place, key in enumerate(self.children)}
        return msgspec.defstruct("Transaction", members, kw_only=True, rename=rename, gc=False)


def describe(error: Exception) -> Fault:
    """The fault behind one of msgspec's errors, whose messages name places but never values."""
    if isinstance(error, TypeError):
        return Fault("tombstone", "the message has no value")
    if isinstance(error, msgspec.ValidationError):
        missing = "missing required" in str(error)
        return Fault("missing_field" if missing else "wrong_type", str(error))
    if isinstance(error, msgspec.DecodeError):
        return Fault("malformed_json", str(error))
    if isinstance(error, RecursionError):
        return TOO_DEEP
    return Fault("malformed_json", "the message is not UTF-8")
