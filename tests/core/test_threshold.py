import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fraudband.config import Band, validated
from fraudband.decision.quantiles import reference_of
from fraudband.decision.threshold import Outcome, Threshold
from fraudband.errors import FraudbandError

REFERENCE = reference_of(np.random.default_rng(0).normal(-6, 2, 200_000))
SMALL = Band(alpha=0.02, beta=0.05, window=200)

bands = st.sampled_from(
    [
        SMALL,
        Band(alpha=0, beta=0.01, window=100),
        Band(alpha=0.3, beta=0.5, window=10),
        Band(alpha=0.07, beta=0.08, window=100, target=0.08),
        Band(alpha=0.01, beta=0.2, window=333, target=0.01, repeats="overflow"),
    ]
)
# Stretches of a length, a level and a spread: ties, bursts, droughts and absurd values.
stretches = st.lists(
    st.tuples(
        st.integers(1, 700),
        st.sampled_from([-3e38, -40, -6, 0, 9, 1e6, 3e38]),
        st.sampled_from([0, 0.01, 2, 50]),
    ),
    min_size=1,
    max_size=8,
)


def logits_of(parts, seed=0):
    rng = np.random.default_rng(seed)
    return np.concatenate(
        [rng.normal(level, spread, count) for count, level, spread in parts]
    ).astype("f4")


def cards_for(logits):
    return np.random.default_rng(1).integers(0, 4, len(logits)).astype(np.uint64)


def assert_in_band(flagged, band):
    total = np.cumsum(np.append(0, flagged))
    rates = (total[band.window :] - total[: -band.window]) / band.window
    assert ((rates >= band.alpha) & (rates <= band.beta)).all()


@given(bands, stretches)
def test_every_window_is_in_the_band(band, parts):
    logits = logits_of([*parts, (band.window, -6, 2)])
    decided = Threshold(band, REFERENCE).decide(logits, cards_for(logits))
    assert_in_band(decided.flagged, band)
    assert (logits >= decided.threshold)[decided.flagged].all()
    assert (logits < decided.threshold)[~decided.flagged].all() or band.repeats == "overflow"


@given(bands, stretches, st.lists(st.integers(0, 3000), max_size=6))
def test_cuts_and_saving_change_nothing(band, parts, cuts):
    logits = logits_of(parts)
    cards, saved, pieces = cards_for(logits), Threshold(band, REFERENCE).save(), []
    for rows in np.split(np.arange(len(logits)), sorted(cuts)):
        threshold = Threshold(band, REFERENCE)
        threshold.load(saved)
        pieces.append(threshold.decide(logits[rows], cards[rows]))
        saved = threshold.save()
    for whole, cut in zip(
        Threshold(band, REFERENCE).decide(logits, cards), zip(*pieces, strict=True), strict=True
    ):
        np.testing.assert_array_equal(whole, np.concatenate(cut))


@given(bands, stretches, stretches)
def test_the_band_holds_across_a_model_swap(band, before, after):
    threshold = Threshold(band, REFERENCE)
    first = threshold.decide(logits_of(before)).flagged
    threshold.rebase(band, [logit + 30 for logit in REFERENCE])
    assert_in_band(
        np.append(first, threshold.decide(logits_of([*after, (band.window, 0, 1)])).flagged), band
    )


@pytest.mark.parametrize("target", [None, 0.0016, 0.0032])
@pytest.mark.parametrize(
    ("level", "spread"), [(-6, 2), (25, 2), (-40, 2), (-6, 8), (-6, 0.3), (-6, 0)]
)
def test_the_long_run_rate_follows_the_target(target, level, spread):
    band = Band(target=target)
    decided = Threshold(band, REFERENCE).decide(
        logits_of([(100_000, -6, 2), (3_000_000, level, spread)])
    )
    assert decided.flagged.mean() == pytest.approx(band.mean_rate, rel=0.08)
    assert (decided.outcome == Outcome.FORCED).sum() < 0.01 * decided.flagged.sum()


def test_a_wave_is_caught_alike_whatever_the_scale_of_the_logits():
    rng, place = np.random.default_rng(0), np.arange(1_500_000)
    fraud = rng.random(len(place)) < np.where(place % 300_000 >= 200_000, 0.004, 0.0004)
    logits = (rng.normal(-6, 2, len(place)) + 9 * fraud).astype("f4")
    wide, narrow = (
        Threshold(Band(), [scale * logit for logit in REFERENCE]).decide(scale * logits).flagged
        for scale in (1, 0.25)
    )
    assert narrow[fraud].mean() == pytest.approx(wide[fraud].mean(), abs=0.01)


def test_a_shift_shows_as_drift():
    threshold = Threshold(Band(), REFERENCE)
    threshold.decide(logits_of([(200_000, -6, 2)]))
    assert abs(threshold.drift) < 0.3
    threshold.decide(logits_of([(200_000, -3, 2)]))
    assert threshold.drift == pytest.approx(3, abs=0.4)


def test_a_burst_is_flagged_or_overflows_and_leaves_room_for_surer_fraud():
    logits = logits_of([(100_000, -6, 2), (500, 2.5, 0.1), (1, 14, 0), (100_000, -6, 2)])
    outcome = Threshold(Band(), REFERENCE).decide(logits).outcome
    assert set(outcome[100_000:100_500]) == {Outcome.FLAGGED, Outcome.OVERFLOW}
    assert outcome[100_500] == Outcome.FLAGGED
    assert (outcome[130_000:] >= Outcome.FLAGGED).mean() > 0.002


@pytest.mark.parametrize(
    ("repeats", "second"), [("alert", Outcome.FLAGGED), ("overflow", Outcome.OVERFLOW)]
)
def test_a_cards_second_alert_is_a_repeat(repeats, second):
    decided = Threshold(Band(repeats=repeats), REFERENCE).decide(
        np.full(5, 9, "f4"), np.array([7, 7, 8, 0, 0], "u8")
    )
    assert decided.repeat.tolist() == [False, True, False, False, False]
    assert decided.outcome[:3].tolist() == [Outcome.FLAGGED, second, Outcome.FLAGGED]


def test_a_narrow_band_is_refused_with_a_window_that_would_do():
    narrow = {"alpha": 0.001, "beta": 0.0012}
    with pytest.raises(FraudbandError, match=r"a window of 1000\d or more would do") as refusal:
        validated(Band, narrow | {"window": 1500}, "band")
    assert Band(**narrow, window=int(str(refusal.value).split()[-5])).cap >= 12
