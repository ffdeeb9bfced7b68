"""The adaptive threshold, which holds every window of transactions inside the band.

A fixed threshold spends a budget of alerts best, so this one moves only when it must. It prefers
the target's quantile of a long memory of logits, rises near the cap and falls when the floor is at
risk. The guarantee rests on none of that: it is a count of the alerts in the window.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from fraudband.arrays import F32, F64, I64, U64, Array, Bools, Bytes
from fraudband.config import Band
from fraudband.decision import quantiles
from fraudband.decision.quantiles import QUANTILES, TICK, exceeded_at
from fraudband.formats import converted
from fraudband.kernels import leaf_kernel


class Outcome(IntEnum):
    PASSED = 0
    OVERFLOW = 1  # above the preferred threshold, but kept from being flagged by the budget
    FLAGGED = 2
    TOPPED_UP = 3  # flagged below the preferred threshold, which was lowered to reach alpha
    FORCED = 4  # flagged whatever its score, as the last chance to reach alpha


_, _OVERFLOW, _FLAGGED, _TOPPED_UP, _FORCED = map(int, Outcome)


def is_flagged(outcomes: Bytes) -> Bools:
    return outcomes >= _FLAGGED


class BandDecisions(NamedTuple):
    threshold: F32  # the logit that each transaction had to reach
    outcome: Bytes
    repeat: Bools  # flagged or overflowed, on a card that has an alert in the window

    @property
    def flagged(self) -> Bools:
        return is_flagged(self.outcome)


_ONSET = 0.65  # the share of the cap from which the threshold rises
_RISE = 0.4  # of the way to logits four times as rare, since each model has a scale of its own
_HEADROOM = 0.04  # the last share of the cap, which goes to ever rarer scores
_SETTLING = 25.0  # windows over which a surplus or shortfall of alerts is worked off
_TIE_SPREAD = 0.002  # logits

_STATE = np.dtype(
    [
        ("position", "<i8"),  # transactions decided
        ("raised", "<i8"),  # alerts raised
        ("expired", "<i8"),  # alerts that have left the window
        ("surplus", "<f8"),  # alerts beyond the target
        ("preferred", "<f8"),
        ("current", "<f8"),
        ("window", "<i8"),
        ("floor", "<i8"),
        ("cap", "<i8"),
        ("target", "<f8"),
        ("divert_repeats", "<i8"),
    ]
)
_ALERT = np.dtype([("position", "<i8"), ("card", "<u8")])
State = Any  # one record of _STATE


class Threshold:
    def __init__(self, band: Band, reference: list[float]) -> None:
        self._state, self._alerts = np.zeros(1, _STATE), np.zeros(1, _ALERT)
        self.rebase(band, reference)

    def rebase(self, band: Band, reference: list[float]) -> None:
        """Start afresh from a new model's reference, keeping count of the alerts in the window."""
        recent, state = self._recent(), self._state[0]
        self.band, self._reference = band, np.array(reference)
        self._quantiles = quantiles.start(self._reference, band)
        state["window"], state["floor"], state["cap"] = band.window, band.floor, band.cap
        state["target"], state["divert_repeats"] = band.mean_rate, band.repeats == "overflow"
        state["surplus"] = 0
        self._resume(recent)
        _aim(self._state[0], self._alerts, self._quantiles[0], self._reference)

    def decide(self, logits: F32, cards: U64 | None = None) -> BandDecisions:
        size = len(logits)
        decided = BandDecisions(
            np.empty(size, np.float32), np.zeros(size, np.uint8), np.zeros(size, bool)
        )
        cards = np.zeros(size, np.uint64) if cards is None else cards
        _decide(
            self._state, self._alerts, self._quantiles, self._reference, logits, cards, *decided
        )
        return decided

    @property
    def rejection_rate(self) -> float | None:
        """Over the last window; None until there has been a whole one."""
        state = self._state[0]
        held = int(state["raised"] - state["expired"])
        return held / self.band.window if state["position"] >= self.band.window else None

    @property
    def logit(self) -> float:
        return float(self._state["current"][0])

    @property
    def drift(self) -> float:
        """How far the preferred threshold has moved from where the reference put it, in logits."""
        start = quantiles.reference_logit(self._reference, self.band.mean_rate)
        return float(self._state["preferred"][0] - start)

    def save(self) -> dict[str, Array]:
        return {"window": self._state, "quantiles": self._quantiles, "alerts": self._recent()}

    def load(self, saved: Mapping[str, Array]) -> None:
        """Go on from a state saved under this band and reference; otherwise `rebase` next."""
        self._state = converted(saved["window"], _STATE).copy()
        self._quantiles = converted(saved["quantiles"], QUANTILES).copy()
        self._resume(converted(saved["alerts"], _ALERT))

    def _recent(self) -> Array:
        state = self._state[0]
        places: I64 = np.arange(state["expired"], state["raised"]) % len(self._alerts)
        return self._alerts[places]

    def _resume(self, recent: Array) -> None:
        state = self._state[0]
        recent = recent[recent["position"] >= state["position"] - state["window"]][-state["cap"] :]
        self._alerts = np.zeros(state["cap"], _ALERT)
        self._alerts[: len(recent)] = recent
        state["expired"], state["raised"] = 0, len(recent)


