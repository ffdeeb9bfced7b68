"""From Kafka records to a batch, and the checks on a stream as a whole."""

import time
from typing import NamedTuple

import numpy as np

from fraudband.config import seconds
from fraudband.records.batch import Fault
from fraudband.records.codecs.decoded import Decoded
from fraudband.records.codecs.json_messages import MessageDecoder
from fraudband_daemon.kafka.port import Kafka, Records
from fraudband_daemon.kafka.reading import sample
from fraudband_daemon.lineup import Lineup
from fraudband_daemon.messages.holding import HoldInput, RecentShare
from fraudband_daemon.settings import Settings

_FEWEST_UNREADABLE, _UNREADABLE_MEMORY = 100, 200
_LONGEST_WAIT = 20.0  # seconds that readable messages are held back among unreadable ones


class Admitted(NamedTuple):
    history: Decoded  # what enters card history
    scored: Decoded  # the same, less any whose other fields the live model cannot use


class Intake:
    """Whether a message enters history depends on its own record, not on a model or a batch."""

    def __init__(self, lineup: Lineup, settings: Settings) -> None:
        self.fields, self._settings = lineup.fields, settings
        self.tokenizer = settings.tokenizer(lineup.live.config.columns)
        self._needed = lineup.live.columns_read
        self._decoder = MessageDecoder(self.fields, self.tokenizer)
        self._lead = seconds(settings.input.max_clock_lead)
        self._passing_until = 0.0
        self._held_since: float | None = None
        self._unreadable = RecentShare(_UNREADABLE_MEMORY)

    def read(self, records: Records) -> Decoded:
        """The messages that enter history."""
        if not self.fields.core.time:
            return self._decoder.decode(records.values)
        stamped = records.timestamps  # now, while the records are still in the processor's cache
        decoded = self._decoder.decode(records.values)
        stamped = stamped[decoded.positions]
        ahead = np.flatnonzero((decoded.batch.time > stamped + self._lead) & (stamped >= 0))
        if not len(ahead):
            return decoded
        lead = self._settings.input.max_clock_lead
        detail = f"{self.fields.core.time!r} is over {lead} ahead of the Kafka record"
        return decoded.without(dict.fromkeys(ahead.tolist(), Fault("future_time", detail)))

    def read_scorable(self, records: Records) -> Decoded:
        """Those that the live model can score."""
        return self.read(records).needing(self._needed)

    def admit(self, records: Records, kafka: Kafka, topic: str) -> Admitted:
        """Both at once. Refuses where dead letters would amount to discarding the stream."""
        history = self.read(records)
        decoded = history.needing(self._needed)
        bad, total = self._unreadable.with_more(len(decoded.faults), len(records))
        if (
            decoded.faults
            and bad >= _FEWEST_UNREADABLE
            and bad > self._settings.input.max_unreadable_share * total
            and not self._may_pass(kafka, topic, decoded.batch.size)
        ):
            # Confluent's framing of Avro and Protobuf starts with a zero byte.
            framed = (records.values[max(decoded.faults)] or b"")[:1] == b"\0"
            cause = (
                "it looks like Avro or Protobuf"
                if framed
                else decoded.faults[max(decoded.faults)].detail
            )
            raise HoldInput(
                f"most input is unreadable ({cause}), so it is held back; mend the producer or the "
                "model's [columns], or set FRAUDBAND_INPUT__MAX_UNREADABLE_SHARE=1 to "
                "dead-letter it"
            )
        self._unreadable.add(len(decoded.faults), len(records))
        if bad <= self._settings.input.max_unreadable_share * total:
            self._held_since = None
        return Admitted(history, decoded)

    def _may_pass(self, kafka: Kafka, topic: str, readable_here: int) -> bool:
        """Yes if the bad messages are a stretch that has ended, or good ones have waited long."""
        now = time.monotonic()
        if now > self._passing_until:
            self._held_since = self._held_since or now
            newest = list(sample(kafka, topic, _UNREADABLE_MEMORY, newest=True))
            total = sum(map(len, newest))
            bad = sum(len(self.read_scorable(records).faults) for records in newest)
            has_ended = bad < self._settings.input.max_unreadable_share * total
            good_ones_wait = bad < total or readable_here > 0
            if not has_ended and not (good_ones_wait and now > self._held_since + _LONGEST_WAIT):
                return False
            self._passing_until = now + 10
        return True
