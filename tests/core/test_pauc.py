import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fraudband.pauc import average_precision, pauc, perfect_pauc

rows = st.lists(
    st.tuples(st.integers(0, 6), st.booleans(), st.sampled_from([0.5, 1, 1, 3, 40])),
    min_size=1,
    max_size=60,
).filter(lambda found: any(fraud for _, fraud, _ in found))


def caught_at(rate, found):
    """Spend the budget on each score from the top, on a tied group in proportion."""
    budget, caught = rate * sum(weight for _, _, weight in found), 0
    for score in sorted({score for score, _, _ in found}, reverse=True):
        group = [(fraud, weight) for other, fraud, weight in found if other == score]
        size = sum(weight for _, weight in group)
        caught += min(1, max(budget, 0) / size) * sum(fraud * weight for fraud, weight in group)
        budget -= size
    return caught / sum(fraud * weight for _, fraud, weight in found)


@given(rows, st.floats(0, 0.4), st.floats(0.01, 0.5))
def test_pauc_agrees_with_the_oracle(found, alpha, width):
    rates = alpha + width * (np.arange(400) + 0.5) / 400
    scores, frauds, weights = np.array(found).T
    expected = np.mean([caught_at(rate, found) for rate in rates])
    assert pauc(scores, frauds, alpha, alpha + width, weights) == pytest.approx(expected, abs=1e-3)


@given(rows)
def test_average_precision_agrees_with_the_oracle(found):
    scores, frauds, weights = np.array(found).T
    precisions = [
        np.average(frauds[scores >= score], weights=weights[scores >= score]) for score in scores
    ]
    expected = np.average(precisions, weights=frauds * weights)
    assert average_precision(scores, frauds, weights) == pytest.approx(expected)


def test_known_values():
    frauds = np.arange(1000) < 4
    assert perfect_pauc(frauds, 0.001, 0.004) == pytest.approx(0.625)
    assert pauc(np.zeros(1000), frauds, 0.001, 0.004) == pytest.approx(0.0025)
