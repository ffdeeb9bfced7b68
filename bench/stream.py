"""fraudband beside its peers, working off one backlog on real Apache Kafka."""

import json
import statistics
import subprocess
import sys
from functools import partial

import numpy as np

from bench.common import arguments, print_table, spread
from bench.peers.scoring import Scoring
from bench.rig import ROOT, Rig, Timing, new_group
from fraudband import Scorer
from tools.broker import Broker, jars

MESSAGES = 4_000_000


def quix_python() -> str:
    """Quix Streams pins older libraries than we use, so it gets an environment of its own."""
    folder = ROOT / ".venv" / "quix"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(
            [folder / "bin/pip", "install", "-q", "quixstreams", "onnxruntime"], check=True
        )
        (folder / "ready").touch()
    return str(folder / "bin/python")


def same_work(rig: Rig) -> float:
    """The largest difference between our logits and the Python peers', without fraud reports."""
    ours, theirs, cards, worst = Scorer(rig.model), Scoring(str(rig.model_file)), {}, 0.0
    for key, value in rig.messages(20_000):
        row, cards[key] = theirs.features(json.loads(value), cards.get(key))
        worst = max(worst, np.abs(ours.score(json.loads(value)).logit - theirs.logits([row])[0]))
    return worst


def time_peer(rig: Rig, topic: str, command: list[str], warm_up: float = 1) -> Timing:
    group = new_group()
    with rig.running(
        [*command, rig.address, topic, group, str(rig.model_file)], {"ORT_DISABLE_TELEMETRY": "1"}
    ) as process:
        return rig.watch(process, group, MESSAGES, 0, warm_up, most=4)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="a part of the names to run")
    options = parser.parse_args()
    consumers, streams = ["-m", "bench.peers.consumers"], ROOT / "bench/peers/streams"
    java = [
        "java",
        "-XX:+UseParallelGC",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
        "-cp",
        f"{jars(streams / 'pom.xml')}/*",
    ]
    with Broker() as broker:
        rig = Rig(broker, options.data.resolve())
        print(f"The Python peers' logits are within {same_work(rig):.1e} of ours.")
        topic = rig.fill(rig.messages(MESSAGES))
        peer = partial(time_peer, rig, topic)
        contenders = {
            "fraudband, librdkafka": partial(rig.time_daemon, topic, MESSAGES, 300_000),
            "fraudband, kafka-python": partial(
                rig.time_daemon, topic, MESSAGES, 100_000, "kafka-python"
            ),
            "Kafka Streams in Java": partial(peer, [*java, str(streams / "Peer.java")], 10),
            "confluent-kafka, batched": partial(peer, [sys.executable, *consumers, "batched"]),
            "kafka-python, one at a time": partial(
                peer, [sys.executable, *consumers, "one_at_a_time"]
            ),
            "Quix Streams": partial(peer, [quix_python(), *consumers, "quix"]),
            "consume and discard": partial(peer, [sys.executable, *consumers, "discard"], 0.3),
        }
        timings: dict[str, list[Timing]] = {name: [] for name in contenders if options.only in name}
        for _ in range(options.runs):
            for name, runs in timings.items():
                runs.append(contenders[name]())
    ours = statistics.median(timing.rate for timing in next(iter(timings.values())))
    print_table(
        ["", "transactions a second", "CPU µs each", "fraudband's lead"],
        (
            [
                name,
                spread([t.rate for t in runs]),
                spread([t.cpu for t in runs], ".1f"),
                f"{ours / statistics.median(t.rate for t in runs):.2f}x",
            ]
            for name, runs in timings.items()
        ),
    )


if __name__ == "__main__":
    main()
