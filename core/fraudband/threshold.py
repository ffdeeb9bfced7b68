"""The adaptive threshold, which holds every window of transactions inside the band.

A fixed threshold spends a budget of alerts best, so this one moves only when it must. Everything
is reckoned as a rejection rate, which the model's reference distribution turns into a logit:

- the *preferred* rate is the target, trimmed slowly by the alerts raised beyond or short of it;
- the rate in force is below that near the cap, and above it when the floor is at risk;
- two anchors in the bulk of the logits, where fraud does not reach, map the reference onto the
  live logits, which absorbs a shift or a change of spread.

The guarantee rests on none of that: it is a count of the alerts in the window.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from fraudband.arrays import F32, F64, U64, Array, Bools, Bytes, leaf_kernel
from fraudband.config import Band


class Outcome(IntEnum):
    PASSED = 0
    OVERFLOW = 1  # above the preferred threshold, but kept from being flagged by the budget
    FLAGGED = 2
    TOPPED_UP = 3  # flagged below the preferred threshold, which was lowered to reach alpha
    FORCED = 4  # flagged whatever its score, as the last chance to reach alpha


class Rulings(NamedTuple):
    threshold: F32  # the logit that each transaction had to reach
    outcome: Bytes
    repeat: Bools  # flagged or overflowed, on a card that has an alert in the window

    @property
    def flagged(self) -> Bools:
        return self.outcome >= _FLAGGED


_OVERFLOW, _FLAGGED, _TOPPED_UP, _FORCED = 1, 2, 3, 4

# A reference holds the logit that is exceeded at each of these log-odds of the rejection rate.
REFERENCE_ODDS = np.linspace(-14.0, 6.0, 201)

TICK = 128  # transactions between adjustments
ONSET = 0.80  # of the cap, where the threshold starts to rise
STEEPNESS = 1.0
SETTLING = 25.0  # windows over which a surplus or shortfall of alerts is worked off
SIGMAS = 4.0  # how far an anchor must be off, in standard errors, to be moved
FLOOR_MARGIN = 1.5
LOW_ANCHOR, HIGH_ANCHOR = 0.25, 8.0

_STATE = np.dtype(
    [
        ("position", "<i8"),  # transactions decided
        ("raised", "<i8"),  # alerts raised
        ("expired", "<i8"),  # alerts that have left the window
        ("shift", "<f8"),
        ("stretch", "<f8"),
        ("debt", "<f8"),  # alerts beyond the target
        ("bias", "<f8"),  # lasting correction to the preferred log-odds
        ("age", "<f8"),  # windows since the reference was new
        ("preferred", "<f8"),
        ("current", "<f8"),
        ("anchor", "<f8", 2),
        ("above", "<f8", 2),  # transactions over each anchor, since the anchors last moved
        ("counted", "<f8"),
        ("beyond", "<f8"),  # transactions over the preferred threshold in that time
    ]
)
_ALERT = np.dtype([("position", "<i8"), ("card", "<u8")])
State = Any  # one record of _STATE


class _Rules(NamedTuple):
    window: int
    floor: int
    cap: int
    target: float
    high_anchor: float
    divert_repeats: bool
    tuning: F64


def reference_of(logits: Array, weights: Array | None = None) -> list[float]:
    """The reference distribution of a sample of logits, continued in a line past its ends."""
    order = np.argsort(-logits, kind="stable")
    mass = np.ones(len(order)) if weights is None else weights[order]
    rates = (np.cumsum(mass) - mass / 2) / mass.sum()
    odds, ranked = np.log(rates / (1 - rates)), logits[order].astype(np.float64)
    inside = np.interp(REFERENCE_ODDS, odds, ranked)
    beyond = REFERENCE_ODDS - np.clip(REFERENCE_ODDS, odds[0], odds[-1])
    # The slight slope keeps it strictly falling across ties, so that it can be inverted.
    return [float(x) for x in inside - 0.5 * beyond - 1e-6 * REFERENCE_ODDS]


class Threshold:
    def __init__(self, band: Band, reference: list[float]) -> None:
        self._state = np.zeros(1, _STATE)
        self._alerts = np.zeros(1, _ALERT)
        self.rebase(band, reference)

    def rebase(self, band: Band, reference: list[float]) -> None:
        """Start afresh from a new model's reference, keeping count of the alerts in the window."""
        recent = self._recent()
        self.band, self._reference = band, np.array(reference)
        high_anchor = min(HIGH_ANCHOR * band.beta, (band.beta + 1) / 2)
        divert = band.repeats == "overflow"
        tuning = np.array([ONSET, STEEPNESS, SETTLING, SIGMAS, FLOOR_MARGIN, LOW_ANCHOR])
        self._rules = _Rules(band.window, band.floor, band.cap, band.mean_rate, high_anchor, divert, tuning)
        position = self._state["position"][0]
        self._state[:] = 0
        self._state["position"], self._state["stretch"] = position, 1
        self._resume(recent)

    def decide(self, logits: F32, cards: U64 | None = None) -> Rulings:
        size = len(logits)
        rulings = Rulings(np.empty(size, np.float32), np.zeros(size, np.uint8), np.zeros(size, bool))
        cards = np.zeros(size, np.uint64) if cards is None else cards
        _decide(self._state, self._alerts, self._reference, *self._rules, logits, cards, *rulings)
        return rulings

    @property
    def rejection_rate(self) -> float:
        """Over the last window, or over all transactions while there are fewer."""
        state = self._state[0]
        seen = min(state["position"], self.band.window)
        return float((state["raised"] - state["expired"]) / seen) if seen else 0.0

    @property
    def window_is_full(self) -> bool:
        return bool(self._state["position"][0] >= self.band.window)

    @property
    def logit(self) -> float:
        return float(self._state["current"][0])

    @property
    def drift(self) -> float:
        """How far the preferred threshold has moved from where the reference put it, in logits."""
        start = _quantile(self._reference, _odds(self.band.mean_rate))
        return float(self._state["preferred"][0] - start)

    def save(self) -> bytes:
        return self._state.tobytes() + self._recent().tobytes()

    def load(self, saved: bytes) -> None:
        self._state = np.frombuffer(saved, _STATE, 1).copy()
        self._resume(np.frombuffer(saved, _ALERT, offset=_STATE.itemsize))

    def _recent(self) -> Array:
        state = self._state[0]
        return self._alerts[np.arange(state["expired"], state["raised"]) % len(self._alerts)]

    def _resume(self, recent: Array) -> None:
        in_window = recent["position"] >= self._state["position"][0] - self.band.window
        recent = recent[in_window][-self.band.cap :]
        self._alerts = np.zeros(self.band.cap, _ALERT)
        self._alerts[: len(recent)] = recent
        self._state["expired"], self._state["raised"] = 0, len(recent)
        if self._state["age"][0] == 0:
            _decide(self._state, self._alerts, self._reference, *self._rules, *_NOTHING)


