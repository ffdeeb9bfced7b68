"""The model and its card features in plain Python, for the peers to share.

The peers do less than fraudband: no fraud reports, tokens, reasons, decisions topic or band.
"""

import json
import math
import os
from datetime import datetime

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

NAN = math.nan
SPANS = (3600, 21600, 86400, 604800, 2592000)
NO_REPORTS = [0, 0, 0, 0, 120, 120, 0, 0] * 2
STRANGER = [0] * 13 + [NAN] * 16 + [0, NAN] * 2
SLOTS = (6, 14)


class Scoring:
    def __init__(self, model_file):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(model_file, options)
        metadata = json.loads(
            self.session.get_modelmeta().custom_metadata_map["fraudband.metadata"]
        )
        self.categories = {
            name: at for at, name in enumerate(metadata["vocabulary"]["category"], 1)
        }
        self.threshold = metadata["reference"][80]  # exceeded by a quarter of a percent

    def logits(self, rows):
        return self.session.run(None, {"features": np.array(rows, np.float32)})[0][:, 0]

    def features(self, transaction, card):
        """The feature row, and the card's state after it. `card` is None for a new one."""
        time = datetime.fromisoformat(transaction["trans_date_trans_time"]).timestamp()
        amount, keys = transaction["amt"], (transaction["merchant"], transaction["category"])
        day, second = divmod(time, 86400)
        angle = second * (2 * math.pi / 86400)
        cos, sin, log_amount = math.cos(angle), math.sin(angle), math.log1p(amount)
        if card is None:
            history, large = STRANGER, False
            count = spend = larges = [0] * 5
            logs = squares = peak = 0
            clock, times, amounts, visits = [0] * 4, [], [], [{}, {}]
        else:
            count, spend, larges, logs, squares, peak, clock, times, amounts, visits = card
            gap = time - times[0]
            k0, k1, k2, k3, k4 = (math.exp(-min(gap / span, 50)) for span in SPANS)
            day_mean, week_mean, month_mean = (
                spend[2] / count[2],
                spend[3] / count[3],
                spend[4] / count[4],
            )
            mean = logs / count[4]
            deviation = (log_amount - mean) / math.sqrt(
                (max(squares - logs * mean, 0) + 1) / (count[4] + 1)
            )
            lean = clock[0] / count[2], clock[1] / count[2]
            count = [count[0] * k0, count[1] * k1, count[2] * k2, count[3] * k3, count[4] * k4]
            spend = [spend[0] * k0, spend[1] * k1, spend[2] * k2, spend[3] * k3, spend[4] * k4]
            larges = [0, larges[1] * k1, larges[2] * k2, larges[3] * k3, 0]
            clock = [clock[0] * k2, clock[1] * k2, clock[2] * k2, clock[3] * k2]
            logs, squares, peak, large = logs * k4, squares * k4, peak * k2, amount > 3 * month_mean
            history = [
                *count, *spend, *larges[1:4],
                (amount + 1) / (day_mean + 1), (amount + 1) / (week_mean + 1),
                (amount + 1) / (month_mean + 1),
                day_mean, month_mean, deviation, peak, *[*amounts, NAN, NAN][:3],
                gap / 3600, (time - times[2]) / 3600 if len(times) > 2 else NAN,
                *lean, clock[2], clock[3],
            ]  # fmt: skip
        for key, seen, slots in zip(keys, visits, SLOTS, strict=True):
            # Each slot is [count, mean log amount, time], and decays only when it is looked at.
            slot = seen.get(key)
            weight = slot[0] * math.exp((slot[2] - time) / SPANS[4]) if slot else 0
            if card is not None:
                history += (weight, math.exp(log_amount - slot[1])) if slot else (0, NAN)
            if not slot and len(seen) == slots:
                del seen[min(seen, key=lambda k: math.log(seen[k][0]) + seen[k][2] / SPANS[4])]
            usual = slot[1] if slot else 0
            seen[key] = [weight + 1, usual + (log_amount - usual) / (weight + 1), time]
        card = [
            [value + 1 for value in count], [value + amount for value in spend],
            [value + large for value in larges],
            logs + log_amount, squares + log_amount**2, max(peak, amount),
            [clock[0] + cos, clock[1] + sin, clock[2] + cos * large, clock[3] + sin * large],
            [time, *times[:2]], [amount, *amounts[:2]], visits,
        ]  # fmt: skip
        category = self.categories.get(keys[1], 0)
        return [
            amount,
            second / 3600,
            cos,
            sin,
            (day + 3) % 7,
            *history,
            *NO_REPORTS,
            category,
        ], card
