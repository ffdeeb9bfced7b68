"""The model file: one ONNX graph from feature rows to logits, and what it takes to use it."""

import hashlib
import os
import threading
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from fraudband.arrays import F32, F64, Array
from fraudband.config import DAY, Config, validated
from fraudband.errors import FraudbandError
from fraudband.features.featurizer import Vocabulary, feature_names
from fraudband.kernels import leaf_kernel

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
import onnxruntime

FORMAT_VERSION = 1
FORMAT_KEY, METADATA_KEY = "fraudband.format", "fraudband.metadata"
CHECKSUM_KEY, BLANK_CHECKSUM = "fraudband.sha256", "-" * 64  # of the file with this in its place
INPUT, OUTPUT = "features", "logit"

_CACHED_ROWS = 512  # a slice whose activations stay in the processor's cache


class FeatureProfile(msgspec.Struct):
    """One feature among the latest training rows."""

    name: str
    importance: float  # its share of the effect on the logits of the top-scoring rows
    typical: float | None
    edges: list[float]
    shares: list[float]  # of rows up to each edge, then above the last, then missing


class Provenance(msgspec.Struct):
    fraudband_version: str
    method: str
    seed: int
    trained_at: float
    first_time: float
    last_time: float
    rows: int
    frauds: int

    @property
    def per_day(self) -> float | None:
        """Transactions a day in the training data."""
        days = (self.last_time - self.first_time) / DAY
        return self.rows / days if days else None


class Metadata(msgspec.Struct):
    version: str  # a digest of graph and configuration, which alerts carry as `model`
    config: dict[str, Any]
    features: list[FeatureProfile]
    vocabulary: dict[str, list[str]]
    optional_numbers: list[str]  # numeric columns that had blanks in training
    reference: list[float]
    score_scale: float
    validation: dict[str, float]
    provenance: Provenance


class Model:
    def __init__(self, content: bytes, origin: str = "the model") -> None:
        self.content = content
        self._session, entries = _open_session(content, origin)
        self.metadata = _read_metadata(entries, content, origin)
        self.version = self.metadata.version
        self.config = validated(Config, self.metadata.config, origin)
        self._lone_row = _LoneRow(self._session, len(self.metadata.features))
        self.vocabulary = Vocabulary(self.metadata.vocabulary)
        if [feature.name for feature in self.metadata.features] != feature_names(self.config):
            raise FraudbandError(f"{origin} lists other features than its columns give; retrain it")

    @classmethod
    def load(cls, path: str | Path) -> "Model":
        return cls(Path(path).read_bytes(), str(path))

    def shares_state_with(self, config: Config) -> bool:
        """Whether a model trained under `config` could take over this one's history and reports."""
        ours, theirs = (
            (c.columns.digest, c.labels and c.labels.delay_seconds) for c in (self.config, config)
        )
        return ours == theirs

    def logits(self, features: F32) -> F32:
        logits = np.empty(len(features), np.float32)
        for start in range(0, len(features), _CACHED_ROWS):
            rows, end = features[start : start + _CACHED_ROWS], start + _CACHED_ROWS
            if len(rows) == 1:
                logits[start] = self._lone_row.logit(rows)
            else:
                logits[start:end] = self._session.run([OUTPUT], {INPUT: rows})[0][:, 0]
        return logits

    def scores(self, logits: Array) -> F64:
        """Logits on the scale of 0 to 1000, in float64 so that the top ones stay apart."""
        scores = np.empty(len(logits))
        _score(logits, self.metadata.score_scale, scores)
        return scores


@leaf_kernel
def _score(logits: Array, scale: float, scores: F64) -> None:
    for row in range(len(logits)):
        scores[row] = 1000 / (1 + np.exp(-np.float64(logits[row]) / scale))


class _LoneRow:
    """Scores one row as two, since alone it would take a matrix kernel that rounds differently.

    Its buffers are bound once, which spares a third of the call.
    """

    def __init__(self, session: Any, width: int) -> None:
        self._session, self._binding, self._lock = session, session.io_binding(), threading.Lock()
        self._rows, self._logits = np.zeros((2, width), np.float32), np.zeros((2, 1), np.float32)
        for bind, name, array in (
            (self._binding.bind_input, INPUT, self._rows),
            (self._binding.bind_output, OUTPUT, self._logits),
        ):
            bind(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)

    def logit(self, row: F32) -> float:
        with self._lock:
            self._rows[:1] = row
            self._session.run_with_iobinding(self._binding)
            return self._logits.item(0)


def _open_session(content: bytes, origin: str) -> tuple[Any, dict[str, str]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(
            content, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        return session, session.get_modelmeta().custom_metadata_map
    except Exception:  # onnxruntime's errors share no base class of their own
        raise FraudbandError(f"{origin} is not a whole ONNX file; copy or train it again") from None


def _read_metadata(entries: dict[str, str], content: bytes, origin: str) -> Metadata:
    if FORMAT_KEY not in entries:
        raise FraudbandError(f"{origin} was not written by `fraudband train`")
    if entries[FORMAT_KEY] != str(FORMAT_VERSION):
        raise FraudbandError(f"{origin} is in a newer format than this release reads; upgrade")
    checksum = entries.get(CHECKSUM_KEY, BLANK_CHECKSUM)
    if (
        hashlib.sha256(content.replace(checksum.encode(), BLANK_CHECKSUM.encode())).hexdigest()
        != checksum
    ):
        raise FraudbandError(f"{origin} is damaged or was edited; copy or train it again")
    return msgspec.json.decode(entries[METADATA_KEY], type=Metadata)
