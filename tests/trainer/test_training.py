import numpy as np
import onnxruntime
import pyarrow as pa
import pytest

from fraudband.config import DAY, Columns, Config
from fraudband.engine import Engine
from fraudband.errors import FraudbandError
from fraudband.files.dataset import open_dataset
from fraudband.files.scoring import score_dataset
from fraudband.pauc import pauc
from fraudband_trainer import evaluate, sample, train
from fraudband_trainer.export import export
from fraudband_trainer.methods.default import fit_default
from fraudband_trainer.methods.objective import soft_pauc
from fraudband_trainer.training import Options
from tests.world import CONFIG, START

SINCE = START + 40 * DAY
PLAIN = Config(
    columns=Columns(label="is_fraud", time="time", amount="amount", numeric=("extra",)),
    band=CONFIG.band,
)


@pytest.fixture(scope="module")
def collected(world):
    with open_dataset(world.past_file, CONFIG) as dataset:
        return sample.collect(dataset)


@pytest.fixture(scope="module")
def network(collected):
    return fit_default(collected, seed=0).network


def test_it_catches_fraud_in_later_data(world):
    summary = evaluate(world.all_file, world.model, since=SINCE).summary()
    assert summary["pauc"] > 0.8 * summary["perfect_pauc"]
    assert summary["rows_trained_on"] == 0


def test_bare_onnxruntime_agrees_with_the_trainers_network(world, collected, network):
    session = onnxruntime.InferenceSession(export(network, world.model.metadata))
    features = collected.rows.features
    assert np.isnan(features).any()
    np.testing.assert_allclose(
        session.run(None, {"features": features})[0][:, 0],
        network.logits(features),
        rtol=1e-5,
        atol=1e-5,
    )


def test_training_sees_the_features_that_scoring_does(world, collected):
    with open_dataset(world.past_file, CONFIG) as dataset:
        scored = np.vstack(
            [decisions.features for _, decisions in score_dataset(Engine(world.model), dataset)]
        )
    np.testing.assert_array_equal(collected.rows.features, scored[: collected.rows.size])


def test_a_seed_gives_one_model(world):
    assert (
        train(world.past_file, CONFIG).model.version
        == world.model.version
        != world.second_model.version
    )


def test_gradients_agree_with_finite_differences(collected, network):
    features, network = collected.rows.features[:64], network.copy()
    direction = np.linspace(-1, 1, 64, dtype=np.float32)
    gradients = network.gradients(features, network.forward(features), direction)
    for parameter, gradient in zip(network.parameters, gradients, strict=True):
        at, ends = np.unravel_index(np.abs(gradient).argmax(), gradient.shape), []
        for step in (1e-3, -2e-3):
            parameter[at] += step
            ends.append(network.logits(features).astype(float) @ direction)
        parameter[at] += 1e-3
        assert (ends[0] - ends[1]) / 2e-3 == pytest.approx(gradient[at], rel=0.05, abs=0.01)


def test_the_soft_pauc_nears_the_true_one_and_its_gradient_is_right():
    rng = np.random.default_rng(0)
    fraud = rng.random(2000) < 0.05
    logits, gains, shares = rng.normal(3 * fraud, 1.5), fraud / fraud.sum(), np.full(2000, 1 / 2000)
    rates = np.linspace(0.021, 0.059, 20)
    assert soft_pauc(30 * logits, gains, shares, rates)[0] == pytest.approx(
        pauc(logits, fraud, 0.02, 0.06), abs=0.01
    )
    step = 1e-4 * rng.standard_normal(2000)
    change = (
        soft_pauc(logits + step, gains, shares, rates)[0]
        - soft_pauc(logits - step, gains, shares, rates)[0]
    )
    assert change == pytest.approx(2 * step @ soft_pauc(logits, gains, shares, rates)[1], rel=0.01)


@pytest.mark.parametrize("lack", ["history", "reports", "categories"])
def test_it_still_scores_sensibly_without(world, lack):
    table = world.live
    changes = {
        "history": ("card", table["id"]),
        "categories": ("category", pa.repeat("new", table.num_rows)),
    }
    if lack in changes:
        table = table.drop_columns(changes[lack][0]).append_column(*changes[lack])
    logits = np.array(world.scores(world.save(table.drop_columns("is_fraud"), "lacking"))["logit"])
    assert pauc(logits, np.array(world.live["is_fraud"]), 0.002, 0.008) > 0.4


