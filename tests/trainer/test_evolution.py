import numpy as np
import pytest

from fraudband.files.dataset import open_dataset
from fraudband_trainer import evaluate, train
from fraudband_trainer.methods import evolution
from fraudband_trainer.methods.encoding import plain_scaling
from fraudband_trainer.methods.evolution import (
    KAPPA,
    Evolution,
    Problem,
    as_network,
    fitness,
    genome_size,
)
from fraudband_trainer.sample import collect
from fraudband_trainer.training import Options
from tests.world import CONFIG


@pytest.fixture(scope="module")
def rows(world):
    with open_dataset(world.past_file, CONFIG) as dataset:
        return collect(dataset).rows


def table_one(scores, rows, curve, alpha, beta):
    """A point for each threshold, then trapezoids."""
    counted = rows.weight * (~rows.fraud if curve == "roc" else 1)
    x, y = np.array(
        [
            [counted[scores >= t].sum(), rows.weight[rows.fraud & (scores >= t)].sum()]
            for t in range(1001, -1, -1)
        ]
    ).T
    x, y = x / x[-1], y / y[-1]
    area = np.interp(np.linspace(alpha, beta, 5001), x, y).mean()
    return area - max(KAPPA - len(set(x[(x >= alpha) & (x <= beta)])), 0) / KAPPA


@pytest.mark.parametrize("curve", ["rejection", "roc"])
def test_fitness_agrees_with_the_papers_table(rows, curve, monkeypatch):
    monkeypatch.setattr(evolution, "TRAINING_ROWS", 3000)
    rng, ramps = np.random.default_rng(0), plain_scaling(rows, [0, 1, 5, 6, 10, 11])
    some = evolution.subsample(rows, rng)
    assert some.weight.sum() == pytest.approx(rows.size, rel=0.06)
    genomes, problem = (
        0.5 * rng.standard_normal((6, genome_size(ramps, Evolution())), np.float32),
        Problem.of(some, ramps, curve),
    )
    outputs = [np.tanh(as_network(genome, ramps).logits(some.features) / 2) for genome in genomes]
    expected = [table_one(np.minimum(500 * (1 + o), 999), some, curve, 0.01, 0.04) for o in outputs]
    np.testing.assert_allclose(
        fitness(genomes, problem, False, 0.01, 0.04, -np.inf), expected, atol=0.051
    )
    errors = [
        np.average((o - np.where(some.fraud, 1, -1)) ** 2, weights=some.weight) for o in outputs
    ]
    np.testing.assert_allclose(-fitness(genomes, problem, True, 0, 1, -np.inf), errors, rtol=1e-3)


@pytest.mark.parametrize("by_mse", [False, True])
def test_giving_up_early_spares_every_mutant_that_could_survive(rows, by_mse):
    ramps = plain_scaling(rows, [0, 1, 5, 6, 10, 11])
    genomes = np.random.default_rng(0).standard_normal(
        (60, genome_size(ramps, Evolution())), np.float32
    )
    problem = evolution._telling_rows_first(Problem.of(rows, ramps, "rejection"), genomes[0])
    exact = fitness(genomes, problem, by_mse, 0.002, 0.008, -np.inf)
    quick = fitness(genomes, problem, by_mse, 0.002, 0.008, worst := np.quantile(exact, 0.9))
    np.testing.assert_array_equal(quick[exact >= worst], exact[exact >= worst])
    assert (quick[exact < worst] < worst).all()
    assert (quick != exact).any()


@pytest.mark.parametrize("method", ["paper-pauc", "paper-mse"])
def test_the_papers_methods_give_a_working_model(world, method):
    model = train(world.past_file, CONFIG, Options(method)).model
    assert 0 < sum(feature.importance > 0 for feature in model.metadata.features) <= 6
    assert model.scores(np.array([2.0])) == pytest.approx(500 * (1 + np.tanh(1)))
    assert evaluate(world.live_file, model).summary()["pauc"] > 0.35
