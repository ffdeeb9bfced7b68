"""Reads JSON messages into a batch. Each message becomes one row or one fault."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from fraudband.arrays import I64, Bytes
from fraudband.config import Columns
from fraudband.kernels import leaf_kernel
from fraudband.records.batch import Batch, Cells, Fault, number_fields, text_fields, to_batch
from fraudband.records.codecs.unpack import text_room, unpack
from fraudband.records.tokens import Tokenizer
from fraudband.records.values.text import Text

MAX_MESSAGE_BYTES = 256 * 1024
MAX_NESTING = 256
MAX_TEXT_LENGTH = 1024
ROW_NUMBER_FIELD = "fraudband_row"

Name = int | Annotated[str, msgspec.Meta(max_length=MAX_TEXT_LENGTH)]
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, TypeError)


class Decoded(NamedTuple):
    """The readable messages, in order, and what was wrong with the others."""

    batch: Batch
    positions: I64  # of each row among the messages
    faults: dict[int, Fault]  # by position
    text: Mapping[str, Text]
    ids: list[int | str | None]  # as sent, else the row number that `replay` stamped, else None

    def without(self, faults: dict[int, Fault]) -> "Decoded":
        """Move rows to the faults."""
        if not faults:
            return self
        kept = np.delete(np.arange(self.batch.size), list(faults))
        moved = {int(self.positions[row]): fault for row, fault in faults.items()}
        text = {name: column.take(kept) for name, column in self.text.items()}
        ids = list(map(self.ids.__getitem__, kept.tolist()))
        return Decoded(self.batch.take(kept), self.positions[kept], self.faults | moved, text, ids)


class MessageDecoder:
    def __init__(
        self, columns: Columns, tokenizer: Tokenizer, optional_numbers: Collection[str] = ()
    ) -> None:
        self._columns, self._tokenizer = columns, tokenizer
        self._numbers, self._texts = number_fields(columns), text_fields(columns)
        self._fields: dict[str, tuple[Any, bool]] = {
            name: field
            for name, field in [
                (columns.id, (Name, True))
                if columns.id
                else (ROW_NUMBER_FIELD, (int | None, False)),
                (columns.time, (float | str, True)),
                (columns.amount, (float, True)),
                (columns.card, (Name | None, True)),
                *((name, (Name | bool | None, False)) for name in columns.keyed),
                *(
                    (name, (float | bool | None, name not in optional_numbers))
                    for name in columns.numeric
                ),
            ]
            if name
        }
        if not columns.id:
            self._texts.append(ROW_NUMBER_FIELD)
        self._attributes: dict[str, str] = {}
        plan: list[list[int]] = []
        struct = self._define(list(self._fields), "", "", plan)
        self._id_of = attrgetter(self._attributes[columns.id or ROW_NUMBER_FIELD])
        self._plan = np.array(plan, np.int64)
        self._decode: Callable[[Any], Any] = msgspec.json.Decoder(struct, strict=False).decode
        self._encoder, self._packed = msgspec.msgpack.Encoder(), bytearray()

    def decode(self, messages: Sequence[bytes | None]) -> Decoded:
        faults = _over_limits(messages)
        if faults:
            messages = [None if at in faults else message for at, message in enumerate(messages)]
        structs = self._parse(messages, faults)
        try:
            self._encoder.encode_into(structs, self._packed)
        except OverflowError:
            structs = self._drop_long_integers(structs, len(messages), faults)
            self._encoder.encode_into(structs, self._packed)
        numbers = np.empty((len(structs), len(self._numbers)))
        spans = np.zeros((2, len(self._texts), len(structs)), np.int64)
        data = np.empty(text_room(self._packed, spans.size // 2), np.uint8)
        unpack(np.frombuffer(self._packed, np.uint8), self._plan, numbers, data, spans)
        text = {name: Text(data, spans[0, at], spans[1, at]) for at, name in enumerate(self._texts)}
        batch, row_faults = to_batch(Cells(numbers, text), self._columns, self._tokenizer)
        positions, ids = _others(len(messages), faults), list(map(self._id_of, structs))
        return Decoded(batch, positions, faults, text, ids).without(row_faults)

    def _parse(self, messages: Iterable[bytes | None], faults: dict[int, Fault]) -> list[Any]:
        structs: list[Any] = []
        remaining, failed = iter(messages), 0
        while True:
            try:
                # `extend` keeps what came before a failure, and the iterator resumes after it.
                structs.extend(map(self._decode, remaining))
            except UNREADABLE as error:
                faults.setdefault(len(structs) + failed, describe(error))
                failed += 1
            else:
                return structs

    def _drop_long_integers(
        self, structs: list[Any], count: int, faults: dict[int, Fault]
    ) -> list[Any]:
        kept = []
        for position, struct in zip(_others(count, faults).tolist(), structs, strict=True):
            try:
                self._encoder.encode(struct)
                kept.append(struct)
            except OverflowError:
                faults[position] = Fault("bad_number", "an integer is over 64 bits; quote it")
        return kept

    def _define(self, names: list[str], path: str, route: str, plan: list[list[int]]) -> type:
        """The struct for the fields under a dotted path, adding each to the unpacking plan."""
        members: list[Any] = []
        keys = list(dict.fromkeys(name.removeprefix(path).split(".")[0] for name in names))
        for place, key in enumerate(keys):
            name, attribute = path + key, f"f{place}"
            step = [_index(self._numbers, name), _index(self._texts, name), 0]
            plan.append(step)
            if name in self._fields:
                self._attributes[name] = route + attribute
                kind, required = self._fields[name]
            else:
                inner = [other for other in names if other.startswith(f"{name}.")]
                before = len(plan)
                kind = self._define(inner, f"{name}.", f"{route}{attribute}.", plan)
                step[-1] = len(plan) - before
                required = any(self._fields[other][1] for other in inner)
                kind = kind if required else kind | None
            members.append((attribute, kind) if required else (attribute, kind, None))
        rename = {f"f{place}": key for place, key in enumerate(keys)}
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
        return _TOO_DEEP
    return Fault("malformed_json", "the message is not UTF-8")


_TOO_DEEP = Fault("too_deep", f"the message nests more than {MAX_NESTING} levels")
_TOO_LARGE = Fault("too_large", f"the message is over {MAX_MESSAGE_BYTES} bytes")


def _index(names: Sequence[str | None], name: str) -> int:
    return names.index(name) if name in names else -1


def _others(count: int, taken: Collection[int]) -> I64:
    positions = np.arange(count)
    return np.delete(positions, list(taken)) if taken else positions


def _over_limits(messages: Sequence[bytes | None]) -> dict[int, Fault]:
    if max(map(len, filter(None, messages)), default=0) <= 2 * MAX_NESTING:
        return {}
    present = [message or b"" for message in messages]
    ends = np.fromiter(map(len, present), np.int64, len(present)).cumsum()
    verdicts = np.zeros(len(present), np.uint8)
    _check_limits(np.frombuffer(b"".join(present), np.uint8), ends, verdicts)
    return {at: (_TOO_LARGE, _TOO_DEEP)[verdicts[at] - 1] for at in verdicts.nonzero()[0].tolist()}


@leaf_kernel
def _check_limits(data: Bytes, ends: I64, verdicts: Bytes) -> None:
    for row in range(len(ends)):
        message = data[ends[row - 1] if row else 0 : ends[row]]
        if len(message) > MAX_MESSAGE_BYTES:
            verdicts[row] = 1
            continue
        openers = 0
        for at in range(len(message)):
            openers += message[at] | 32 == 123  # [ or {
        if openers <= MAX_NESTING:
            continue
        depth, quoted, escaped = 0, False, False
        for byte in message:
            if quoted:
                quoted, escaped = escaped or byte != 34, not escaped and byte == 92
            else:
                quoted = byte == 34
                depth += int(byte | 32 == 123) - int(byte | 32 == 125)
                if depth > MAX_NESTING:
                    verdicts[row] = 2
