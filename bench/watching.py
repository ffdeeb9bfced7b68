"""What reasons, drift, metrics and detection cost the scoring loop, by taking them out."""

import statistics
import sys
from unittest.mock import patch

from bench.common import arguments, print_table, spread


def run_blind() -> None:
    from fraudband_cli.main import main

    with (
        patch("fraudband.reasons.Explainer.explain", lambda _, rows: [[]] * len(rows)),
        patch("fraudband.drift.Drift.observe", lambda *_: None),
        patch("fraudband_daemon.outbox.Outbox.count_committed", lambda *_: None),
        patch("fraudband_daemon.duty.Duty.keep", lambda *_: None),
    ):
        main()


def main() -> None:
    from bench.rig import Rig, new_group
    from tools.broker import Broker

    rates: dict[str, list[float]] = {"everything on": [], "without them": []}
    with Broker() as broker:
        rig = Rig(broker, arguments(__doc__).parse_args().data.resolve())
        topic = rig.fill(rig.messages(count := 3_000_000))
        for _ in range(4):
            for runs, module in zip(
                rates.values(), ("fraudband_cli", "bench.watching"), strict=True
            ):
                command = [sys.executable, "-m", module, "run", "-m", str(rig.model_file)]
                with rig.running(command, rig.environment(topic, group := new_group())) as process:
                    runs.append(rig.watch(process, group, count, 300_000).rate)
    print_table(
        ["", "transactions a second"], ([name, spread(runs)] for name, runs in rates.items())
    )
    watched, blind = map(statistics.median, rates.values())
    print(f"\nThey cost {1 - watched / blind:.1%}.")


if __name__ == "__main__":
    run_blind() if sys.argv[1:2] == ["run"] else main()
