"""Fraud reports per card and entity, read as of each transaction's own time.

Each card or entity has a timeline: its state after every report or reversal, in the order in which
they became known. So the order in which reports reach this process changes nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from fraudband.arrays import F32, F64, I32, I64, U64
from fraudband.config import DAY, Config
from fraudband.features.group import Feature, Group, Kind, Layout, Step, features_in, places_in
from fraudband.features.index import ABSENT, build_index, enter, probe
from fraudband.kernels import kernel, leaf_kernel
from fraudband.records.reports import Report, subjects_of

MEMORY = 365 * DAY  # what is older has decayed to less than a hundred-thousandth
EPISODE_GAP = 7 * DAY
LONG_AGO_DAYS = 120.0

# A timeline's columns. The sums stand as of KNOWN.
KNOWN, NEW, WEEK, MONTH, LOG_AMOUNT, FIRST, LAST, COUNT = range(8)


def _layout(prefix: str, subject: str, column: str | None) -> Layout:
    names = {
        "reports_2d": f"{subject}'s fraud reports received in 2 days",
        "frauds_7d": f"{subject}'s reported frauds in 7 days",
        "frauds_30d": f"{subject}'s reported frauds in 30 days",
        "fraud_amount": f"{subject}'s usual amount of reported fraud",
        "days_since_episode_began": f"days since {subject}'s fraud episode began",
        "days_since_fraud": f"days since {subject}'s last reported fraud",
        "episode_frauds": f"{subject}'s reported frauds in this episode",
        "episode_days": f"days that {subject}'s fraud episode has lasted",
    }
    return {id_: Feature(f"{prefix}.{id_}", name, column=column) for id_, name in names.items()}


_AT = places_in(_layout("", "", None))
_PER_SUBJECT = len(_AT)


def groups(config: Config) -> Iterator[Group]:
    if config.labels:
        yield FraudReports(config)


class FraudReports(Group):
    """Holds the reports that it is given. They are not stored, as the labels can be read again."""

    kind = Kind.REPORTS

    def __init__(self, config: Config) -> None:
        assert config.labels
        self.config, columns = config, config.columns
        self.name = f"fraud reports on {columns.entities} after {config.labels.delay_seconds} s"
        layouts = [_layout("card", "card", None)] if columns.card else []
        # An entity that is itself named "card" must not take the card's ids.
        layouts += [
            _layout("card.entity" if name == "card" else name, name, name)
            for name in columns.entities
        ]
        self.features = [feature for layout in layouts for feature in features_in(layout)]
        self._timelines = [_Timelines() for _ in layouts]
        self._by_id: dict[int, set[Report]] = defaultdict(set)
        self._next_sweep = 10_000

    def __len__(self) -> int:
        return len(self._by_id)

    def add(self, reports: Iterable[Report]) -> None:
        before: dict[int, list[Report]] = {}
        for report in reports:
            if report.id not in before:
                before[report.id] = _changes(self._by_id[report.id])
            self._by_id[report.id].add(report)
        self._revise(before)
        if len(self) >= self._next_sweep:
            self._forget_old()

    def write(self, step: Step, features: F32, start: int) -> None:
        subjects = subjects_of(step.batch, self.config.columns)
        for place, (timelines, keys) in enumerate(zip(self._timelines, subjects, strict=True)):
            timelines.describe(keys, step.batch.time, features, start + place * _PER_SUBJECT)

    def _revise(self, before: dict[int, list[Report]]) -> None:
        withdrawn = list(chain.from_iterable(before.values()))
        current = [change for id_ in before for change in _changes(self._by_id.get(id_, ()))]
        if withdrawn != current:
            for place, timelines in enumerate(self._timelines):
                timelines.revise(place, withdrawn, current)

    def _forget_old(self) -> None:
        """Count back from the median, which a few stray dates cannot move."""
        latest = {
            id_: max(r.known if r.fraud else r.time for r in reports)
            for id_, reports in self._by_id.items()
        }
        oldest = np.median(list(latest.values())) - MEMORY
        old = [id_ for id_, known in latest.items() if known < oldest]
        self._revise({id_: _changes(self._by_id.pop(id_)) for id_ in old})
        self._next_sweep = max(10_000, len(self) * 5 // 4)


def _changes(reports: Iterable[Report]) -> list[Report]:
    """Of one transaction's labels, those that change its standing. Repeats fall away."""
    changes: list[Report] = []
    for report in sorted(reports, key=lambda report: report.order):
        standing = bool(changes) and changes[-1].fraud
        if report.known == np.inf:
            return []
        if report.fraud and not standing:
            changes.append(report)
        elif standing and not report.fraud:
            changes.append(changes[-1]._replace(known=report.known, fraud=False))
    return changes


