"""The record on the decisions topic: many decisions, as columns, in MessagePack."""

from collections.abc import Collection, Iterator
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from fraudband.arrays import F32, F64, I32, I64, Bytes
from fraudband.formats import check_version
from fraudband_daemon.kafka.port import MAX_RECORD_BYTES

FORMAT_VERSION = 1
_TYPES = {
    "partition": "<i4",
    "offset": "<i8",
    "time": "<f8",
    "logit": "<f4",
    "threshold": "<f4",
    "outcome": "u1",
}


class Pack(NamedTuple):
    model: str
    id: list[int | str]
    partition: I32
    offset: I64
    time: F64
    logit: F32
    threshold: F32  # as a logit
    outcome: Bytes

    def encode(self) -> Iterator[bytes]:
        """As one record, or as several if one would be too large. None if it is empty."""
        if not self.id:
            return
        columns = {
            name: getattr(self, name).astype(kind, copy=False).data for name, kind in _TYPES.items()
        }
        record = msgspec.msgpack.encode(
            {"format": FORMAT_VERSION, "model": self.model, "id": self.id} | columns
        )
        if len(record) <= MAX_RECORD_BYTES:
            yield record
            return
        for half in (slice(len(self.id) // 2), slice(len(self.id) // 2, None)):
            yield from Pack._make([self.model, *(column[half] for column in self[1:])]).encode()

    def without(self, partitions: Collection[int]) -> "Pack":
        kept = ~np.isin(self.partition, list(partitions))
        columns = (getattr(self, name)[kept] for name in _TYPES)
        return Pack._make([self.model, list(compress(self.id, kept)), *columns])

    @classmethod
    def decode(cls, record: bytes) -> "Pack":
        fields = msgspec.msgpack.decode(record)
        check_version(fields["format"], FORMAT_VERSION, "a record of decisions")
        columns = (np.frombuffer(fields[name], kind) for name, kind in _TYPES.items())
        return cls._make([fields["model"], fields["id"], *columns])
