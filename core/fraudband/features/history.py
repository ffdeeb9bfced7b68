"""What is remembered of a card, and the features read from it."""

from typing import Any

import numpy as np

from fraudband.arrays import F32, F64, I32, I64, U64, Array
from fraudband.config import DAY, HOUR, Columns
from fraudband.features.index import ABSENT, home, probe
from fraudband.kernels import leaf_kernel, prefetch_row

HORIZON = 120 * DAY  # a card that is silent for longer starts afresh
RECENT = 4
LARGE = 3.0  # times the card's usual amount
ENTITY_SLOTS, CATEGORY_SLOTS = 6, 14

_SPANS = {"1 hour": HOUR, "6 hours": 6 * HOUR, "1 day": DAY, "7 days": 7 * DAY, "30 days": 30 * DAY}
_RATES = 1 / np.array(list(_SPANS.values()))
_SIX_HOURS, _ONE_DAY, _MONTH = 1, 2, 4
_SECOND_ERA = np.uint64(0x5851F42D4C957F2D)
_AHEAD = 4  # transactions: with many cards, most of the time would go in waiting for memory

# Sums decay exponentially, and stand as of the card's newest transaction, recent_time[0].
CARD = np.dtype(
    [
        ("key", "<u8"),
        ("recent_time", "<f8", RECENT),
        ("recent_amount", "<f4", RECENT),
        ("recent_fingerprint", "<u4", RECENT),
        ("count", "<f4", len(_SPANS)),
        ("spend", "<f4", len(_SPANS)),
        ("large", "<f4", len(_SPANS)),
        ("log_spend", "<f4"),
        ("log_square", "<f4"),
        ("day_clock", "<f4", 2),
        ("large_clock", "<f4", 2),
        ("peak", "<f4"),
        ("partition", "<u2"),
        ("seen", "u1"),  # how many of the recent places are filled
        ("unsaved", "u1"),  # a running snapshot has yet to copy this row
    ]
)
SLOT_TAG, SLOT_COUNT, SLOT_LOG_AMOUNT = range(3)
Card = Any  # one record of CARD

# Places in the tally that `update` keeps.
USED, SPILLED, STRAYS = range(3)

_CARD_FEATURES = [
    *(f"card's transactions in {span}" for span in _SPANS),
    *(f"card's spend in {span}" for span in _SPANS),
    *(f"card's unusually large amounts in {span}" for span in list(_SPANS)[1:4]),
    *(f"amount against card's mean over {span}" for span in list(_SPANS)[2:]),
    "card's mean amount over 1 day",
    "card's mean amount over 30 days",
    "amount's deviation from card's habit",
    "card's recent peak amount",
    "card's last amount",
    "card's second last amount",
    "card's third last amount",
    "hours since card's last transaction",
    "hours since card's third last transaction",
    "card's lean to midnight over 1 day",
    "card's lean to 6:00 over 1 day",
    "card's large amounts near midnight over 1 day",
    "card's large amounts near 6:00 over 1 day",
]
_PER_CARD, _PER_KEY = len(_CARD_FEATURES), 2


def feature_names(columns: Columns) -> list[str]:
    names = list(_CARD_FEATURES)
    for name in columns.keyed:
        names += [f"card's visits to this {name}", f"amount against card's usual at this {name}"]
    return names


def slot_bounds(columns: Columns) -> I64:
    """Where each keyed column's familiarity slots begin, and where the last ones end."""
    widths = [ENTITY_SLOTS] * len(columns.entities) + [CATEGORY_SLOTS] * len(columns.categorical)
    return np.cumsum([0, *widths], dtype=np.int64)


@leaf_kernel
def _is_near(card: Card, time: float) -> bool:
    return bool(card.seen > 0 and abs(time - card.recent_time[0]) <= HORIZON)


@leaf_kernel
def _locate(index: I32, cards: Array, keys: U64, tally: I64, key: np.uint64, time: float) -> int:
    """The row for this card at this time, which is new or stale if `_is_near` says no.

    A card has up to two rows, for eras more than a horizon apart. So a transaction dated years
    off starts a second era, and leaves the first for the transactions that follow.
    """
    first_place = probe(index, keys, key)
    first = index[first_place]
    if first != ABSENT and _is_near(cards[first], time):
        return int(first)
    second_place = probe(index, keys, key ^ _SECOND_ERA)
    second = index[second_place]
    if second != ABSENT and _is_near(cards[second], time):
        return int(second)
    if first != ABSENT and cards[first].seen == 0:  # it has had only refunds
        return int(first)
    if first != ABSENT and second != ABSENT:
        return int(first if cards[first].count[_MONTH] < cards[second].count[_MONTH] else second)
    row = int(tally[USED])
    tally[USED] += 1
    index[first_place if first == ABSENT else second_place] = row
    cards[row].key = key if first == ABSENT else key ^ _SECOND_ERA
    cards[row].seen = cards[row].unsaved = 0
    return row


