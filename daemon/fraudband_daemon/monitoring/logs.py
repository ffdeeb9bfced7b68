"""One JSON object per log line, with anything that could be a card number hidden."""

import json
import logging
import sys
import threading

from fraudband.errors import mask_cards
from fraudband.records.values.times import format_time


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_time(round(record.created, 3)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": mask_cards(record.getMessage()),
        }
        if record.exc_info:
            line["traceback"] = mask_cards(self.formatException(record.exc_info))
        return json.dumps(line)


def log_as_json(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=level, handlers=[handler], force=True)
    logging.captureWarnings(True)
    threading.excepthook = lambda failure: logging.error(
        "A thread failed", exc_info=failure.exc_value
    )
    # Below this level kafka-python logs the records that it sends, and its credentials' exchange.
    logging.getLogger("kafka").setLevel(max(logging.WARNING, logging.getLevelNamesMapping()[level]))
