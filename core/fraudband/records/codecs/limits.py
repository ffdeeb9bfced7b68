"""The limits on a message's size and nesting, checked before it is parsed."""

from collections.abc import Sequence

import numpy as np

from fraudband.arrays import I64, Bytes
from fraudband.kernels import leaf_kernel
from fraudband.records.batch import Fault

MAX_MESSAGE_BYTES = 256 * 1024
MAX_NESTING = 256
MAX_TEXT_LENGTH = 1024

TOO_DEEP = Fault("too_deep", f"the message nests more than {MAX_NESTING} levels")
_TOO_LARGE = Fault("too_large", f"the message is over {MAX_MESSAGE_BYTES} bytes")


def over_limits(messages: Sequence[bytes | None]) -> dict[int, Fault]:
    if max(map(len, filter(None, messages)), default=0) <= 2 * MAX_NESTING:
        return {}
    present = [message or b"" for message in messages]
    ends = np.fromiter(map(len, present), np.int64, len(present)).cumsum()
    verdicts = np.zeros(len(present), np.uint8)
    _check_limits(np.frombuffer(b"".join(present), np.uint8), ends, verdicts)
    return {at: (_TOO_LARGE, TOO_DEEP)[verdicts[at] - 1] for at in verdicts.nonzero()[0].tolist()}


@leaf_kernel
def _check_limits(data: Bytes, ends: I64, verdicts: Bytes) -> None:
    for row in range(len(ends)):
        message = data[ends[row - 1] if row else 0 : ends[row]]
        if len(message) > MAX_MESSAGE_BYTES:
            verdicts[row] = 1
            continue
        openers = 0
        for at in range(len(message)):
            openers += message[at] | 32 == 123  # [ or {
        if openers <= MAX_NESTING:
            continue
        depth, quoted, escaped = 0, False, False
        for byte in message:
            if quoted:
                quoted, escaped = escaped or byte != 34, not escaped and byte == 92
            else:
                quoted = byte == 34
                depth += int(byte | 32 == 123) - int(byte | 32 == 125)
                if depth > MAX_NESTING:
                    verdicts[row] = 2
