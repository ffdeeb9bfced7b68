from datetime import UTC, datetime

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest

from fraudband import FraudbandError, Scorer
from fraudband.model import Model
from fraudband.model.file import FORMAT_KEY
from fraudband_trainer import train
from tests.world import CONFIG


@pytest.fixture(scope="module")
def unlabelled(world):
    table = world.live.slice(0, 3000).drop_columns("is_fraud")
    return table, world.scores(world.save(table, "unlabelled"))


def test_dicts_one_by_one_score_exactly_as_the_file(world, unlabelled):
    table, expected = unlabelled
    scorer = Scorer(world.model_file)
    assert [scorer.score(row)._asdict() for row in table.to_pylist()] == expected.to_pylist()


@pytest.mark.parametrize(
    "convert", [lambda table: table, lambda table: table.to_pandas(), pl.from_arrow]
)
def test_tables_score_exactly_as_the_file(world, unlabelled, convert):
    table, expected = unlabelled
    scorer = Scorer(world.model_file)
    assert (
        scorer.score(convert(table.slice(0, 1001))).to_pylist()
        == expected.slice(0, 1001).to_pylist()
    )
    assert scorer.score(convert(table.slice(1001))).to_pylist() == expected.slice(1001).to_pylist()
    assert scorer.score(convert(table.slice(0, 0))).num_rows == 0


def test_a_pandas_row_is_a_dict(world, unlabelled):
    table, expected = unlabelled
    row = dict(table.to_pandas().astype({"category": "category"}).iloc[0])
    assert isinstance(row["time"], pd.Timestamp)
    assert Scorer(world.model).score(row).logit == expected["logit"][0].as_py()


def test_reports_given_in_python_count_as_the_label_column_does(world):
    scorer = Scorer(world.model)
    for row in world.live.to_pylist():
        if row["is_fraud"]:
            scorer.report(row)
    assert scorer.score(world.live).to_pylist() == world.live_scores.to_pylist()


def test_reports_are_told_apart_without_an_id_column(world):
    columns = CONFIG.columns.model_copy(update={"id": None})
    model = train(world.past_file, CONFIG.model_copy(update={"columns": columns})).model
    scorer = Scorer(model)
    for row in 2 * [row for row in world.live.to_pylist() if row["is_fraud"]]:
        scorer.report(row)
    assert scorer.score(world.live).to_pylist() == world.scores(world.live_file, model).to_pylist()


def test_an_undated_reversal_overrules_a_report_of_any_date(world, unlabelled):
    table, expected = unlabelled
    scorer = Scorer(world.model)
    for row in table.slice(0, 300).to_pylist():
        scorer.report(row, reported=datetime(2025, 2, 12, tzinfo=UTC))
        scorer.report(row, fraud=False)
    assert scorer.score(table).to_pylist() == expected.to_pylist()


def test_a_refused_transaction_changes_nothing(world, unlabelled):
    table, expected = unlabelled
    scorer, first = Scorer(world.model), table.slice(0, 1).to_pylist()[0]
    with pytest.raises(FraudbandError, match="amount"):
        scorer.score(first | {"amount": "lots"})
    with pytest.raises(FraudbandError, match="one dict at a time"):
        scorer.score([first])
    assert scorer.score(table).to_pylist() == expected.to_pylist()


def test_the_band_can_be_set_without_retraining(world):
    flagged = np.array(Scorer(world.model, alpha=0.02, beta=0.03).score(world.live)["flagged"])
    assert 0.02 <= flagged.mean() <= 0.03


def test_scores_stay_apart_inside_the_band(world):
    top = world.live_scores.filter(world.live_scores["flagged"])
    assert len(set(top["score"].to_pylist())) == len(set(top["logit"].to_pylist()))
    assert 0 < min(top["score"].to_pylist()) < max(top["score"].to_pylist()) < 1000


def test_a_damaged_foreign_or_newer_model_is_refused(world):
    with pytest.raises(FraudbandError, match="not a whole ONNX file"):
        Model(world.model.content[:-500])
    proto = onnx.load_from_string(world.model.content)
    weights = proto.graph.initializer[-2]
    weights.raw_data = b"\1\1" + weights.raw_data[2:]
    with pytest.raises(FraudbandError, match="damaged"):
        Model(proto.SerializeToString())
    for entries, cause in (({FORMAT_KEY: "99"}, "newer format"), ({}, "not written by")):
        onnx.helper.set_model_props(proto, entries)
        with pytest.raises(FraudbandError, match=cause):
            Model(proto.SerializeToString())


def test_the_model_file_holds_no_card_number(world):
    assert not any(
        card.encode() in world.model.content for card in set(world.past["card"].to_pylist())
    )
