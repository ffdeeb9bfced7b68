"""The daemon's peak memory with very many labels, and with a backlog of very large messages."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

from bench.common import arguments, print_table
from bench.rig import Rig, new_group
from tools.broker import Broker

LABELS, LARGE_MESSAGES = 2_000_000, 15_000


def labels() -> Iterator[tuple[bytes, bytes]]:
    """All of one month, so that none is forgotten, and each on a card of its own."""
    for number in range(LABELS):
        label = {
            "id": f"reported-{number}",
            "time": 1_733_011_200 + number,
            "amount": 100,
            "card": str(4 * 10**15 + number),
            "entities": {"merchant": f"merchant {number % 100_000}"},
        }
        yield b"", json.dumps(label).encode()


def peak_megabytes(rig: Rig, topic: str, count: int, client: str, **settings: object) -> int:
    group = new_group()
    with rig.running(rig.daemon, rig.environment(topic, group, client, **settings)) as process:
        deadline = time.monotonic() + 300
        while rig.committed(group) < count:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("the daemon ended or stalled")
            time.sleep(0.2)
        # The detection metrics read the labels too, on a thread of their own.
        while process.cpu_percent(2) > 30:
            pass
        status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1000


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", default=["labels", "large"])
    options, rows = parser.parse_args(), []
    with Broker() as broker:
        rig, loads = Rig(broker, options.data.resolve()), {}
        if "labels" in options.parts:
            settings = {"TOPICS__LABELS": rig.fill(labels(), partitions=1)}
            loads["2 million labels"] = (rig.fill(rig.messages(10_000)), 10_000, settings)
        if "large" in options.parts:
            messages = rig.messages(LARGE_MESSAGES, padding=204_000)
            topic = rig.fill(messages, compression_type="zstd", queue_buffering_max_kbytes=8 << 20)
            loads["a backlog of 204 kB messages in zstd"] = (topic, LARGE_MESSAGES, {})
        for name, (topic, count, settings) in loads.items():
            clients = ("librdkafka", "kafka-python")
            rows.append(
                [name, *(peak_megabytes(rig, topic, count, c, **settings) for c in clients)]
            )
    print_table(["peak MB", "librdkafka", "kafka-python"], rows)


if __name__ == "__main__":
    main()
