"""Between tables of transactions and messages, with cards as tokens on either side."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudband.arrays import F64, U64
from fraudband.errors import CARD_LIKE
from fraudband.records.codecs.decoded import Decoded
from fraudband.records.fields import Fields
from fraudband.records.tables import from_text
from fraudband.records.tokens import Tokenizer
from fraudband.records.values.text import Text
from fraudband.records.values.times import FIRST_DATE


def tokens_of(cards: pa.Array, keys: U64, tokenizer: Tokenizer) -> pa.Array:
    distinct, first, places = np.unique(keys, return_index=True, return_inverse=True)
    texts = (card or "" for card in cards.take(first).to_pylist())
    return pa.array(list(map(tokenizer.token, texts, distinct.tolist())), pa.string()).take(places)


def columns_of(decoded: Decoded, fields: Fields, tokenizer: Tokenizer) -> dict[str, pa.Array]:
    """All fields but the id. What could not be read is null."""
    batch, core, found = decoded.batch, fields.core, {}
    cards = decoded.text[core.card] if core.card else None
    if core.time:
        found[core.time] = timestamps(batch.time)
    if core.amount:
        found[core.amount] = pa.array(batch.amount)
    if core.card:
        found[core.card] = tokens_of(from_text(decoded.text[core.card]), batch.card, tokenizer)
    for name in fields.keyed:
        values = pc.if_else(batch.keys[name] == 0, None, from_text(decoded.text[name]))
        found[name] = scrubbed(values, cards, tokenizer)
    for place, name in enumerate(fields.numeric):
        found.setdefault(name, pa.array(batch.numeric[:, place], from_pandas=True))
    return found


def scrubbed(values: pa.Array, cards: Text | None, tokenizer: Tokenizer) -> pa.Array:
    suspect = pc.fill_null(pc.match_substring_regex(values, CARD_LIKE), False)
    rows = zip(
        pc.indices_nonzero(suspect).to_pylist(), values.filter(suspect).to_pylist(), strict=True
    )
    mended = [tokenizer.scrub(value, cards.at(row) if cards else "") for row, value in rows]
    return (
        pc.replace_with_mask(values, suspect, pa.array(mended, pa.string())) if mended else values
    )


def timestamps(times: F64) -> pa.Array:
    """Null where there is none."""
    blank = ~np.isfinite(times)
    return pa.array(
        np.rint(np.where(blank, 0, times) * 1e6).astype(np.int64), pa.timestamp("us"), blank
    )


def time_values(times: F64) -> list[str] | list[float]:
    if times.min(initial=np.inf) < FIRST_DATE:
        return [float(time) for time in times]
    moments = np.rint(times * 1e6).astype("datetime64[us]")
    whole = bool((times == np.rint(times)).all())
    texts: list[str] = np.datetime_as_string(moments, "s" if whole else "us", "UTC").tolist()
    return texts


def encode_rows(fields: Mapping[str, list[Any]]) -> list[bytes]:
    """A JSON object per row. Dotted names become nested objects."""
    return list(map(msgspec.json.Encoder().encode, _objects(fields)))


def _objects(fields: Mapping[str, list[Any]]) -> list[Any]:
    groups: dict[str, dict[str, list[Any]]] = {}
    for name, values in fields.items():
        head, _, rest = name.partition(".")
        groups.setdefault(head, {})[rest] = values
    names = {f"f{at}": head for at, head in enumerate(groups)}
    struct = msgspec.defstruct("Row", list(names), rename=names, gc=False)
    return list(
        map(struct, *(group[""] if "" in group else _objects(group) for group in groups.values()))
    )