@leaf_kernel
def _clear(card: Card, slots: F32) -> None:
    card.seen = 0
    card.log_spend = card.log_square = card.peak = 0
    for place in range(RECENT):
        card.recent_time[place] = card.recent_amount[place] = card.recent_fingerprint[place] = 0
    for span in range(len(_RATES)):
        card.count[span] = card.spend[span] = card.large[span] = 0
    for axis in range(2):
        card.day_clock[axis] = card.large_clock[axis] = 0
    slots[:] = 0


@leaf_kernel
def _tag(key: np.uint64) -> np.float32:
    return np.float32((key >> np.uint64(41)) + np.uint64(1))  # 23 bits fit a float32 exactly


@leaf_kernel
def _slot_of(slots: F32, start: int, end: int, tag: np.float32) -> int:
    for slot in range(start, end):
        if slots[SLOT_TAG, slot] == tag:
            return slot
    return ABSENT


@leaf_kernel
def _describe(
    card: Card, time: float, amount: float, log_amount: float, kept: F64, out: F32
) -> None:
    for span in range(len(_RATES)):
        out[span] = card.count[span] * kept[span]
        out[5 + span] = card.spend[span] * kept[span]
    for place in range(3):
        out[10 + place] = card.large[_SIX_HOURS + place] * kept[_SIX_HOURS + place]
        span = _ONE_DAY + place
        out[13 + place] = (abs(amount) + 1) / (card.spend[span] / card.count[span] + 1)
        out[20 + place] = card.recent_amount[place] if place < card.seen else np.nan
    count = card.count[_MONTH]
    out[16] = card.spend[_ONE_DAY] / card.count[_ONE_DAY]
    out[17] = card.spend[_MONTH] / count
    mean = card.log_spend / count
    # One transaction's worth of unit variance keeps a young card's deviation modest.
    variance = (max(card.log_square - count * mean * mean, 0.0) + 1) / (count + 1)
    out[18] = (log_amount - mean) / np.sqrt(variance)
    out[19] = card.peak * kept[_ONE_DAY]
    out[23] = abs(time - card.recent_time[0]) / HOUR
    out[24] = abs(time - card.recent_time[2]) / HOUR if card.seen > 2 else np.nan
    for axis in range(2):
        out[25 + axis] = card.day_clock[axis] / card.count[_ONE_DAY]
        out[27 + axis] = card.large_clock[axis] * kept[_ONE_DAY]


@leaf_kernel
def _describe_stranger(out: F32) -> None:
    out[:] = np.nan
    out[:13] = 0
    out[_PER_CARD::_PER_KEY] = 0


@leaf_kernel
def _remember(card: Card, time: float, amount: float, fingerprint: np.uint32) -> bool:
    """Enter a transaction among the recent ones, unless it may have been counted before."""
    place = 0
    for other in range(card.seen):
        if card.recent_fingerprint[other] == fingerprint:
            return False
        place += card.recent_time[other] > time
    if place == RECENT:
        return False  # older than all that is remembered: it cannot be told from a resend
    for other in range(RECENT - 1, place, -1):
        card.recent_time[other] = card.recent_time[other - 1]
        card.recent_amount[other] = card.recent_amount[other - 1]
        card.recent_fingerprint[other] = card.recent_fingerprint[other - 1]
    card.recent_time[place], card.recent_amount[place], card.recent_fingerprint[place] = (
        time,
        amount,
        fingerprint,
    )
    card.seen = min(card.seen + 1, RECENT)
    return True