def test_young_rows_are_left_out_and_counted(world):
    times = np.array(world.past["time"]).astype("datetime64[s]").astype(int)
    young = int((times > times.max() - DAY).sum())
    assert train(world.past_file, CONFIG).notes == [
        f"Left out {young:,} rows younger than labels.maturity."
    ]
    assert evaluate(world.past_file, world.model).summary()["immature_rows"] == young
    assert (
        evaluate(world.past_file, world.model, until=START + 9 * DAY).summary()["immature_rows"]
        == 0
    )


@pytest.mark.slow
def test_maximising_amount_prefers_the_costly_frauds(world):
    mixed = world.save(world.traffic.during(START, 80, {"spree": 0.004, "testing": 0.01}), "mixed")
    caught = {}
    for aim in ("count", "amount"):
        model = train(mixed, CONFIG, Options(maximise=aim), until=SINCE + 20 * DAY).model
        caught[aim] = evaluate(mixed, model, since=SINCE + 20 * DAY).summary()["amount_recall"]
    assert caught["amount"] > caught["count"] + 0.2


@pytest.mark.parametrize("by", ["the user", "the trainer"])
def test_thinned_rows_are_weighted_back(world, monkeypatch, by):
    table, config = world.past.append_column("extra", world.past["amount"]), PLAIN
    whole = train(world.save(table, "whole"), config).model
    if by == "the user":
        fraud = np.array(table["is_fraud"]) == 1
        table = table.append_column("w", pa.array(np.where(fraud, 1, 5))).filter(
            fraud | (np.arange(len(fraud)) % 5 == 0)
        )
        config = config.model_copy(
            update={"columns": config.columns.model_copy(update={"weight": "w"})}
        )
    else:
        monkeypatch.setattr(sample, "MOST_ROWS", 8000)
    thinned = train(world.save(table, "thinned"), config).model
    assert thinned.metadata.validation["perfect_pauc"] == pytest.approx(
        whole.metadata.validation["perfect_pauc"], abs=0.08
    )
    with open_dataset(world.folder / "whole.parquet", config) as dataset:
        logits = np.concatenate(
            [decisions.logit for _, decisions in score_dataset(Engine(thinned), dataset)]
        )
    assert (logits > thinned.metadata.reference[110]).mean() == pytest.approx(0.047, rel=0.3)


def with_extra(world, make, rows=None):
    fraud = np.array(world.past["is_fraud"])
    return world.past.append_column("extra", pa.array(make(fraud, np.random.default_rng(0)))).slice(
        0, rows
    )


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (
            lambda w: with_extra(w, lambda f, r: f * 0).filter(np.array(w.past["is_fraud"]) == 0),
            "there are no frauds",
        ),
        (
            lambda w: (t := with_extra(w, lambda f, r: f * 0)).filter(
                (np.array(t["is_fraud"]) == 1) | (np.arange(len(t)) % 99 == 0)
            ),
            "too few for a band",
        ),
        (lambda w: with_extra(w, lambda f, r: f), "'extra' gives the label away"),
        (
            lambda w: with_extra(w, lambda f, r: f * r.random(len(f))),
            "'extra' gives the label away",
        ),
        (
            lambda w: with_extra(w, lambda f, r: np.where(f, r.random(len(f)), np.nan)),
            "'extra' gives the label away",
        ),
    ],
)
def test_hopeless_data_is_refused_plainly(world, table, cause):
    with pytest.raises(FraudbandError, match=cause):
        train(world.save(table(world), "hopeless"), PLAIN)


@pytest.mark.parametrize(
    ("make", "note"),
    [
        (lambda f, r: f * 0 + 7, "'extra' never changes"),
        (lambda f, r: r.normal(20 * f), "'extra' alone finds nearly every fraud"),
    ],
)
def test_doubtful_data_gets_a_note(world, make, note):
    assert note in train(world.save(with_extra(world, make), "doubtful"), PLAIN).notes[0]


def test_a_model_no_better_than_chance_says_so(world):
    table = with_extra(world, lambda f, r: r.permutation(f)).rename_columns(
        {"extra": "is_fraud", "is_fraud": "extra"}
    )
    assert "hardly better than chance" in train(world.save(table, "shuffled"), PLAIN).notes[-1]