@leaf_kernel
def _needed_rate(state: State, alerts: Array) -> float:
    """The rate at which alerts must come to replace, with a margin, those that the floor needs."""
    needed, k = 0.0, 1
    while k <= state.floor:
        # The k-th new alert is due when the one `floor` alerts before it leaves the window.
        back, due = state.floor - k + 1, state.window - 1
        if back <= state.raised - state.expired:
            due = alerts[(state.raised - back) % state.cap].position + state.window
        left = max(due - state.position - TICK / 2, 1.0)
        needed = max(needed, (k + (np.sqrt(k) + 1) / 2) / left)
        k = min(k + 1 + k // 4, state.floor) if k < state.floor else k + 1
    return needed


@leaf_kernel
def _aim(state: State, alerts: Array, learned: State, reference: F64) -> None:
    per_window = state.target * state.window
    rate = state.target * np.exp(-state.surplus / (_SETTLING * per_window))
    quantile = exceeded_at(learned, reference, rate)
    state.current = state.preferred = min(
        quantile, quantiles.ceiling(learned, reference, state.cap / state.window, state.window)
    )
    used, usual = (state.raised - state.expired) / state.cap, min(per_window / state.cap, 0.95)
    onset, headroom = max(_ONSET, usual + 0.02), min(_HEADROOM, (1 - usual) / 2)
    if used > onset:
        to_rarer = exceeded_at(learned, reference, rate / 4) - quantile
        state.current += _RISE * to_rarer * (used - onset) / (1 - onset)
    if 1 - used < headroom:
        # The last places are kept for scores that beat nearly all alerts so far. The added margin
        # keeps a flood of merely high scores from filling them.
        left = max(1 - used, 0.5 / state.cap) / headroom
        surest = exceeded_at(learned, reference, rate * left**4) + learned.stretch * (1 - left)
        state.current = max(state.current, surest)
    if state.floor:
        needed = exceeded_at(learned, reference, _needed_rate(state, alerts))
        if needed < state.preferred:
            state.current = needed


@leaf_kernel
def _is_repeat(state: State, alerts: Array, card: np.uint64) -> bool:
    place = state.expired % state.cap
    for _ in range(state.raised - state.expired if card else 0):
        if alerts[place].card == card:
            return True
        place = place + 1 if place + 1 < state.cap else 0
    return False


@leaf_kernel
def _decide(
    states: Array,
    alerts: Array,
    all_learned: Array,
    reference: F64,
    logits: F32,
    cards: U64,
    thresholds: F32,
    outcomes: Bytes,
    repeats: Bools,
) -> None:
    state, learned = states[0], all_learned[0]
    oldest = state.expired % state.cap
    for i in range(len(logits)):
        logit, position = logits[i], state.position
        if state.raised > state.expired and alerts[oldest].position <= position - state.window:
            state.expired += 1
            oldest = state.expired % state.cap
            _aim(state, alerts, learned, reference)
        held = state.raised - state.expired
        # Golden-ratio steps spread evenly, so that a due share of tied logits is flagged. The log
        # gives them a tail as long as real logits have, which the histogram can resolve.
        step = (np.float32(np.uint32(position * 2654435769)) + np.float32(1)) / np.float32(2**32)
        nudge = -(np.log(step) + 1) * _TIE_SPREAD
        threshold = np.float32(state.current - nudge if held < state.cap else np.inf)
        preferred = logit >= np.float32(state.preferred - nudge)
        forced = state.floor - held > max(state.window - 1 - position, 0)

        outcome = 0
        if preferred or forced or logit >= threshold:
            repeat = _is_repeat(state, alerts, cards[i])
            if logit >= threshold and held < state.cap and not (state.divert_repeats and repeat):
                outcome = _FLAGGED if preferred else _TOPPED_UP
            elif forced:
                outcome, threshold = _FORCED, min(logit, threshold)
            elif preferred:
                outcome = _OVERFLOW
            outcomes[i], repeats[i] = outcome, repeat and outcome != 0
        thresholds[i] = threshold
        quantiles.observe(learned, logit + nudge, preferred, outcome == _OVERFLOW)

        state.position += 1
        if outcome >= _FLAGGED:
            alert = alerts[state.raised % state.cap]
            alert.position, alert.card = position, cards[i]
            state.raised += 1
            state.surplus += 1
        if state.position % TICK == 0:
            quantiles.tick(learned, reference, state.window, state.target)
            limit = _SETTLING * state.target * state.window
            state.surplus = min(max(state.surplus - state.target * TICK, -limit), limit)
        if outcome >= _FLAGGED or state.position % TICK == 0:
            _aim(state, alerts, learned, reference)