_NOTHING = (np.empty(0, np.float32), np.empty(0, np.uint64), np.empty(0, np.float32), np.empty(0, np.uint8), np.empty(0, bool))


@leaf_kernel
def _odds(rate: float) -> float:
    rate = min(max(rate, 1e-9), 1 - 1e-9)
    return float(np.log(rate / (1 - rate)))


@leaf_kernel
def _quantile(reference: F64, odds: float) -> float:
    place = (odds - REFERENCE_ODDS[0]) / (REFERENCE_ODDS[1] - REFERENCE_ODDS[0])
    below = min(max(int(np.floor(place)), 0), len(reference) - 2)
    return float(reference[below] + (place - below) * (reference[below + 1] - reference[below]))


@leaf_kernel
def _live(state: State, reference: F64, odds: float) -> float:
    return float(state.shift + state.stretch * _quantile(reference, odds))


@leaf_kernel
def _follow_bulk(state: State, reference: F64, rules: _Rules) -> None:
    """Move the anchors once the share of logits above either is clearly not what it should be."""
    rates = (max(rules.tuning[5], (rules.high_anchor*3+1)/4 if rules.high_anchor>.15 else 0), rules.high_anchor)
    total = state.counted + state.beyond
    # A burst must not move them, so what is over the threshold counts only if that lasts.
    swamped = total >= rules.window / 4 and state.beyond > total / 4
    counted = total if swamped else state.counted / (1 - rules.target)
    beyond = state.beyond if swamped else counted * rules.target
    worst = 0.0
    for side in range(2):
        expected = counted * rates[side]
        error = state.above[side] + beyond - expected
        worst = max(worst, abs(error) / np.sqrt(expected * (1 - rates[side]) + 1))
    if worst > rules.tuning[3]:
        low = _quantile(reference, _odds((state.above[0] + beyond + 1.0) / (counted + 1.5)))
        high = _quantile(reference, _odds((state.above[1] + beyond + 0.5) / (counted + 1.5)))
        # All on one side tells where to go, but nothing of the spread.
        between = state.above[0] - state.above[1]
        if between > 0:
            stretch = (state.anchor[1] - state.anchor[0]) / (high - low)
            state.stretch = min(max(stretch, state.stretch / 1.5, 0.01), state.stretch * 1.5, 100.0)
        if between > 0 or state.above[1] > 0 or swamped:
            state.shift = state.anchor[1] - state.stretch * high
        else:
            state.shift = state.anchor[0] - state.stretch * low
    if worst > rules.tuning[3] or total >= rules.window or total == 0:
        state.counted = state.beyond = 0
        for side in range(2):
            state.above[side] = 0
            state.anchor[side] = _live(state, reference, _odds(rates[side]))


