"""The Python peers: `python -m bench.peers.consumers NAME ADDRESS TOPIC GROUP MODEL`."""

import json
import sys
import time

from bench.peers.scoring import Scoring


def one_at_a_time(address, topic, group, scoring):
    from kafka import KafkaConsumer, KafkaProducer

    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=address,
        group_id=group,
        auto_offset_reset="earliest",
        auto_commit_interval_ms=1000,
    )
    producer, cards = KafkaProducer(bootstrap_servers=address), {}
    for message in consumer:
        transaction = json.loads(message.value)
        row, cards[message.key] = scoring.features(transaction, cards.get(message.key))
        if scoring.logits([row])[0] > scoring.threshold:
            producer.send("peer-alerts", message.value)


def batched(address, topic, group, scoring):
    import orjson
    from confluent_kafka import Producer

    consumer, producer, cards = (
        _confluent(address, topic, group),
        Producer({"bootstrap.servers": address}),
        {},
    )
    while True:
        if not (messages := consumer.consume(2000, 0.05)):
            continue
        rows = []
        for message in messages:
            key = message.key()
            row, cards[key] = scoring.features(orjson.loads(message.value()), cards.get(key))
            rows.append(row)
        for at in (scoring.logits(rows) > scoring.threshold).nonzero()[0]:
            producer.produce("peer-alerts", messages[at].value())
        producer.poll(0)


def discard(address, topic, group, scoring):
    """The limit: all that is done is to take each message."""
    consumer, due = _confluent(address, topic, group), 0
    while True:
        if consumer.consume(8192, 0.005) and time.monotonic() > due:
            consumer.commit()
            due = time.monotonic() + 0.1


def quix(address, topic, group, scoring):
    from quixstreams import Application

    def score(transaction, state):
        row, card = scoring.features(transaction, state.get("card"))
        state.set("card", card)
        return bool(scoring.logits([row])[0] > scoring.threshold)

    app = Application(
        address,
        consumer_group=group,
        auto_offset_reset="earliest",
        commit_interval=1,
        processing_guarantee="exactly-once",
        consumer_extra_config={"fetch.queue.backoff.ms": 2},
        loglevel="ERROR",
    )
    app.dataframe(app.topic(topic)).filter(score, stateful=True).to_topic(app.topic("peer-alerts"))
    app.run()


def _confluent(address, topic, group):
    from confluent_kafka import Consumer

    settings = {
        "auto.offset.reset": "earliest",
        "auto.commit.interval.ms": 1000,
        "fetch.queue.backoff.ms": 2,
    }
    consumer = Consumer({"bootstrap.servers": address, "group.id": group} | settings)
    consumer.subscribe([topic])
    return consumer


if __name__ == "__main__":
    name, *where, model_file = sys.argv[1:]
    {peer.__name__: peer for peer in (one_at_a_time, batched, discard, quix)}[name](
        *where, Scoring(model_file)
    )
