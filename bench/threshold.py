"""The threshold beside a fixed one, River's QuantileFilter and a pinned quantile."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from river import anomaly

from bench.common import SPLITS, arguments, default_model, print_table, seconds, spread
from bench.scenarios import BURST, Stream, scenarios
from fraudband.arrays import F32, Array, Bools
from fraudband.config import Band
from fraudband.decision import quantiles
from fraudband.decision.threshold import Outcome, Threshold
from fraudband_trainer import evaluate

BAND = Band()
TARGET = BAND.mean_rate


def source(
    folder: Path, name: str, since: str, until: str | None = None
) -> tuple[Stream, list[float]]:
    """Logits of rows that the model has not seen, and the reference in its file."""
    model = default_model(folder, name, since)
    scored = evaluate(folder / f"{name}.parquet", model, since=since, until=until).scored
    return Stream(scored.logit, scored.fraud), model.metadata.reference


def reference_logit(reference: list[float]) -> float:
    return quantiles.reference_logit(np.array(reference), TARGET)


def pinned(logits: F32, reference: list[float], step: int = 250) -> Bools:
    """Above the target quantile of the last window, refreshed every `step` transactions."""
    flagged = logits > reference_logit(reference)
    for start in range(8 * step, len(logits), step):
        recent = logits[max(start - BAND.window, 0) : start]
        rank = round(TARGET * len(recent))
        flagged[start : start + step] = (
            logits[start : start + step] > np.partition(recent, -rank)[-rank]
        )
    return flagged


def river_filter(logits: F32) -> Bools:
    # The scores are the model's, so only the filter's quantile is used, and it sees every one.
    gate = anomaly.QuantileFilter(
        anomaly.GaussianScorer(), q=1 - TARGET, protect_anomaly_detector=False
    )
    flagged = []
    for logit in logits.tolist():
        flagged.append(gate.classify(logit))
        gate.quantile.update(logit)
    return np.array(flagged)


def window_counts(flagged: Bools) -> Array:
    total = np.cumsum(np.append(0, flagged))
    return total[BAND.window :] - total[: -BAND.window]


def in_band(flagged: Bools) -> float:
    counts = window_counts(flagged)
    return float(((counts >= BAND.floor) & (counts <= BAND.cap)).mean())


def hindsight(stream: Stream, alerts: int) -> float:
    return float(
        stream.fraud[np.argpartition(-stream.logits, alerts)[:alerts]].sum() / stream.fraud.sum()
    )


def capped_hindsight(stream: Stream, alerts: int) -> float:
    """The top scores, known in advance, but never more in a window than the cap allows."""
    held, caught = np.zeros(len(stream.fraud) + BAND.window, np.int32), []
    for row in np.argsort(-stream.logits):
        if held[row : row + BAND.window].max() < BAND.cap:
            held[row : row + BAND.window] += 1
            caught.append(stream.fraud[row])
        if len(caught) == alerts:
            break
    return float(np.sum(caught) / stream.fraud.sum())


def compare(
    stream: Stream, reference: list[float], loop: bool, seed: int
) -> tuple[list[list[object]], list[str]]:
    """A row for each scenario, and remarks on those that have a target of their own."""
    rows, notes = [], []
    for name, (logits, fraud) in scenarios(stream, loop, seed):
        decided = Threshold(BAND, reference).decide(logits)
        alerts = int(decided.flagged.sum())
        peers = (
            pinned(logits, reference),
            logits > reference_logit(reference),
            river_filter(logits),
        )
        shares = (
            f"{(decided.outcome == kind).sum() / alerts:.1%}"
            for kind in (Outcome.FORCED, Outcome.TOPPED_UP)
        )
        cells = (
            f"{f[fraud].mean():.3f}, {f.mean():.3%}, {in_band(f):.1%}"
            for f in (decided.flagged, *peers)
        )
        rows.append([name, *cells, *shares])
        if name == "steady":
            best, capped = (
                how(Stream(logits, fraud), alerts) for how in (hindsight, capped_hindsight)
            )
            notes.append(
                f"Steady, in hindsight: {best:.3f} by a fixed threshold, {capped:.3f} under the cap"
            )
        if name == "burst of 500":
            notes.append(
                "Burst rows flagged or overflowed: "
                f"{(decided.outcome[BURST] != Outcome.PASSED).sum()}"
            )
        if name == "waves":
            gain = decided.flagged[fraud].sum() / peers[0][fraud].sum() - 1
            notes.append(
                f"Waves: {gain:+.1%} fraud on the pinned quantile, {alerts} alerts against "
                f"{peers[0].sum()}"
            )
    return rows, notes


def plot(stream: Stream, reference: list[float], path: Path) -> None:
    logits = dict(scenarios(stream, False, 0))["waves"].logits[:400_000].copy()
    logits[100_000:] += 2
    decided = Threshold(BAND, reference).decide(logits)
    figure, (rate, level) = plt.subplots(2, sharex=True, figsize=(8, 4.5), layout="constrained")
    place = np.arange(len(logits))[::200] / 1000
    rate.axhspan(100 * BAND.alpha, 100 * BAND.beta, color="tab:green", alpha=0.12, label="band")
    for name, flagged in (
        ("fraudband", decided.flagged),
        ("fixed threshold", logits > reference_logit(reference)),
    ):
        rates = 100 * window_counts(flagged)[1::200] / BAND.window
        rate.plot(place[-len(rates) :], rates, label=name)
    rate.set(ylabel="rejection rate, %", ylim=(0, 1))
    rate.legend(loc="upper left")
    level.plot(place, decided.threshold[::200], linewidth=0.8)
    level.set(ylabel="threshold, logit", xlabel="thousand transactions")
    for at, text in ((100, "all logits rise by 2"), (200, "fraud wave begins"), (300, "and ends")):
        for axes in (rate, level):
            axes.axvline(at, color="grey", linestyle=":")
        level.annotate(f" {text}", (at, 0.04), xycoords=("data", "axes fraction"))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    for name, loop in (("ulb", False), ("sparkov", True)):
        stream, reference = source(options.data, name, SPLITS[name][0].train_until)
        print(f"\n{name}: recall, rejection rate, windows in the band")
        header = [
            "scenario",
            "fraudband",
            "pinned quantile",
            "fixed",
            "River",
            "forced",
            "topped up",
        ]
        rows, notes = compare(stream, reference, loop, options.seed)
        print_table(header, rows)
        print("", *notes, sep="\n")
    once, ours = (
        pinned(stream.logits, reference),
        Threshold(BAND, reference).decide(stream.logits).flagged,
    )
    print(
        f"One pass over Sparkov: {ours[stream.fraud].mean():.3f}, pinned "
        f"{once[stream.fraud].mean():.3f}"
    )
    logits = next(scenarios(stream, True, options.seed))[1].logits
    rates = [
        len(logits) / seconds(lambda: Threshold(BAND, reference).decide(logits)) for _ in range(5)
    ]
    print(f"Decisions a second: {spread(rates)}")
    if options.plot:
        plot(stream, reference, options.plot)


if __name__ == "__main__":
    main()