class _Timelines:
    """The timelines of one column's values, laid end to end. A revised one is appended anew."""

    def __init__(self) -> None:
        self._events: dict[int, dict[Report, tuple[float, float, float, float, int]]] = {}
        self._reset()

    def _reset(self) -> None:
        self._rows: dict[int, int] = {}
        self._keys = np.zeros(64, np.uint64)
        self._spans = np.zeros((64, 2), np.int64)
        self._index = build_index(self._keys[:0], 64)
        self._states = np.empty((2 * sum(map(len, self._events.values())) + 1024, 8))
        self._used = 0

    def revise(self, place: int, withdrawn: list[Report], current: list[Report]) -> None:
        for report in withdrawn:
            self._events.get(report.subjects[place], {}).pop(report, None)
        for report in current:
            if key := report.subjects[place]:
                event = (report.known, -report.fraud, report.time, report.amount, report.id >> 11)
                self._events.setdefault(key, {})[report] = event
        keys = [*{report.subjects[place] for report in withdrawn + current} & self._events.keys()]
        if self._used + sum(len(self._events[key]) for key in keys) > len(self._states):
            self._events = {key: events for key, events in self._events.items() if events}
            self._reset()
            keys = list(self._events)
        self._write(keys)

    def describe(self, keys: U64, times: F64, features: F32, column: int) -> None:
        _describe(self._index, self._keys, self._spans, self._states, keys, times, features, column)

    def _write(self, keys: list[int]) -> None:
        timelines = [sorted(self._events[key].values()) for key in keys]
        bounds = np.cumsum([0, *map(len, timelines)])
        events = np.array(list(chain.from_iterable(timelines)), np.float64).reshape(-1, 5)
        _run_timelines(events, bounds, self._states[self._used :])
        known = len(self._rows)
        rows = [self._rows.setdefault(key, len(self._rows)) for key in keys]
        if len(self._rows) > len(self._keys):
            self._keys = np.resize(self._keys, 2 * len(self._rows))
            self._spans = np.resize(self._spans, (len(self._keys), 2))
            self._index = build_index(self._keys[:known], len(self._keys))
        self._keys[rows] = np.array(keys, np.uint64)
        self._spans[rows] = np.column_stack([bounds[:-1], bounds[1:]]) + self._used
        enter(self._index, self._keys[: len(self._rows)], known)
        self._used += len(events)


@leaf_kernel
def _fade(age: float, days: float) -> float:
    return float(np.exp(-min(max(age, 0.0) / (days * DAY), 50.0)))


@leaf_kernel
def _count(state: F64, known: float, time: float, amount: float) -> None:
    month = _fade(state[KNOWN] - time, 30)
    state[NEW] += _fade(state[KNOWN] - known, 2)
    state[WEEK] += _fade(state[KNOWN] - time, 7)
    state[MONTH] += month
    state[LOG_AMOUNT] += month * np.log1p(abs(amount))
    if state[COUNT] == 0 or time > state[LAST] + EPISODE_GAP:
        state[FIRST], state[LAST], state[COUNT] = time, time, 1
    elif time >= state[FIRST] - EPISODE_GAP:
        state[FIRST], state[LAST] = min(state[FIRST], time), max(state[LAST], time)
        state[COUNT] += 1


@kernel
def _run_timelines(events: F64, bounds: I64, states: F64) -> None:
    standing = np.zeros(len(events), np.bool_)
    for timeline in range(len(bounds) - 1):
        start = bounds[timeline]
        for at in range(start, bounds[timeline + 1]):
            state, known = states[at], events[at, 0]
            standing[at] = events[at, 1] != 0
            state[:] = 0
            if standing[at] and at > start:
                for place in range(len(state)):
                    state[place] = states[at - 1, place]
                age = known - state[KNOWN]
                state[NEW] *= _fade(age, 2)
                state[WEEK] *= _fade(age, 7)
                state[MONTH] *= _fade(age, 30)
                state[LOG_AMOUNT] *= _fade(age, 30)
            state[KNOWN] = known
            # An episode's ends cannot be subtracted, so a reversal recounts what still stands.
            for other in range(at if standing[at] else start, at + 1):
                if other < at and events[other, 4] == events[at, 4]:
                    standing[other] = False
                if standing[other]:
                    _count(state, events[other, 0], events[other, 2], events[other, 3])


@leaf_kernel
def _describe(
    index: I32,
    known_keys: U64,
    spans: I64,
    states: F64,
    keys: U64,
    times: F64,
    features: F32,
    start: int,
) -> None:
    for i in range(len(times)):
        time, row = times[i], index[probe(index, known_keys, keys[i])]
        first, low, high = 0, 0, 0
        if row != ABSENT:
            first, low, high = spans[row, 0], spans[row, 0], spans[row, 1]
        while low < high:
            middle = (low + high) // 2
            # Strictly earlier, or with no delay a transaction would see its own label.
            low, high = (middle + 1, high) if states[middle, KNOWN] < time else (low, middle)
        state = states[max(low - 1, 0)]
        out = features[i, start : start + _PER_SUBJECT]
        if low == first or state[COUNT] == 0 or time - state[LAST] > LONG_AGO_DAYS * DAY:
            out[:] = 0
            out[_AT.days_since_episode_began] = out[_AT.days_since_fraud] = LONG_AGO_DAYS
            continue
        age = time - state[KNOWN]
        out[_AT.reports_2d] = state[NEW] * _fade(age, 2)
        out[_AT.frauds_7d] = state[WEEK] * _fade(age, 7)
        out[_AT.frauds_30d] = state[MONTH] * _fade(age, 30)
        out[_AT.fraud_amount] = np.exp(state[LOG_AMOUNT] / state[MONTH]) - 1
        out[_AT.days_since_episode_began] = min((time - state[FIRST]) / DAY, LONG_AGO_DAYS)
        out[_AT.days_since_fraud] = (time - state[LAST]) / DAY
        out[_AT.episode_frauds] = state[COUNT]
        out[_AT.episode_days] = min((state[LAST] - state[FIRST]) / DAY, LONG_AGO_DAYS)
