"""One narrow port to Kafka, and its drivers."""

from importlib.util import find_spec

from fraudband.errors import FraudbandError
from fraudband_daemon.kafka.port import Kafka
from fraudband_daemon.settings import KafkaSettings


def connect(settings: KafkaSettings) -> Kafka:
    """The driver that the settings ask for: by default librdkafka if it is installed."""
    installed = find_spec("confluent_kafka") is not None
    if settings.client == "librdkafka" and not installed:
        raise FraudbandError("librdkafka is not installed; install fraudband with its [fast] extra")
    if installed and settings.client != "kafka-python":
        from fraudband_daemon.kafka.librdkafka.driver import Librdkafka

        return Librdkafka(settings)
    from fraudband_daemon.kafka.kafka_python.driver import KafkaPython

    return KafkaPython(settings)