@leaf_kernel
def _absorb(
    card: Card, amount: float, log_amount: float, clock: F32, kept: F64, added: F64
) -> None:
    large = card.count[_MONTH] > 0 and amount > LARGE * card.spend[_MONTH] / card.count[_MONTH]
    for span in range(len(_RATES)):
        card.count[span] = card.count[span] * kept[span] + added[span]
        card.spend[span] = card.spend[span] * kept[span] + added[span] * amount
        card.large[span] = card.large[span] * kept[span] + added[span] * large
    card.log_spend = card.log_spend * kept[_MONTH] + added[_MONTH] * log_amount
    card.log_square = card.log_square * kept[_MONTH] + added[_MONTH] * log_amount * log_amount
    card.peak = max(card.peak * kept[_ONE_DAY], amount * added[_ONE_DAY])
    for axis in range(2):
        lean = added[_ONE_DAY] * clock[axis]
        card.day_clock[axis] = card.day_clock[axis] * kept[_ONE_DAY] + lean
        card.large_clock[axis] = card.large_clock[axis] * kept[_ONE_DAY] + lean * large


@leaf_kernel
def _visit(
    slots: F32, start: int, end: int, tag: np.float32, log_amount: float, weight: float
) -> None:
    slot = _slot_of(slots, start, end, tag)
    if slot == ABSENT:
        slot = start
        for other in range(start + 1, end):
            if slots[SLOT_COUNT, other] < slots[SLOT_COUNT, slot]:
                slot = other
        slots[SLOT_TAG, slot], slots[SLOT_COUNT, slot], slots[SLOT_LOG_AMOUNT, slot] = tag, 0, 0
    slots[SLOT_COUNT, slot] += weight
    share = weight / slots[SLOT_COUNT, slot]
    slots[SLOT_LOG_AMOUNT, slot] += share * (log_amount - slots[SLOT_LOG_AMOUNT, slot])


@leaf_kernel
def update(
    table: tuple[I32, Array, U64, F32, I64, I64],
    spill: tuple[Array, F32],
    batch: tuple[U64, F64, F64, U64, U64, I32, F32],
    decay: F64,
    features: F32,
    column: int,
) -> None:
    """Write each transaction's history features from `column` on, then add it to its card."""
    index, cards, card_keys, all_slots, bounds, tally = table
    fingerprints, times, amounts, keys, keyed, partitions, clocks = batch
    kept, added = decay[0], decay[1]
    width = _PER_CARD + _PER_KEY * keyed.shape[1]
    for i in range(len(times)):
        if i + 2 * _AHEAD < len(times):
            prefetch_row(index, home(index, keys[i + 2 * _AHEAD]))
            likely_row = index[home(index, keys[i + _AHEAD])]
            prefetch_row(cards, likely_row)
            prefetch_row(all_slots, likely_row)
        out, time, amount = features[i, column : column + width], times[i], amounts[i]
        if keys[i] == 0:
            _describe_stranger(out)
            continue
        row = _locate(index, cards, card_keys, tally, keys[i], time)
        card, slots = cards[row], all_slots[row]
        if card.unsaved:
            card.unsaved = 0
            spill[0][tally[SPILLED]] = card
            for part in range(3):
                for slot in range(slots.shape[1]):
                    spill[1][tally[SPILLED], part, slot] = slots[part, slot]
            tally[SPILLED] += 1
        if not _is_near(card, time):
            _clear(card, slots)
            card.partition, card.recent_time[0] = partitions[i], time
        tally[STRAYS] += card.partition != partitions[i]

        gap = time - card.recent_time[0]
        for span in range(len(_RATES)):
            factor = np.exp(-min(abs(gap) * _RATES[span], 50.0))  # further would be denormal
            kept[span], added[span] = (factor, 1.0) if gap >= 0 else (1.0, factor)
        log_amount = np.log1p(abs(amount))
        if card.seen == 0:
            _describe_stranger(out)
        else:
            _describe(card, time, amount, log_amount, kept, out)
            for k in range(keyed.shape[1]):
                slot = _slot_of(slots, bounds[k], bounds[k + 1], _tag(keyed[i, k]))
                known = slot != ABSENT and keyed[i, k] != 0
                at = _PER_CARD + _PER_KEY * k
                out[at] = slots[SLOT_COUNT, slot] * kept[_MONTH] if known else 0
                out[at + 1] = np.exp(log_amount - slots[SLOT_LOG_AMOUNT, slot]) if known else np.nan

        is_refund = amount < 0
        if is_refund or not _remember(
            card, time, amount, np.uint32(fingerprints[i] >> np.uint64(32))
        ):
            continue
        _absorb(card, amount, log_amount, clocks[i], kept, added)
        for slot in range(slots.shape[1]):
            slots[SLOT_COUNT, slot] *= kept[_MONTH]
        for k in range(keyed.shape[1]):
            if keyed[i, k] != 0:
                _visit(
                    slots, bounds[k], bounds[k + 1], _tag(keyed[i, k]), log_amount, added[_MONTH]
                )
