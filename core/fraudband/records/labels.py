"""The label message, which says enough for a worker that never saw the transaction."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from fraudband.config import Config
from fraudband.records.batch import Cells, Fault, to_batch
from fraudband.records.codecs.json_messages import UNREADABLE, Name, describe
from fraudband.records.reports import Report, make_reports
from fraudband.records.tokens import Tokenizer
from fraudband.records.values.text import Text
from fraudband.records.values.times import SPELLINGS, read_times


class Label(msgspec.Struct):
    id: Name
    time: float | str
    fraud: bool = True
    reported: float | str | None = None
    amount: float = 0.0
    card: Name | None = None
    entities: dict[str, Name | bool | None] = {}


_DECODER = msgspec.json.Decoder(Label, strict=False)


class ReadLabels(NamedTuple):
    reports: list[Report]
    ids: list[int | str]  # of each report, as sent
    faults: dict[int, Fault]  # by position among the messages


def read_labels(
    messages: Sequence[bytes | None], config: Config, tokenizer: Tokenizer
) -> ReadLabels:
    labels: dict[int, Label] = {}
    faults: dict[int, Fault] = {}
    for position, message in enumerate(messages):
        try:
            labels[position] = _DECODER.decode(message)  # type: ignore[arg-type]
        except UNREADABLE as error:
            faults[position] = describe(error)

    entities = {f"entities.{name}": name for name in config.columns.entities}
    roles = {"id": "id", "time": "time", "amount": "amount", "entities": tuple(entities)}
    roles |= {"card": config.columns.card and "card", "categorical": (), "numeric": ()}  # type: ignore[dict-item]
    columns = config.columns.model_copy(update=roles)
    text = {
        field: Text.of(getattr(label, field) for label in labels.values())
        for field in ("id", "time", "reported", "card")
    } | {
        field: Text.of(label.entities.get(name) for label in labels.values())
        for field, name in entities.items()
    }
    numbers = np.array([(np.nan, label.amount) for label in labels.values()]).reshape(-1, 2)
    batch, row_faults = to_batch(Cells(numbers, text), columns, tokenizer)
    reported = read_times(np.full(batch.size, np.nan), text["reported"])
    for row in np.flatnonzero(
        np.isnan(reported) & (text["reported"].ends > text["reported"].starts)
    ):
        row_faults[int(row)] = Fault("bad_time", f"'reported' is not a time; write {SPELLINGS}")

    positions = list(labels)
    faults |= {positions[row]: fault for row, fault in row_faults.items()}
    kept = np.delete(np.arange(batch.size), list(row_faults))
    fraud = np.array([label.fraud for label in labels.values()], np.bool_)
    reports = make_reports(batch.take(kept), fraud[kept], reported[kept], config)
    return ReadLabels(reports, [labels[positions[row]].id for row in kept], faults)
