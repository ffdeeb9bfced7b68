"""From Kafka records to a batch, and the checks on a stream as a whole."""

import time
from typing import NamedTuple

import numpy as np

from fraudband.config import seconds
from fraudband.errors import FraudbandError
from fraudband.records.batch import Fault
from fraudband.records.codecs.decoded import Decoded
from fraudband.records.codecs.json_messages import MessageDecoder
from fraudband.records.tokens import Tokenizer
from fraudband.records.values.text import Text
from fraudband_daemon.kafka.port import Kafka, Records
from fraudband_daemon.kafka.reading import sample
from fraudband_daemon.lineup import Lineup
from fraudband_daemon.settings import Settings

_FEWEST_UNREADABLE, _UNREADABLE_MEMORY = 100, 200
_FEWEST_STRAYS, _STRAY_MEMORY, _STRAY_SHARE = 20, 100_000, 0.005


class UnreadableStreamError(FraudbandError):
    """Most of the input cannot be read, so it is left where it is."""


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
        self._mended_until = 0.0
        self._unreadable = _RecentShare(_UNREADABLE_MEMORY)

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
            and not self._is_mended(kafka, topic)
        ):
            # Confluent's framing of Avro and Protobuf starts with a zero byte.
            framed = (records.values[max(decoded.faults)] or b"")[:1] == b"\0"
            cause = (
                "it looks like Avro or Protobuf"
                if framed
                else decoded.faults[max(decoded.faults)].detail
            )
            raise UnreadableStreamError(
                f"most input is unreadable ({cause}), so it is held back; mend the producer or the "
                "model's [columns], or set FRAUDBAND_INPUT__MAX_UNREADABLE_SHARE=1 to "
                "dead-letter it"
            )
        self._unreadable.add(len(decoded.faults), len(records))
        return Admitted(history, decoded)

    def _is_mended(self, kafka: Kafka, topic: str) -> bool:
        """Whether the newest messages can be read, so that the others are a stretch and no more."""
        if time.monotonic() > self._mended_until:
            newest = list(sample(kafka, topic, _UNREADABLE_MEMORY, newest=True))
            bad = sum(len(self.read_scorable(records).faults) for records in newest)
            if bad >= self._settings.input.max_unreadable_share * sum(map(len, newest)) / 2:
                return False
            self._mended_until = time.monotonic() + 10
        return True


class KeyingCheck:
    """Notices when one card's transactions are spread over partitions, which splits its history."""

    def __init__(self, topic: str) -> None:
        self._topic, self._share = topic, _RecentShare(_STRAY_MEMORY)
        self._sampled = _RecentShare(_STRAY_MEMORY)
        self._keys: dict[int, int] = {}

    def count(self, strays: int, transactions: int) -> None:
        self._judge(self._share, strays, transactions)

    def sample_keys(self, records: Records, decoded: Decoded, tokenizer: Tokenizer) -> None:
        """For a worker with one partition of several, which cannot see a card stray."""
        if len(self._keys) > _STRAY_MEMORY:
            self._keys.clear()
        rows = np.flatnonzero(decoded.batch.card[:64])
        # As cards, so that a number and its token are one key.
        texts = ((records.key(at) or b"").decode("latin-1") for at in decoded.positions[rows])
        pairs = zip(
            decoded.batch.card[rows].tolist(),
            tokenizer.keys(Text.of(texts))[0].tolist(),
            strict=True,
        )
        strays = sum(not key or self._keys.setdefault(card, key) != key for card, key in pairs)
        self._judge(self._sampled, strays, len(rows))

    def _judge(self, share: "_RecentShare", strays: int, transactions: int) -> None:
        bad, total = share.with_more(strays, transactions)
        if bad >= _FEWEST_STRAYS and bad > _STRAY_SHARE * total:
            raise FraudbandError(
                f"topic {self._topic} is not keyed by card, so card history would be wrong; "
                "key it by card, or set FRAUDBAND_INPUT__REKEY=true"
            )
        share.add(strays, transactions)


class _RecentShare:
    """Counts of bad and of all items, among about the last `memory`."""

    def __init__(self, memory: int) -> None:
        self._memory, self._bad, self._total = memory, 0.0, 0.0

    def with_more(self, bad: int, total: int) -> tuple[float, float]:
        return self._bad + bad, self._total + total

    def add(self, bad: int, total: int) -> None:
        kept = self._memory / max(self._total + total, self._memory)
        self._bad, self._total = (kept * count for count in self.with_more(bad, total))
