"""Card history and the threshold as format 1 stored them: bare bytes, in these layouts."""

import hashlib

import msgspec
import numpy as np

from fraudband.arrays import Array
from fraudband.config import Columns

_CARD = np.dtype(
    [
        ("key", "<u8"),
        ("recent_time", "<f8", 4),
        ("recent_amount", "<f4", 4),
        ("recent_fingerprint", "<u4", 4),
        *((name, "<f4", 5) for name in ("count", "spend", "large")),
        *((name, "<f4") for name in ("log_spend", "log_square")),
        *((name, "<f4", 2) for name in ("day_clock", "large_clock")),
        ("peak", "<f4"),
        ("partition", "<u2"),
        ("seen", "u1"),
        ("unsaved", "u1"),
    ]
)
_WINDOW = np.dtype(
    [
        *((name, "<i8") for name in ("position", "raised", "expired")),
        *((name, "<f8") for name in ("surplus", "preferred", "current")),
        *((name, "<i8") for name in ("window", "floor", "cap")),
        ("target", "<f8"),
        ("divert_repeats", "<i8"),
    ]
)
_QUANTILES = np.dtype(
    [
        *((name, "<f8") for name in ("shift", "stretch")),
        *((name, "<f8", 2) for name in ("anchor_rate", "anchor", "above")),
        *((name, "<f8") for name in ("counted", "beyond", "mass", "tail_start", "bin_width")),
        ("tail", "<f4", 256),
    ]
)
_ALERT = np.dtype([("position", "<i8"), ("card", "<u8")])
_ROLES = ("id", "time", "amount", "card", "entities", "categorical", "numeric")


def columns_digest(columns: Columns) -> str:
    """All that format 1 says of the columns that its rows were laid out for."""
    roles = {role: getattr(columns, role) for role in _ROLES}
    return hashlib.sha256(msgspec.json.encode(roles)).hexdigest()[:10]


def card_parts(content: bytes, columns: Columns) -> dict[str, Array]:
    """A snapshot's rows under today's names for their parts."""
    widths = {f"familiarity with entity {name}": 6 for name in columns.entities}
    widths |= {f"familiarity with category {name}": 14 for name in columns.categorical}
    row = np.dtype([("card", _CARD), ("slots", "<f4", (3, sum(widths.values())))])
    rows = np.frombuffer(content, row)
    cards = np.zeros(len(rows), [*_CARD.descr, ("activity", "<f4")])
    cards[list(_CARD.names or ())] = rows["card"]
    cards["activity"] = cards["count"][:, -1]
    parts, start = {"cards": cards, "card history": cards}, 0
    for name, width in widths.items():
        slots = np.ascontiguousarray(rows["slots"][:, :, start : start + width])
        fields = [(field, "<f4", width) for field in ("tag", "visits", "log_amount")]
        parts[name] = np.frombuffer(slots.tobytes(), fields)
        start += width
    return parts


def threshold_parts(content: bytes) -> dict[str, Array]:
    return {
        "window": np.frombuffer(content, _WINDOW, 1),
        "quantiles": np.frombuffer(content, _QUANTILES, 1, _WINDOW.itemsize),
        "alerts": np.frombuffer(content, _ALERT, offset=_WINDOW.itemsize + _QUANTILES.itemsize),
    }
