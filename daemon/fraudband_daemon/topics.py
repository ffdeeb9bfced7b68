"""The topics that a deployment needs, and how each should be kept."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from fraudband.config import DAY, Config
from fraudband.errors import FraudbandError
from fraudband.features.groups.fraud_reports import MEMORY
from fraudband_daemon.kafka.port import AccessDenied, BrokerError, Kafka
from fraudband_daemon.settings import Settings

log = logging.getLogger(__name__)

MATURED_DAYS = 30  # detection metrics cover this many days, once they have matured


class Wanted(NamedTuple):
    name: str
    like_input: bool  # in its number of partitions; the others have one
    config: dict[str, str]


def wanted_topics(settings: Settings, config: Config) -> list[Wanted]:
    """All but the input topic."""
    topics = settings.topics
    judged = (config.labels.maturity_seconds if config.labels else 0) + (MATURED_DAYS + 2) * DAY
    # Small segments let compaction clear away old snapshots soon.
    compacted = {
        "cleanup.policy": "compact",
        "segment.bytes": str(64 << 20),
        "segment.ms": "3600000",
    }
    wanted = [
        Wanted(topics.alerts, False, _kept_for(judged)),
        Wanted(topics.overflow, False, {}),
        Wanted(topics.decisions, False, {}),
        Wanted(topics.dead_letters, False, _kept_for(30 * DAY)),
        Wanted(topics.state, True, compacted),
    ]
    if config.labels:
        wanted.append(Wanted(topics.labels, False, _kept_for(max(MEMORY, judged))))
    if settings.input.rekey:
        wanted.append(Wanted(topics.rekeyed, True, {}))
    return wanted


def _kept_for(seconds: float) -> dict[str, str]:
    return {"retention.ms": str(round(1000 * seconds))}


def ensure_topics(kafka: Kafka, settings: Settings, config: Config) -> None:
    count = ensure_topic(kafka, settings.topics.transactions, None, {})
    for name, like_input, topic_config in wanted_topics(settings, config):
        ensure_topic(kafka, name, count if like_input else 1, topic_config)


def ensure_topic(kafka: Kafka, name: str, partitions: int | None, config: Mapping[str, str]) -> int:
    """Create it if it is missing, and return its number of partitions."""
    try:
        if count := kafka.partition_count(name):
            return count
        kafka.create_topic(name, partitions, config)
    except AccessDenied as error:
        raise AccessDenied(
            f"cannot see or create topic {name}; ask for it and its ACLs ({error})"
        ) from None
    log.info("Created topic %s", name)
    for _ in range(200):
        with suppress(BrokerError):  # its partitions may have no leader yet
            if (count := kafka.partition_count(name)) and kafka.end_offsets(name, range(count)):
                return count
        time.sleep(0.05)
    raise FraudbandError(f"topic {name} was created but does not answer; check the broker's log")


def warn_of_retention(kafka: Kafka, settings: Settings, config: Config) -> None:
    with suppress(AccessDenied):  # reading a topic's settings takes a right that scoring does not
        for problem in retention_problems(kafka, settings, config):
            log.warning("%s", problem)


def retention_problems(kafka: Kafka, settings: Settings, config: Config) -> list[str]:
    """Existing topics that forget too soon, each with its fix."""
    problems = []
    for name, _, wanted in wanted_topics(settings, config):
        if not wanted or not kafka.partition_count(name):
            continue
        actual = kafka.topic_config(name)
        if "cleanup.policy" in wanted and actual["cleanup.policy"] != "compact":
            problems.append(f"topic {name} would lose snapshots; set cleanup.policy=compact")
        elif 0 <= int(actual["retention.ms"]) < int(wanted.get("retention.ms", 0)):
            problems.append(
                f"topic {name} forgets too soon; set retention.ms={wanted['retention.ms']}"
            )
    return problems
