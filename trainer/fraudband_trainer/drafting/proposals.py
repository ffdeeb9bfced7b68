"""Proposes a role for each column of an export, and says why."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudband.arrays import Array, Bools
from fraudband.config import DAY, Band
from fraudband.errors import FraudbandError, one_line
from fraudband.files.database import open_database
from fraudband.files.source import Source, find_files
from fraudband.records import tables
from fraudband.records.tables import Converter
from fraudband_trainer.checks import spells_out

_SAMPLE_BATCHES = 16
_LISTS = ("entities", "categorical", "numeric")

# Words in a column's name, the surer ones first.
_NAMES = {
    "label": (r"fraud\w*", "label|class|target|chargeback"),
    "time": (r"date ?time|time ?stamp|date\b.*\btime", "time|ts|created|date"),
    "amount": ("amount|amt", "value|total|price"),
    "card": (
        r"pan|(cc|card)( (num|number|no|id|hash|token))?$",
        r"(customer|account|client|user)( (num|number|no|id))?$",
    ),
    "id": (
        r"^(trans|transaction|tx|txn|payment|order) (id|num|number|no|ref|reference)$",
        "^id$|uuid|^ref(erence)?$",
    ),
}
_ABBREVIATIONS = {
    "acct": "account",
    "cb": "chargeback",
    "ccy": "currency",
    "cd": "code",
    "crd": "card",
    "ctry": "country",
    "cust": "customer",
    "dt": "date",
    "dtm": "datetime",
    "dttm": "datetime",
    "frd": "fraud",
    "merch": "merchant",
    "mrch": "merchant",
    "nbr": "number",
    "nm": "name",
    "tm": "time",
}
_ENTITY = (
    r"(merchant|terminal|device|store|shop|payee|ip|mid|tid)( (id|name|num|number|no|address))?$"
)
_CODE = "mcc|category|type|code|channel|country|currency|mode"
_PERSONAL = (
    "first$|last$|name|surname|street|address|email|phone|dob|birth|ssn|gender|sex|zip|postcode|"
    "cvv|cvc|expiry"
)
_AFTERWARDS = r"fraud\w*|chargeback|dispute\w*|verdict|label|reported"


class Proposal(NamedTuple):
    name: str
    role: str | None  # None leaves it out
    reason: str


class _Column:
    def __init__(self, source: Source, name: str) -> None:
        self.name = name
        words = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
        self.words = " ".join(_ABBREVIATIONS.get(word, word) for word in words)
        self._source = source
        self._cache: dict[Converter, pa.Array | None] = {}

    def named(self, pattern: str) -> bool:
        return bool(re.search(rf"\b({pattern})\b", self.words))

    def read(self, convert: Converter) -> pa.Array | None:
        """Its first rows in that role, or None if they do not fit it."""
        if convert not in self._cache:
            try:
                self._cache[convert] = pa.concat_arrays(
                    [*islice(self.pieces(convert), _SAMPLE_BATCHES)]
                )
            except (FraudbandError, pa.ArrowException):
                self._cache[convert] = None
        return self._cache[convert]

    def pieces(self, convert: Converter) -> Iterator[pa.Array]:
        source = self._source.choosing({self.name: convert})
        return (table[0] for table in source.tables())

    @property
    def codes(self) -> Array:
        values = self.read(tables.as_numbers)
        # Whole numbers may be long ids, which only text keeps apart.
        if not values or not (tables.floats(values) % 1 > 0).any():
            values = self.read(tables.as_text) or values
        return (
            np.zeros(1, int)
            if values is None
            else np.asarray(pc.dictionary_encode(values, "encode").indices)
        )

    def fits(self, role: str) -> bool:
        if role == "label":
            return (labels := self.read(tables.as_labels)) is not None and pc.mean(
                pc.equal(labels, 1)
            ).as_py() < 0.6
        if role == "id":
            return bool(self.codes.max() + 1 > 0.98 * len(self.codes))
        if role == "time":
            # Dates that cannot be read fit too, so that the cause is reported.
            return bool(self.read(tables.as_times)) or self._holds_dates()
        return role == "card" or bool(self.read(tables.as_numbers))

    def _holds_dates(self) -> bool:
        text = self.read(tables.as_text)
        date = r"^\d+[-/.]\w+[-/.]\d+"
        return bool(text and pc.any(pc.match_substring_regex(text, date)).as_py())


def draft(data: str | Path, label: str | None, ask: Callable[[list[str]], str]) -> str:
    """A commented configuration. `ask` is given the candidates if the label is not plain."""
    with open_database() as database:
        paths = find_files(data)
        source = Source(database, paths[0]).kept()
        columns = {name: _Column(source, name) for name in source.names}
        if not next(
            iter(source.choosing({source.names[0]: lambda column, _: column}).tables()), None
        ):
            raise FraudbandError(f"{paths[0]}: there are no transactions in it")
        single: dict[str, Proposal] = {}
        for role, patterns in _NAMES.items():
            free = [c for c in columns.values() if c.name not in {p.name for p in single.values()}]
            found = next(
                filter(
                    None, ([c for c in free if c.named(p) and _may_be(c, role)] for p in patterns)
                ),
                [],
            )
            if role == "label" and (label or len(found) != 1):
                name = label or ask([c.name for c in found or free if c.fits(role)])
                single[role] = Proposal(tables.require_column(name, columns), role, "as you said")
            elif found and (role != "card" or "time" in single):
                single[role] = Proposal(found[0].name, role, _WHY[role])
        # Read strictly here, so that an unclear date or a rounded card number is reported now.
        roles = {"label": tables.as_labels, "time": tables.as_times, "card": tables.as_text}
        chosen = {
            role: pa.concat_arrays(
                [*islice(columns[single[role].name].pieces(convert), _SAMPLE_BATCHES)]
            )
            for role, convert in roles.items()
            if role in single
        }
        fraud, taken = np.asarray(chosen["label"]) == 1, {p.name for p in single.values()}
        cards = columns[single["card"].name].codes if "card" in single else None
        others = [_propose(c, fraud, cards) for c in columns.values() if c.name not in taken]
        if "time" in single and not (tables.floats(chosen["time"]) % DAY > 0).any():
            single["time"] = single["time"]._replace(reason=_DATES_ONLY)
        daily = _daily_volume(columns[single["time"].name]) if "time" in single else None
    return _write([*single.values(), *others], daily)


_WHY = {
    "label": "named like one, and holds only yes or no",
    "time": "named like one, and reads as a time",
    "amount": "named like one, and holds numbers",
    "card": "named like one; history is kept for each, and it should be the Kafka key",
    "id": "named like one, and different in each row",
}


_DATES_ONLY = "dates only; for the hour to count, export date and time of day as one column"
_LACKING = {
    "time": "without one there is no card history, which is the largest gain",
    "card": "with it and a time, each card's history is kept",
    "amount": "name it here if there is one",
}


def _may_be(column: _Column, role: str) -> bool:
    return column.fits(role) and (
        role == "label" or not column.named(f"{_AFTERWARDS}|birth|expiry")
    )


def _propose(column: _Column, fraud: Bools, cards: Array | None) -> Proposal:
    codes, numbers = column.codes, column.read(tables.as_numbers)
    distinct, values = int(codes.max()) + 1, None if numbers is None else tables.floats(numbers)
    per_card = (
        cards is not None
        and 5 * cards.max() < len(cards) == len(codes)
        and len(np.unique(cards.astype(np.int64) * distinct + codes)) == cards.max() + 1
    )
    is_entity = column.named(_ENTITY)
    rules = [
        (distinct == 1, None, "never changes, or holds lists"),
        (
            column.named(_AFTERWARDS),
            None,
            "named like something known only afterwards, which would give the label away",
        ),
        (
            len(codes) == len(fraud) and fraud.any() and spells_out(codes, fraud),
            None,
            "gives the label away",
        ),
        (values is not None and bool((np.diff(values) == 1).all()), None, "a row number"),
        (is_entity, "entities", f"shared between cards; {distinct:,} values"),
        (
            column.named(_PERSONAL) and not column.named(_CODE),
            None,
            "a name or another personal detail",
        ),
        (per_card, None, "the same in all of a card's rows, so it describes the person"),
        (
            column.named("time|date|ts|timestamp|unix"),
            None,
            "a second time; later rows would lie outside all that was learned",
        ),
        (
            column.named(_CODE) and distinct <= 2000,
            "categorical",
            f"a code with {distinct:,} values",
        ),
        (
            column.named("id|uuid|ref|pan|card|account|num|number|index|unnamed"),
            None,
            "an identifier",
        ),
        (
            values is not None and bool(np.nanmax(np.abs(values), initial=0) >= 1e11),
            None,
            "long numbers, like identifiers",
        ),
        (values is not None, "numeric", "numbers"),
        (distinct <= min(1000, len(codes) / 20), "categorical", f"text with {distinct:,} values"),
        (True, None, f"text with {distinct:,} values, too many to learn from"),
    ]
    return next(Proposal(column.name, role, reason) for holds, role, reason in rules if holds)


def _daily_volume(time: _Column) -> float | None:
    """From the middle nine tenths, so that a stray date changes nothing."""
    times = np.concatenate([tables.floats(piece) for piece in time.pieces(tables.as_times)])
    early, late = np.nanquantile(times, [0.05, 0.95])
    return float(0.9 * len(times) * DAY / (late - early)) if late > early else None


def _write(proposals: list[Proposal], daily: float | None) -> str:
    def quoted(name: str) -> str:
        return json.dumps(name, ensure_ascii=False)

    lines = [
        "# Drafted by `fraudband init`. Check each line: the reasons are beside them.",
        "",
        "[columns]",
    ]
    lines += [f"{p.role} = {quoted(p.name)}  # {p.reason}" for p in proposals if p.role in _NAMES]
    found = {p.role for p in proposals}
    lines += [
        f"# No {role} was found: {why}." for role, why in _LACKING.items() if role not in found
    ]
    for role in _LISTS:
        if members := [f"    {quoted(p.name)},  # {p.reason}" for p in proposals if p.role == role]:
            lines += [f"{role} = [", *members, "]"]
    lines += [
        f"# Left out {one_line(quoted(p.name))}: {p.reason}" for p in proposals if p.role is None
    ]

    usual, window = Band(), min(int(float(f"{daily or 0:.2g}")), 5_000_000)
    why = (
        "about a day of this traffic"
        if window >= usual.window
        else "smaller ones miss fraud that comes in bursts"
    )
    band = Band(window=max(window, usual.window))
    lines += [
        "",
        "[band]",
        f"# {band.describe(daily)}.",
        f"alpha = {band.alpha}",
        f"beta = {band.beta}",
        f"window = {band.window}  # {why}",
    ]
    if {"time"} < found & {"time", "card", "entities"}:
        lines += [
            "",
            "[labels]",
            'delay = "7d"  # a guess: how long after a fraud you usually hear of it',
            'maturity = "7d"  # a guess: the age at which no report means legitimate; '
            '"0d" if labels are final',
        ]
    return "\n".join(lines) + "\n"
