"""The real command, on real Apache Kafka."""

import json
import re
from contextlib import ExitStack

import pytest

from fraudband.config import Columns, Config
from fraudband_trainer import train
from tests.conftest import start_broker
from tests.daemon.deployment import Deployment, wait_for
from tests.world import CONFIG, fraudband
from tools.broker import free_port


def flagged_ids(scores):
    return scores.filter(scores["flagged"])["id"].to_pylist()


def test_one_partition_raises_the_alerts_that_score_flags(deploy, world, client):
    site = deploy(partitions=0, client=client)
    daemon = site.daemon(world.model_file).wait_until_ready()
    fraudband("replay", world.live_file, "-m", world.model_file, env=site.environment())
    wait_for(lambda: daemon.metric("transactions_total") == world.live.num_rows)

    alerts, flagged = site.read("alerts"), world.live_scores.filter(world.live_scores["flagged"])
    assert [(a["id"], a["score"], a["threshold"]) for a in alerts] == [
        (r["id"], r["score"], r["threshold"]) for r in flagged.to_pylist()
    ]
    assert {alert["model"] for alert in alerts} == {world.model.version}
    assert all("is_fraud" not in transaction for transaction in site.read("transactions"))
    assert 0.002 <= daemon.metric("rejection_ratio") <= 0.008
    assert (daemon.get("/healthz")[0], daemon.get("/other")[0]) == (200, 404)
    assert daemon.stop() == 0
    assert all(json.loads(line)["level"] != "error" for line in daemon.log.splitlines())


def test_rows_without_an_id_or_card_are_known_by_number_or_offset(deploy, world):
    columns = Columns(label="is_fraud", amount="amount", categorical=("category",))
    model = train(world.past_file, Config(columns=columns, band=CONFIG.band)).model
    site = deploy(model=model)
    site.configure(secret=None)
    site.replay(world.live_file)
    site.send([{"amount": 1}])
    site.score_all()
    assert [alert["id"] for alert in site.read("alerts")] == flagged_ids(
        world.scores(world.live_file, model)
    )
    assert site.decisions()["id"][-1] == f"{site.topics.transactions}-0-{world.live.num_rows}"


@pytest.mark.parametrize("live", [True, False], ids=["live", "backlog"])
def test_eight_partitions_give_the_files_logits(deploy, world, client, live):
    site = deploy(8, client)
    if live:
        site.daemon(world.model_file).wait_until_ready()
    site.replay(world.live_file, rate=6000 if live else None)
    if not live:
        site.daemon(world.model_file)
    wait_for(lambda: site.lag() == 0)
    site.assert_scored_as(world.live_scores)


def test_broken_messages_become_dead_letters_and_no_card_number_leaks(deploy, world, client):
    site, rows = deploy(client=client), world.live.slice(0, 6).drop_columns("is_fraud").to_pylist()
    card = "4000123412341234"
    sound = [
        row | {"card": card, "amount": 900, "merchant": f"paid with {card}", "note": card}
        for row in rows
    ]
    broken = [
        f'{{"card": "{card}"'.encode(),
        None,
        sound[0] | {"amount": f"card {card}"},
        {name: value for name, value in sound[0].items() if name != "amount"},
        sound[0] | {"time": "2099-01-01T00:00:00Z"},
    ]
    site.send(
        [message for pair in zip(sound, broken, strict=False) for message in pair] + sound[-1:]
    )
    daemon = site.daemon(world.model_file, log={"level": "DEBUG"}, state={"snapshot_records": 1})
    wait_for(lambda: daemon.metric("snapshots_total"))
    site.send([{"id": 1, "time": f"at {card}", "card": card}], site.topics.labels)
    wait_for(lambda: daemon.metric("labels_total", status="unreadable"))

    letters = site.read("dead_letters")
    reasons = ["malformed_json", "tombstone", "wrong_type", "missing_field", "future_time"]
    assert [(letter["offset"], letter["reason"]) for letter in letters] == list(
        zip(range(1, 10, 2), reasons, strict=True)
    )
    assert site.decisions()["id"].tolist() == [row["id"] for row in rows]
    assert {(alert["last4"], alert["card"][:4]) for alert in site.read("alerts")} == {
        ("1234", "tok_")
    }
    outputs = [
        site.records(getattr(site.topics, role))
        for role in ("alerts", "overflow", "decisions", "dead_letters", "state")
    ]
    everything = repr([outputs, site.committed(), daemon.get("/metrics"), daemon.log])
    assert card[:12] not in everything


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_input(deploy, world, client, codec):
    from confluent_kafka import Producer

    site = deploy(client=client)
    producer = Producer(
        {"bootstrap.servers": site.settings().kafka.bootstrap_servers, "compression.type": codec}
    )
    for row in world.live.slice(0, 200).to_pylist():
        producer.produce(site.topics.transactions, json.dumps(row, default=str))
    producer.flush()
    site.score_all()
    site.assert_scored_as(world.live_scores, slice(200))


def test_an_unreachable_broker_is_named_in_one_line(world, client, monkeypatch):
    address = f"127.0.0.1:{free_port()}"
    for name, value in {
        "KAFKA__BOOTSTRAP_SERVERS": address,
        "KAFKA__CLIENT": client,
        "KAFKA__TIMEOUT": "1s",
        "SECRET": "a secret of enough length",
    }.items():
        monkeypatch.setenv(f"FRAUDBAND_{name}", value)
    assert re.fullmatch(
        f"fraudband: Kafka at {address}: .*\n",
        fraudband("run", "-m", world.model_file, status=1).stderr,
    )


def test_a_lost_broker_shows_and_scoring_resumes(world):
    with start_broker() as broker, ExitStack() as stack:
        sites = [
            stack.enter_context(Deployment(c, world.model, 2, broker.address, c))
            for c in ("kafka-python", "librdkafka")
        ]
        daemons = [site.daemon(world.model_file, kafka={"timeout": "3s"}) for site in sites]
        for site, daemon in zip(sites, daemons, strict=True):
            site.replay(world.save(world.live.slice(0, 5000), "first"))
            wait_for(lambda daemon=daemon: daemon.metric("transactions_total") == 5000)
        broker.stop()
        wait_for(
            lambda: all(d.get("/readyz")[0] == 503 and d.metric("broker_up") == 0 for d in daemons)
        )
        assert all(
            broker.address in d.get("/readyz")[1] and d.get("/healthz")[0] == 200 for d in daemons
        )
        broker.start()
        for site, daemon in zip(sites, daemons, strict=True):
            daemon.wait_until_ready()
            site.replay(world.save(world.live.slice(5000), "rest"))
            wait_for(
                lambda daemon=daemon: daemon.metric("transactions_total") == world.live.num_rows
            )
            site.assert_scored_as(world.live_scores)
