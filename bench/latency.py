"""Latency from produce to a read_committed alert, and what idling and starting cost."""

import json
import multiprocessing
import time
import urllib.request
from contextlib import suppress

import confluent_kafka as rd
import numpy as np

from bench.common import arguments, print_table, spread
from bench.rig import Rig, new_group
from tools.broker import Broker

WARM_UP, SECONDS = 12, 20


def produce(
    address: str, topic: str, messages: list[tuple[bytes, bytes]], rate: int, start: float
) -> None:
    """Message n is due at start + n / rate, however the daemon is doing."""
    producer, sent = rd.Producer({"bootstrap.servers": address, "partitioner": "murmur2_random"}), 0
    while sent < len(messages):
        due = int((time.time() - start) * rate) + 1
        for key, value in messages[sent : max(due, 0)]:
            producer.produce(topic, value, key)
        sent = max(due, sent)
        producer.poll(0)
        time.sleep(0.002)
    producer.flush()


def wait_until_ready(environment: dict[str, str]) -> None:
    for _ in range(6000):
        with suppress(OSError):
            urllib.request.urlopen(
                f"http://127.0.0.1:{environment['FRAUDBAND_METRICS__PORT']}/readyz"
            ).close()
            return
        time.sleep(0.02)
    raise TimeoutError("the daemon did not become ready")


def latencies(rig: Rig, rate: int, partitions: int, client: str) -> list[object]:
    topic, group = rig.fill(iter(()), partitions), new_group()
    # A wide band at the low rate, to have enough alerts to count.
    band = {"BAND__ALPHA": 0.4, "BAND__BETA": 0.5, "BAND__WINDOW": 200} if rate < 1000 else {}
    environment, messages = (
        rig.environment(topic, group, client, **band),
        list(rig.messages(rate * (WARM_UP + SECONDS))),
    )
    with rig.running(rig.daemon, environment):
        wait_until_ready(environment)
        consumer = rd.Consumer(
            {
                "bootstrap.servers": rig.address,
                "group.id": new_group(),
                "isolation.level": "read_committed",
            }
        )
        consumer.assign([rd.TopicPartition(f"{group}.alerts", 0, 0)])
        start, found = time.time() + 3, []
        feeder = multiprocessing.get_context("fork").Process(
            target=produce, args=(rig.address, topic, messages, rate, start)
        )
        feeder.start()
        while time.time() < start + WARM_UP + SECONDS + 2:
            if (alert := consumer.poll(0.1)) is not None and (
                due := json.loads(alert.value())["id"] / rate
            ) > WARM_UP:
                found.append(1000 * (time.time() - start - due))
        feeder.join()
        consumer.close()
    return [
        f"{rate:,}",
        partitions,
        client,
        len(found),
        *map("{:.0f}".format, np.quantile(found, [0.5, 0.99, 0.999])),
    ]


def at_rest(rig: Rig, client: str) -> list[object]:
    environment, starts = rig.environment(rig.fill(rig.messages(1000)), new_group(), client), []
    for run in range(4):
        began = time.perf_counter()
        with rig.running(rig.daemon, environment) as process:
            wait_until_ready(environment)
            starts.append(time.perf_counter() - began)
            time.sleep(3)
            idle = process.cpu_percent(10) if run == 3 else None
    return [client, spread(starts[1:], ".1f"), f"{idle:.1f}%"]


def main() -> None:
    with Broker() as broker:
        rig = Rig(broker, arguments(__doc__).parse_args().data.resolve())
        loads = [(100, 8, "librdkafka"), (100, 8, "kafka-python")]
        loads += [(50_000, partitions, "librdkafka") for partitions in (8, 1)] * 3
        print_table(
            ["a second", "partitions", "client", "alerts", "median ms", "p99", "p99.9"],
            (latencies(rig, *load) for load in loads),
        )
        print_table(
            ["client", "seconds to ready", "of a core, idle"],
            (at_rest(rig, c) for c in ("librdkafka", "kafka-python")),
        )


if __name__ == "__main__":
    main()
