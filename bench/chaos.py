"""The long chaos run: 2 million simulated transactions, 30 kills, a pause and broker restarts."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from bench.common import print_table
from fraudband.config import DAY, Band
from fraudband.model import Model
from fraudband_cli.simulation import CONFIG, Traffic
from fraudband_trainer import train
from tests.daemon.chaos import run_chaos, worst_excess
from tests.daemon.deployment import Deployment
from tests.world import START, World
from tools.broker import Broker


def one_run(world: World, model: Model, data: Path, client: str) -> list[object]:
    model_file = world.folder / "chaos.onnx"
    model_file.write_bytes(model.content)
    with Broker() as broker, Deployment("chaos", model, 8, broker.address, client) as site:
        exits, repairs = run_chaos(site, broker, model_file, data, kills=30, restarts=2)
        site.assert_scored_as(expected := world.scores(data, model))
        found = site.decisions()
        difference = np.abs(
            found["logit"][np.argsort(found["id"])] - np.array(expected["logit"], "f4")
        ).max()
        flagged = found["outcome"] >= 2
        return [
            client,
            len(flagged),
            len(site.read("alerts")),
            f"{difference:g}",
            f"{flagged.mean():.3%}",
            worst_excess(flagged, Band()),
            exits,
            len(repairs),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clients", nargs="*", default=["librdkafka", "kafka-python"])
    with tempfile.TemporaryDirectory() as folder:
        world, traffic = World(Path(folder)), Traffic(per_day=20_000)
        model = train(world.save(traffic.during(START, 20), "chaos-past"), CONFIG).model
        data = world.save(traffic.during(START + 20 * DAY, 100), "chaos")
        rows = [one_run(world, model, data, client) for client in parser.parse_args().clients]
    print_table(
        [
            "client",
            "decisions",
            "alerts",
            "largest logit difference",
            "rate",
            "budgets over beta",
            "exits",
            "repairs",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