@leaf_kernel
def _trim(state: State, rules: _Rules) -> None:
    """A critically damped loop on the alerts beyond the target, quick at first and then slow."""
    step, per_window = TICK / rules.window, rules.target * rules.window
    state.age += step
    settling = rules.tuning[2]
    limit = 1.5 * settling * per_window
    state.debt = min(max(state.debt - rules.target * TICK, -limit), limit)
    state.bias = min(max(state.bias - step * state.debt / (4 * settling**2 * per_window), -2), 2)


@leaf_kernel
def _needed_rate(state: State, alerts: Array, rules: _Rules) -> float:
    """The rate at which alerts must come to replace, with a margin, those that the floor needs."""
    held = state.raised - state.expired
    needed = 0.0
    k = 1
    while k <= rules.floor:
        # The k-th new alert is due when the one `floor` alerts before it leaves the window.
        back = rules.floor - k + 1
        due = rules.window - 1
        if back <= held:
            due = alerts[(state.raised - back) % rules.cap].position + rules.window
        left = max(due - state.position - TICK / 2, 1.0)
        needed = max(needed, (k + rules.tuning[4] * (np.sqrt(k) + 1)) / left)
        k = min(k + 1 + k // 4, rules.floor) if k < rules.floor else k + 1
    return needed


@leaf_kernel
def _aim(state: State, alerts: Array, reference: F64, rules: _Rules) -> None:
    settling = rules.tuning[2]
    odds = _odds(rules.target) + state.bias - state.debt / (settling * rules.target * rules.window)
    state.preferred = _live(state, reference, odds)
    free = 1 - (state.raised - state.expired) / rules.cap
    room = min(1 - rules.tuning[0], (1 - rules.target * rules.window / rules.cap) / 1.5)
    if free < room:
        odds += rules.tuning[1] * np.log(max(free, 0.5 / rules.cap) / room)
    odds = max(odds, _odds(_needed_rate(state, alerts, rules))) if rules.floor else odds
    state.current = _live(state, reference, odds)


@leaf_kernel
def _is_repeat(state: State, alerts: Array, card: np.uint64) -> bool:
    if card == 0:
        return False
    place = state.expired % len(alerts)
    for _ in range(state.raised - state.expired):
        if alerts[place].card == card:
            return True
        place = place + 1 if place + 1 < len(alerts) else 0
    return False


@leaf_kernel
def _decide(states, alerts, reference, window, floor, cap, target, high_anchor, divert, tuning, logits, cards, thresholds, outcomes, repeats):
    state = states[0]
    rules = _Rules(window, floor, cap, target, high_anchor, divert, tuning)
    if len(logits) == 0:
        _follow_bulk(state, reference, rules)
        _aim(state, alerts, reference, rules)
    for i in range(len(logits)):
        position = state.position
        if state.raised > state.expired and alerts[state.expired % cap].position <= position - window:
            state.expired += 1
            _aim(state, alerts, reference, rules)
        held = state.raised - state.expired
        # Golden-ratio steps spread evenly, so that a share of tied logits can be flagged.
        jitter = (np.float64(np.uint32(position * 2654435769)) / 2**32 - 0.5) * 1e-4
        logit = logits[i]
        threshold = np.float32(state.current - jitter)
        preferred = logit >= np.float32(state.preferred - jitter)
        state.beyond += preferred
        if not preferred:
            state.counted += 1
            state.above[0] += logit + jitter > state.anchor[0]
            state.above[1] += logit + jitter > state.anchor[1]
        forced = floor - held > max(window - 1 - position, 0)
        flagged = False
        if preferred or forced or logit >= threshold:
            repeats[i] = _is_repeat(state, alerts, cards[i])
            flagged = logit >= threshold and held < cap and not (divert and repeats[i])
            if flagged:
                outcomes[i] = _FLAGGED if preferred else _TOPPED_UP
            elif forced:
                outcomes[i], flagged, threshold = _FORCED, True, min(logit, threshold)
            elif preferred:
                outcomes[i] = _OVERFLOW
            else:
                repeats[i] = False
        thresholds[i] = threshold if held < cap else np.inf
        if flagged:
            alert = alerts[state.raised % cap]
            alert.position, alert.card = position, cards[i]
            state.raised += 1
            state.debt += 1
        state.position += 1
        if state.position % TICK == 0:
            _follow_bulk(state, reference, rules)
            _trim(state, rules)
        if flagged or state.position % TICK == 0:
            _aim(state, alerts, reference, rules)
