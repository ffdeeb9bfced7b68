"""Each command at ten thousand, a million and ten million simulated rows: time and memory."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from bench.common import print_table
from tools.broker import Broker

SIZES = (10_000, 1_000_000, 10_000_000)
FRAUDBAND = [sys.executable, "-m", "fraudband_cli"]


def measure(arguments: list[str], folder: Path, environment: dict[str, str]) -> str:
    started = time.perf_counter()
    process = subprocess.Popen(
        [*FRAUDBAND, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB"


def main() -> None:
    results = defaultdict(list)
    with Broker(properties={"num.partitions": 8}) as broker:
        for size in SIZES:
            names = ("TRANSACTIONS", "LABELS", "DECISIONS")
            settings = {f"TOPICS__{name}": f"{name}-{size}" for name in names}
            settings |= {
                "SECRET": "for benchmarks only",
                "KAFKA__BOOTSTRAP_SERVERS": broker.address,
                "LOG__LEVEL": "ERROR",
            }
            environment = os.environ | {
                f"FRAUDBAND_{name}": value for name, value in settings.items()
            }
            data = f"{size}.parquet"
            commands = {
                "simulate": f"simulate {data} --days 100 --per-day {size // 100}",
                "init": f"init {data} -o c.toml --force",
                "train": f"train {data} -c c.toml -o m.onnx",
                "score": f"score {data} -m m.onnx -o scores.parquet",
                "evaluate": f"evaluate {data} -m m.onnx --json",
                "evaluate --report": f"evaluate {data} -m m.onnx --report report.html",
                "replay": f"replay {data} -m m.onnx",
                "archive": f"archive archive-{size} -m m.onnx --once",
            }
            for name, command in commands.items():
                results[name].append(measure(command.split(), broker.folder, environment))
                print(size, name, results[name][-1], file=sys.stderr)
    print_table(
        ["", *map("{:,} rows".format, SIZES)],
        ([f"`{name}`", *found] for name, found in list(results.items())[1:]),
    )


if __name__ == "__main__":
    main()
