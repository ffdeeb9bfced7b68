"""The contract that all three drivers keep."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from fraudband_daemon.kafka import connect
from fraudband_daemon.kafka.memory import MemoryKafka
from fraudband_daemon.kafka.port import BrokerError, Committed, Message, Span
from fraudband_daemon.kafka.reading import Tail, read_spans, retained
from fraudband_daemon.settings import KafkaSettings
from fraudband_daemon.topics import ensure_topic
from tests.conftest import start_broker
from tools.broker import free_port


@pytest.fixture(params=["memory", "kafka-python", "librdkafka"])
def kafka(request):
    if request.param == "memory":
        yield MemoryKafka()
        return
    address = request.getfixturevalue("broker").address
    with closing(connect(KafkaSettings(bootstrap_servers=address, client=request.param))) as driver:
        yield driver


@pytest.fixture
def topic(kafka, unique):
    ensure_topic(kafka, unique, 4, {"retention.ms": "123456789"})
    return unique


@pytest.fixture
def own():
    with ExitStack() as stack:
        yield lambda client: stack.enter_context(closing(client))


def values(kafka, topic):
    return [
        v for records in read_spans(kafka, topic, retained(kafka, topic)) for v in records.values
    ]


def settle(members, done):
    """Poll until `done` holds of what each member owns."""
    deadline = time.monotonic() + 60
    while not done([owned for _, owned in members]):
        assert time.monotonic() < deadline
        for member, owned in members:
            member.poll(10, 0.05)
            changes = member.rebalance()
            owned -= changes.lost
            owned |= changes.gained


def test_topics_are_created_once_with_their_settings(kafka, topic):
    kafka.create_topic(topic, 9, {})
    assert kafka.partition_count(topic) == 4
    assert kafka.topic_config(topic)["retention.ms"] == "123456789"
    assert kafka.rights(topic) >= {"READ", "WRITE"}
    assert kafka.partition_count(f"{topic}-missing") is None


def test_records_come_back_whole_and_in_order(kafka, topic, own):
    sent = [Message(topic, value, b"k", 2) for value in (b"a", None, b"", b"x" * 900_000)]
    assert own(kafka.writer()).send(sent) == 3
    found = [
        (records.values[at], records.key(at), records.partitions[at], records.offsets[at])
        for records in read_spans(kafka, topic, {2: Span(0, 4)})
        for at in range(len(records))
        if abs(records.timestamps[at] - time.time()) < 600
    ]
    assert found == [(message.value, b"k", 2, at) for at, message in enumerate(sent)]


def test_keys_go_where_java_would_put_them(kafka, topic, own):
    # Kafka's own test vectors: murmur2 is -973932308, -790332482 and 479470107.
    own(kafka.writer()).send([Message(topic, key, key) for key in (b"21", b"foobar", b"abc")])
    placed = {
        value: partition
        for records in read_spans(kafka, topic, retained(kafka, topic))
        for value, partition in zip(records.values, records.partitions, strict=True)
    }
    assert placed == {b"21": 0, b"foobar": 2, b"abc": 3}


def test_only_committed_records_and_offsets_are_seen(kafka, topic, own):
    outsider = own(kafka.member(topic, topic, join=False))
    for value, fate in [
        (b"kept", "commit"),
        (b"dropped", "abandon"),
        (b"kept too", "commit"),
        (b"last", "abandon"),
    ]:
        writer = own(kafka.writer(topic))
        writer.begin()
        writer.send([Message(topic, value, partition=0)])
        if fate == "commit":
            writer.commit(
                topic, {1: Committed(len(value), value.decode())}, outsider.group_metadata
            )
    assert outsider.committed([0, 1]) == {1: Committed(8, "kept too")}
    own(kafka.writer(topic))
    assert kafka.end_offsets(topic, [0]) == {0: 8}
    assert values(kafka, topic) == [b"kept", b"kept too"]
    found = read_spans(kafka, topic, retained(kafka, topic))
    assert [offset for records in found for offset in records.offsets] == [0, 4]


def test_either_client_reads_the_offset_metadata_that_the_other_committed(
    broker, client, unique, own
):
    ours, theirs = (
        own(connect(KafkaSettings(bootstrap_servers=broker.address, client=name)))
        for name in (client, "librdkafka" if client == "kafka-python" else "kafka-python")
    )
    ensure_topic(ours, unique, 32, {})
    # Every length, since a C string without its end is misread only at some.
    offsets = {at: Committed(1, "n" * (200 + at)) for at in range(32)}
    writer = own(ours.writer(unique))
    writer.begin()
    writer.commit(unique, offsets, own(ours.member(unique, unique, join=False)).group_metadata)
    assert own(theirs.member(unique, unique, join=False)).committed(offsets) == offsets


def test_a_new_broker_is_waited_for_when_asked_for_offsets(client):
    with (
        start_broker() as new,
        closing(connect(KafkaSettings(bootstrap_servers=new.address, client=client))) as kafka,
    ):
        ensure_topic(kafka, "first", 1, {})
        with closing(kafka.member("first", "first", join=False)) as member:
            assert member.committed([0]) == {}


def test_a_second_writer_fences_the_first(kafka, topic, own):
    group_metadata = own(kafka.member(topic, topic, join=False)).group_metadata
    zombie = own(kafka.writer(topic))
    zombie.begin()
    zombie.send([Message(topic, b"zombie")])
    own(kafka.writer(topic))
    with pytest.raises(BrokerError):
        zombie.commit(topic, {0: Committed(1)}, group_metadata)
    assert values(kafka, topic) == []


def test_members_share_partitions_and_outdated_group_metadata_is_refused(kafka, topic, own):
    first = (own(kafka.member(topic, topic)), set())
    settle([first], lambda owned: owned == [{0, 1, 2, 3}])
    old_metadata = first[0].group_metadata
    second = (own(kafka.member(topic, topic)), set())
    settle([first, second], lambda owned: [len(o) for o in owned] == [2, 2])
    assert first[1] | second[1] == {0, 1, 2, 3}

    writer = own(kafka.writer(topic))
    writer.begin()
    with pytest.raises(BrokerError):
        writer.commit(topic, {0: Committed(1)}, old_metadata)


def test_a_member_starts_at_the_committed_offset_and_can_go_back(kafka, topic, own):
    own(kafka.writer()).send([Message(topic, b"%d" % n, partition=0) for n in range(5)])
    writer = own(kafka.writer(topic))
    writer.begin()
    writer.commit(
        topic, {0: Committed(3)}, own(kafka.member(topic, topic, join=False)).group_metadata
    )
    member = own(kafka.member(topic, topic))

    def take(count):
        found, deadline = [], time.monotonic() + 60
        while len(found) < count and time.monotonic() < deadline:
            found += member.poll(100, 0.1).values
        return found

    assert take(2) == [b"3", b"4"]
    member.seek(0, 1)
    assert take(4) == [b"1", b"2", b"3", b"4"]


def test_a_tail_has_all_that_was_published_before_it_was_asked(kafka, topic, own):
    tail, writer = own(Tail(kafka, topic)), own(kafka.writer())
    for n in range(5):
        writer.send([Message(topic, b"%d" % n, partition=n % 4)])
        assert [v for records in tail.catch_up() for v in records.values] == [b"%d" % n]


@pytest.mark.parametrize("client", ["kafka-python", "librdkafka"])
def test_an_unreachable_broker_is_named(client):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(BrokerError, match=address):
        connect(
            KafkaSettings(bootstrap_servers=address, client=client, timeout="1s")
        ).partition_count("x")


def test_a_call_made_while_the_broker_is_away_waits_for_it(client):
    with start_broker() as broker, ThreadPoolExecutor() as background:
        settings = KafkaSettings(bootstrap_servers=broker.address, client=client, timeout="90s")
        with closing(connect(settings)) as kafka:
            ensure_topic(kafka, "kept", 2, {})
            broker.stop()
            answer = background.submit(retained, kafka, "kept")
            broker.start()
            assert answer.result() == {0: Span(0, 0), 1: Span(0, 0)}


def test_a_commit_gives_up_when_the_group_can_have_no_coordinator(client):
    with start_broker(properties={"offsets.topic.replication.factor": 3}) as broker:
        settings = KafkaSettings(bootstrap_servers=broker.address, client=client, timeout="5s")
        with closing(connect(settings)) as kafka, ExitStack() as stack:
            ensure_topic(kafka, "input", 1, {})
            writer = stack.enter_context(closing(kafka.writer("writer")))
            outsider = stack.enter_context(closing(kafka.member("group", "input", join=False)))
            writer.begin()
            with pytest.raises(BrokerError):
                writer.commit("input", {0: Committed(1)}, outsider.group_metadata)
