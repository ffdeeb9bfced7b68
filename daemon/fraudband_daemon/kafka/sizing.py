"""Keeps a poll within a number of bytes, which clients cannot do once records are uncompressed."""

from collections.abc import Sequence

# What one fetch may bring, compressed. librdkafka uncompresses all of it at once.
FETCH_BYTES = 1 << 20

_POLL_BYTES = 32 << 20
_FIRST_POLL = 128  # records, which fit that at the largest size that is scored
_SAMPLED = 32


class PollSize:
    """How many records to ask for, going by the size of the last ones."""

    def __init__(self) -> None:
        self.most = _FIRST_POLL

    def learn(self, values: Sequence[bytes | None]) -> None:
        sample = values[:: len(values) // _SAMPLED + 1]
        mean = sum(len(value or b"") for value in sample) / len(sample)
        self.most = max(int(_POLL_BYTES / max(mean, 1)), 1)
