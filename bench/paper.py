"""Park and Moon's experiment: ten networks per criterion and size, with their table and figures."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

from bench.common import SPLITS, arguments, between, config_of, print_table, seconds, whole_sample
from fraudband.arrays import Array
from fraudband.config import Band
from fraudband.pauc import capture_curve
from fraudband_trainer.methods import evolution
from fraudband_trainer.methods.encoding import Ramps, plain_scaling
from fraudband_trainer.methods.evolution import (
    KAPPA,
    THRESHOLDS,
    Evolution,
    Problem,
    evolve,
    subsample,
)
from fraudband_trainer.methods.paper import choose_features
from fraudband_trainer.sample import Rows

CRITERIA, SIZES, NETWORKS = ("pauc", "mse"), (10, 15, 20), 10
RATES = np.linspace(0.0002, 0.02, 100)


class Result(NamedTuple):
    pauc: float
    mse: float
    curve: Array
    histograms: list[Array]


def judge(outputs: Array, test: Rows, band: Band) -> Result:
    scores = 500 * (1 + outputs)
    histograms = [
        np.histogram(scores[rows], 50, (0, 1000))[0] / rows.sum()
        for rows in (~test.fraud, test.fraud)
    ]
    error = np.mean((outputs - np.where(test.fraud, 1, -1)) ** 2)
    return Result(
        test.pauc(scores, band.alpha, band.beta),
        error,
        capture_curve(scores, test.fraud).at(RATES),
        histograms,
    )


def evolve_plainly(rows: Rows, ramps: Ramps, band: Band, plan: Evolution) -> None:
    """The same search in plain NumPy, which scores every mutant on every row."""
    rng, problem = np.random.default_rng(0), Problem.of(rows, ramps, plan.curve)

    def fitness(genome: Array) -> float:
        units = genome[:-1].reshape(plan.hidden, -1)
        outputs = np.tanh(
            units[:, -1] @ np.tanh(units[:, :-2] @ problem.inputs + units[:, -2:-1]) + genome[-1]
        )
        places = (THRESHOLDS / 2 * (1 - outputs)).astype(np.intp)
        x, y = (
            np.append(0, np.bincount(places, share).cumsum())
            for share in (problem.rate, problem.gain)
        )
        points = len(np.unique(x[(x >= band.alpha) & (x <= band.beta)]))
        return np.interp(np.linspace(band.alpha, band.beta, 100), x, y).mean() - max(
            1 - points / KAPPA, 0
        )

    parents = rng.standard_normal(
        (evolution.POPULATION, evolution.genome_size(ramps, plan)), np.float32
    )
    standing = np.array([fitness(genome) for genome in parents])
    for _ in range(plan.generations):
        children = evolution.mutated(parents, rng)
        earned = [fitness(genome) for genome in children]
        parents, standing = evolution.survivors(
            np.vstack([parents, children]), np.append(standing, earned), rng
        )


def draw(results: dict[tuple[str, int], list[Result]], band: Band, title: str, path: Path) -> None:
    figure, ((scatter, gain), histograms) = plt.subplots(
        2, 2, figsize=(9, 6.5), layout="constrained"
    )
    best = {key: sorted(found, key=lambda result: -result.pauc) for key, found in results.items()}
    for criterion, axes in zip(CRITERIA, histograms, strict=True):
        found = results[criterion, 10]
        scatter.scatter(
            [1000 * r.mse for r in found],
            [r.pauc for r in found],
            label=f"{criterion.upper()} criterion",
        )
        for name, shares in zip(
            ("legitimate", "fraud"), best[criterion, 10][0].histograms, strict=True
        ):
            axes.stairs(shares, np.linspace(0, 1000, 51), label=name)
        axes.set(
            title=f"Figure 5: scores, {criterion.upper()} criterion",
            yscale="log",
            xlabel="score",
            ylabel="share of class",
        )
    scatter.set(
        title="Figure 3: ten networks each, 10 hidden units",
        xlabel="MSE × 1000",
        ylabel="PAUC",
    )
    for size in (10, 20):
        by_pauc, by_mse = (
            np.mean([r.curve for r in best[criterion, size][:5]], axis=0) for criterion in CRITERIA
        )
        gain.plot(100 * RATES, by_pauc - by_mse, label=f"{size} hidden units")
    gain.axvspan(100 * band.alpha, 100 * band.beta, color="tab:green", alpha=0.12)
    gain.axhline(0, color="grey", linewidth=0.8)
    gain.set(
        title="Figure 4: PAUC less MSE, top five each",
        xlabel="rejection rate, %",
        ylabel="share of fraud caught",
    )
    for axes in (scatter, gain, *histograms):
        axes.legend()
    figure.suptitle(title)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--figures", type=Path, default=Path("docs/images"))
    options = parser.parse_args()
    for name in ("ulb", "sparkov"):
        sample, split = (
            whole_sample(options.data / f"{name}.parquet", config_of(options.data, name)),
            SPLITS[name][-1],
        )
        earlier, test = (
            between(sample.rows, None, split.train_until),
            between(sample.rows, split.test_from, split.test_until),
        )
        band, ramps = (
            sample.config.band,
            plain_scaling(earlier, choose_features(sample, earlier, 0)),
        )
        rows, results = subsample(earlier, np.random.default_rng(0)), {}
        for size, criterion in product(SIZES, CRITERIA):
            evolved = (
                evolve(rows, ramps, band, Evolution(criterion, size), seed)
                for seed in range(NETWORKS)
            )
            outputs = (
                np.tanh(network.logits(test.features).astype(float) / 2) for network in evolved
            )
            results[criterion, size] = [judge(output, test, band) for output in outputs]
        print(f"\n{name}: {rows.size:,} training rows; mean ± standard deviation on later data")
        table = []
        for (criterion, size), found in results.items():
            errors, areas = (
                1000 * np.array([r.mse for r in found]),
                np.array([r.pauc for r in found]),
            )
            table.append(
                [
                    size,
                    criterion.upper(),
                    f"{errors.mean():.1f} ± {errors.std():.1f}",
                    f"{areas.mean():.3f} ± {areas.std():.3f}",
                ]
            )
        print_table(["hidden units", "criterion", "MSE × 1000", "PAUC"], table)
        draw(results, band, name, options.figures / f"paper-{name}.png")
        ours, plain = (
            seconds(partial(how, rows, ramps, band, Evolution()))
            for how in (partial(evolve, seed=0), evolve_plainly)
        )
        print(
            f"\nOne network takes {ours:.1f} s, and {plain:.1f} s in plain NumPy: "
            f"{plain / ours:.1f}x"
        )


if __name__ == "__main__":
    main()
