"""A model file of format 1 has no feature ids. Its columns gave it these, in this order."""

from typing import Any

_CLOCK = ["hour", "near_midnight", "near_six", "weekday"]
_HISTORY = [
    *("count_1h", "count_6h", "count_1d", "count_7d", "count_30d"),
    *("spend_1h", "spend_6h", "spend_1d", "spend_7d", "spend_30d"),
    *("large_6h", "large_1d", "large_7d"),
    *("amount_to_mean_1d", "amount_to_mean_7d", "amount_to_mean_30d"),
    *("mean_1d", "mean_30d", "amount_deviation", "peak_1d"),
    *("last_amount", "second_last_amount", "third_last_amount"),
    *("hours_since_last", "hours_since_third_last"),
    *("near_midnight_1d", "near_six_1d", "large_near_midnight_1d", "large_near_six_1d"),
]
_FAMILIARITY = ["card_visits", "amount_to_card_usual"]
_REPORTS = [
    *("reports_2d", "frauds_7d", "frauds_30d", "fraud_amount"),
    *("days_since_episode_began", "days_since_fraud", "episode_frauds", "episode_days"),
]


def upgrade_metadata(stored: dict[str, Any]) -> None:
    columns = stored["config"]["columns"]
    blocks = [("row", ["amount"])] if columns["amount"] else []
    blocks += [(name, ["value"]) for name in columns["numeric"]]
    if columns["time"]:
        blocks.append(("row", _CLOCK))
    if columns["card"]:
        blocks.append(("card", _HISTORY))
        blocks += [(name, _FAMILIARITY) for name in columns["entities"] + columns["categorical"]]
    if stored["config"]["labels"]:
        subjects = ["card"] if columns["card"] else []
        subjects += ["card.entity" if name == "card" else name for name in columns["entities"]]
        blocks += [(subject, _REPORTS) for subject in subjects]
    blocks += [(name, ["category"]) for name in columns["categorical"]]
    ids = [f"{prefix}.{ending}" for prefix, endings in blocks for ending in endings]
    for profile, id_ in zip(stored["features"], ids, strict=True):
        profile["id"] = id_
