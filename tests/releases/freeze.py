"""Stores what a release writes, so that later ones can be held to it.

Run it from the root of that release's checkout, with the folder to fill as its argument. The folder
`0.1.0` is from commit be81ad6, whose names this script uses. All the data is simulated.
"""

import json
import lzma
import re
import sys
import threading
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fraudband.files.archive import Archive
from fraudband_daemon.archiver import Archiver

from fraudband.config import DAY, Band, Config
from fraudband_cli.simulation import CONFIG, Traffic
from fraudband_daemon.kafka.reading import read_spans, retained
from fraudband_trainer import train
from fraudband_trainer.training import Options
from tests.daemon.deployment import Deployment
from tests.world import START, fraudband
from tools.broker import Broker

SNAPSHOT_ROWS, SCORED_ROWS = 900, 1200
PAGES = ["data.md", "band.md", "kafka.md", "monitoring.md", "retraining.md", "reference.md"]


def traffic(start_day, days):
    table = Traffic(per_day=300).during(START + start_day * DAY, days, {"spree": 0.01})
    rng = np.random.default_rng(start_day)
    risk = rng.normal(size=table.num_rows) + table["is_fraud"].to_numpy()
    return table.append_column("risk", pa.array(risk.round(2), mask=rng.random(len(risk)) < 0.1))


def dump(site, role):
    topic = getattr(site.topics, role)
    spans = retained(site.kafka, topic)
    records = [
        (int(found.partitions[at]), int(found.offsets[at]), found.key(at), value)
        for found in read_spans(site.kafka, topic, spans)
        for at, value in enumerate(found.values)
    ]
    return {"ends": [span.end for span in spans.values()], "records": records}


def freeze_registry(folder, past):
    columns = CONFIG.columns.model_copy(update={"numeric": ("risk",)})
    band = Band(alpha=0.005, beta=0.02, window=500)
    config = Config(columns=columns, band=band, labels=CONFIG.labels)
    for seed in (1, 0):
        trained = train(past, config, Options(seed=seed))
        trained.save(folder / "model.onnx")
        fraudband("models", "promote", folder / "model.onnx", "-r", folder / "registry")
    fraudband("retrain", past, "-r", folder / "registry")
    return trained.model


def freeze_group(folder, model, live, scratch):
    with Broker() as broker, Deployment("release", model, 2, broker.address) as site:
        pq.write_table(live.slice(0, SNAPSHOT_ROWS), scratch)
        site.replay(scratch)
        with site.worker(state={"snapshot_age": "0s"}) as worker:
            site.drain(worker)
            while worker._ownership.wants_snapshot():
                worker.step()
        pq.write_table(live.slice(SNAPSHOT_ROWS, SCORED_ROWS - SNAPSHOT_ROWS), scratch)
        site.replay(scratch)
        site.score_all()
        archiver = Archiver(site.kafka, site.settings(), model, Archive(folder / "archive"))
        archiver.run(threading.Event(), 0, once=True)
        roles = ("transactions", "labels", "alerts", "decisions", "state")
        group = {
            "topics": {role: dump(site, role) for role in roles},
            "offsets": {partition: tuple(at) for partition, at in site.committed().items()},
        }
    (folder / "kafka.msgpack.xz").write_bytes(lzma.compress(msgspec.msgpack.encode(group)))


def freeze_manual(folder):
    examples = {
        page: re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", Path("docs", page).read_text())
        for page in PAGES
    }
    (folder / "manual.json").write_text(json.dumps(examples, indent=1) + "\n")


def main(folder):
    folder.mkdir()
    scratch, live = folder / "scratch.parquet", traffic(40, 8)
    pq.write_table(traffic(0, 40), scratch)
    pq.write_table(live, folder / "live.parquet", compression="zstd")
    model = freeze_registry(folder, scratch)
    scores = folder / "scores.parquet"
    fraudband("score", folder / "live.parquet", "-m", folder / "model.onnx", "-o", scores)
    freeze_group(folder, model, live, scratch)
    freeze_manual(folder)
    for leftover in (scratch, *folder.rglob(".*.lock")):
        leftover.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
