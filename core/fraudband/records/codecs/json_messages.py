"""Reads JSON messages into a batch."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from fraudband.arrays import F64
from fraudband.records.batch import Cells, Fault, Flaws, add_flaw, to_batch
from fraudband.records.codecs.decoded import ROW_NUMBER_FIELD, Decoded
from fraudband.records.codecs.json_shape import ID, NAME, NUMBER, UNREADABLE, Leaf, Node, describe
from fraudband.records.codecs.limits import over_limits
from fraudband.records.codecs.unpack import text_room, unpack
from fraudband.records.fields import Fields
from fraudband.records.tokens import Tokenizer
from fraudband.records.values import numbers, times
from fraudband.records.values.text import Text

_NO_COLUMN = -1


class MessageDecoder:
    """Whether a message becomes a row depends on its core fields alone."""

    def __init__(self, fields: Fields, tokenizer: Tokenizer) -> None:
        self._fields, self._tokenizer = fields, tokenizer
        self._core_names = fields.core.names
        self._time_style = times.TimeStyle(fields.counts_seconds)
        leaves = _leaves(fields)
        self._root = Node("", leaves)
        self._texts = list(leaves)
        self._numbers = [fields.core.amount, *fields.numeric, fields.core.time]
        self._only_measured = {fields.core.amount, *fields.numeric} - set(fields.keyed)
        self._plan = np.array([self._step(node) for node in self._root.descendants()], np.int64)
        self._id_of = attrgetter(self._root.attribute_path(fields.core.id or ROW_NUMBER_FIELD))
        self._decode: Callable[[Any], Any] = msgspec.json.Decoder(self._root.struct).decode
        self._encoder, self._packed = msgspec.msgpack.Encoder(), bytearray()

    def decode(self, messages: Sequence[bytes | None]) -> Decoded:
        faults = over_limits(messages)
        if faults:
            messages = [None if at in faults else message for at, message in enumerate(messages)]
        flaws: Flaws = {}
        structs = self._parse(messages, faults, flaws)
        positions = np.arange(len(messages))
        if faults:
            positions = np.delete(positions, list(faults))
        try:
            self._encoder.encode_into(structs, self._packed)
        except OverflowError:
            self._respell_long_integers(structs, [messages[at] for at in positions.tolist()])
            self._encoder.encode_into(structs, self._packed)
        cells = self._cells(len(structs), flaws)
        batch = to_batch(cells, self._fields, self._tokenizer, flaws)
        by_position = {int(positions[row]): found for row, found in flaws.items()}
        ids = list(map(self._id_of, structs))
        decoded = Decoded(batch, positions, faults, by_position, cells.text, ids)
        return decoded.needing(self._core_names) if flaws else decoded

    def _step(self, node: Node) -> tuple[int, int, int]:
        number = self._numbers.index(node.path) if node.path in self._numbers else _NO_COLUMN
        text = self._texts.index(node.path) if node.leaf else _NO_COLUMN
        return number, text, len(list(node.descendants()))

    def _parse(
        self, messages: Sequence[bytes | None], faults: dict[int, Fault], flaws: Flaws
    ) -> list[Any]:
        structs: list[Any] = []
        remaining, failed = iter(messages), 0
        while True:
            try:
                # `extend` keeps what came before a failure, and the iterator resumes after it.
                structs.extend(map(self._decode, remaining))
            except UNREADABLE:
                position = len(structs) + failed
            else:
                return structs
            found: dict[str, Fault] = {}
            try:
                structs.append(self._root.salvage(messages[position], found))
            except UNREADABLE as error:
                faults.setdefault(position, describe(error))
                failed += 1
            else:
                flaws[len(structs) - 1] = found

    def _respell_long_integers(self, structs: list[Any], messages: list[bytes | None]) -> None:
        """MessagePack has none over 64 bits, so they go as text."""
        for row, struct in enumerate(structs):
            try:
                self._encoder.encode(struct)
            except OverflowError:
                structs[row] = self._root.salvage(messages[row], {})

    def _cells(self, size: int, flaws: Flaws) -> Cells:
        found = np.empty((size, len(self._numbers)))
        spans = np.zeros((2, len(self._texts), size), np.int64)
        data = np.empty(text_room(self._packed, spans.size // 2), np.uint8)
        has_text = np.zeros(len(self._texts), np.bool_)
        unpack(np.frombuffer(self._packed, np.uint8), self._plan, found, data, spans, has_text)
        text = {
            name: Text(data, spans[0, at], spans[1, at])
            for at, name in enumerate(self._texts)
            if has_text[at] or name not in self._only_measured
        }
        if not self._fields.core.amount:
            found[:, 0] = 0
        self._read_spelled_numbers(found, text, flaws)
        return Cells(self._times(found[:, -1].copy(), text, flaws), found[:, :-1].copy(), text)

    def _read_spelled_numbers(self, found: F64, text: dict[str, Text], flaws: Flaws) -> None:
        for place, name in enumerate(self._numbers[:-1]):
            if name in text:
                read = numbers.read_numbers(text[name], booleans=place > 0)
                found[:, place] = np.fmax(found[:, place], read.values)
                for row in read.flaws.nonzero()[0].tolist():
                    detail = numbers.complaint(name, read.flaws[row])
                    add_flaw(flaws, row, name, "wrong_type", detail)

    def _times(self, found: F64, text: dict[str, Text], flaws: Flaws) -> F64:
        if not (name := self._fields.core.time):
            return np.zeros(len(found))
        read = times.read_times(text[name], found, self._time_style)
        for row in read.flaws.nonzero()[0].tolist():
            add_flaw(flaws, row, name, "bad_time", times.complaint(name, read.flaws[row]))
        return read.values


def _leaves(fields: Fields) -> dict[str, Leaf]:
    core = fields.core
    in_order = [
        (core.id, Leaf(ID, required=True)) if core.id else (ROW_NUMBER_FIELD, Leaf(ID)),
        (core.time, Leaf(NUMBER, required=True)),
        (core.amount, Leaf(NUMBER, required=True)),
        (core.card, Leaf(NAME, required=True)),
        *((name, Leaf(NUMBER)) for name in fields.numeric if name not in fields.keyed),
        *((name, Leaf(NAME)) for name in fields.keyed),
    ]
    return {name: leaf for name, leaf in in_order if name}
