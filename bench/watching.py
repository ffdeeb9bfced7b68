"""What reasons, drift, metrics and detection cost the scoring loop, by taking them out."""

import sys
from unittest.mock import patch

from bench.common import arguments, print_table, spread

PAIRS = 10


def run_blind() -> None:
    from fraudband_cli.main import main

    with (
        patch("fraudband.model.reasons.Explainer.explain", lambda _, rows: [[]] * len(rows)),
        patch("fraudband.model.drift.Drift.observe", lambda *_: None),
        patch("fraudband_daemon.messages.outbox.Outbox.count_committed", lambda *_: None),
        patch("fraudband_daemon.worker.side_jobs.SideJobs.keep", lambda *_, **__: None),
    ):
        main()


def main() -> None:
    from bench.rig import Rig, new_group
    from tools.broker import Broker

    rates: dict[str, list[float]] = {"fraudband_cli": [], "bench.watching": []}
    with Broker() as broker:
        rig = Rig(broker, arguments(__doc__).parse_args().data.resolve())
        topic = rig.fill(rig.messages(count := 3_000_000))
        for pair in range(PAIRS):
            # Taking turns to go first cancels a machine that is slowing down or warming up.
            for module in sorted(rates, reverse=pair % 2):
                command = [sys.executable, "-m", module, "run", "-m", str(rig.model_file)]
                with rig.running(command, rig.environment(topic, group := new_group())) as process:
                    rates[module].append(rig.watch(process, group, count, 300_000).rate)
    costs = [1 - watched / blind for watched, blind in zip(*rates.values(), strict=True)]
    print_table(
        ["everything on, a second", "without them", "cost, pair by pair"],
        [[*map(spread, rates.values()), spread(costs, ".1%")]],
    )


if __name__ == "__main__":
    run_blind() if sys.argv[1:2] == ["run"] else main()
