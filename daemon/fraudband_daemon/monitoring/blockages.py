"""Notices an open Kafka transaction that keeps readers from getting on with one of our topics."""

import logging
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from fraudband.config import Config, seconds
from fraudband_daemon.kafka.port import AccessDenied, Kafka
from fraudband_daemon.kafka.reading import all_partitions
from fraudband_daemon.monitoring.health import Health
from fraudband_daemon.settings import Settings
from fraudband_daemon.topics import wanted_topics

log = logging.getLogger(__name__)

OFFSETS_TOPIC = "__consumer_offsets"
_LOOKS_PER_WAIT = 6


def partitions_in_use(
    kafka: Kafka, settings: Settings, config: Config
) -> dict[str, Collection[int]]:
    """With those of the brokers' own topic that hold our groups' offsets, if we may see it."""
    names = [settings.topics.transactions, *(t.name for t in wanted_topics(settings, config))]
    found: dict[str, Collection[int]] = {}
    for name in (*names, OFFSETS_TOPIC):
        with suppress(AccessDenied):
            found[name] = all_partitions(kafka, name)
    if count := len(found.get(OFFSETS_TOPIC, ())):
        groups = (settings.kafka.group + ending for ending in ("", "-rekey", "-resend"))
        found[OFFSETS_TOPIC] = {_java_hash(group) % count for group in groups}
    return found


def describe_blockage(settings: Settings, topic: str, partition: int, offset: int) -> str:
    is_foreign = topic in (settings.topics.transactions, settings.topics.labels)
    fix = "have its producer commit or abort it" if is_foreign else "run `fraudband repair`"
    return (
        f"an open Kafka transaction blocks partition {partition} of topic {topic} at offset "
        f"{offset}; {fix}"
    )


def watch_blockages(
    kafka: Kafka, settings: Settings, config: Config, health: Health, stop: threading.Event
) -> None:
    # A killed worker's Kafka transaction is aborted within this time, so is no cause for alarm.
    wait = seconds(settings.kafka.session_timeout)
    since: dict[tuple[str, int, int], float] = {}
    while not stop.wait(wait / _LOOKS_PER_WAIT):
        in_use, now = partitions_in_use(kafka, settings, config), time.monotonic()
        since = {place: since.get(place, now) for place in _open_places(kafka, in_use)}
        stuck = [place for place, first_seen in since.items() if now - first_seen > wait]
        for topic in in_use:
            health.metrics.blocked.labels(topic).set(sum(place[0] == topic for place in stuck))
        causes = {place[0]: describe_blockage(settings, *place) for place in stuck}
        for cause in set(causes.values()) - {health.blocked, health.offsets_blocked}:
            log.error("%s", cause)
        health.offsets_blocked = causes.pop(OFFSETS_TOPIC, None)
        health.blocked = next(iter(causes.values()), None)


def _open_places(kafka: Kafka, in_use: Mapping[str, Collection[int]]) -> list[tuple[str, int, int]]:
    """The topic, partition and offset at which each partition's oldest open one begins."""
    places = []
    for topic, partitions in in_use.items():
        written = kafka.end_offsets(topic, partitions, committed=False)
        for partition, readable in kafka.end_offsets(topic, partitions).items():
            if readable < written[partition]:
                places.append((topic, partition, readable))
    return places


def _java_hash(text: str) -> int:
    """The absolute value of Java's hash of a string, by which brokers place a group."""
    code, units = 0, text.encode("utf-16-be")
    for at in range(0, len(units), 2):
        code = (31 * code + int.from_bytes(units[at : at + 2])) % 2**32
    return (code if code < 2**31 else 2**32 - code) % 2**31
