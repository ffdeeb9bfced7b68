"""A folder of model files, with one small file that says which is live and how that came about."""

import getpass
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from fraudband.errors import FraudbandError, suggest
from fraudband.model import Model
from fraudband.storage.folder import read_record, write_record, write_whole

FORMAT_VERSION = 1
Action = Literal["promote", "shadow", "rollback"]


class Event(msgspec.Struct):
    time: float
    action: Action
    version: str | None
    by: str
    reason: str = ""


class RetrainResult(msgspec.Struct):
    time: float
    outcome: str
    detail: str
    inputs: str = ""  # a digest of data and settings, by which a repeated run is known
    challenger: str | None = None
    champion_pauc: float | None = None
    challenger_pauc: float | None = None
    format: int = FORMAT_VERSION


class Index(msgspec.Struct):
    format: int = FORMAT_VERSION
    promoted: list[str] = []  # the live model last; a rollback returns to the one before it
    shadow: str | None = None
    log: list[Event] = []

    @property
    def live(self) -> str | None:
        return self.promoted[-1] if self.promoted else None

    @property
    def previous(self) -> str | None:
        """The one that a rollback would return to."""
        return self.promoted[-2] if len(self.promoted) > 1 else None

    @property
    def moves(self) -> list[Event]:
        """The events that chose the live model."""
        return [event for event in self.log if event.action != "shadow"]

    @property
    def rolled_back(self) -> bool:
        """Whether the live model is live by a rollback, which only a person's promotion ends."""
        return bool(self.moves) and self.moves[-1].action == "rollback"


class Registry:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self._index_file = self.folder / "registry.json"
        self._result_file = self.folder / "retrain.json"

    def index(self) -> Index:
        return read_record(self._index_file, Index, FORMAT_VERSION) or Index()

    def last_retrain(self) -> RetrainResult | None:
        return read_record(self._result_file, RetrainResult, FORMAT_VERSION)

    def record_retrain(self, result: RetrainResult) -> None:
        write_record(self._result_file, result)

    def versions(self) -> list[str]:
        return [path.stem for path in sorted(self.folder.glob("*.onnx"))]

    def load(self, version: str) -> Model:
        if version not in self.versions():
            raise FraudbandError(
                f"{self.folder} has no model {version!r}; {suggest(version, self.versions())}"
            )
        return Model.load(self.folder / f"{version}.onnx")

    def live_model(self) -> Model:
        if not (live := self.index().live):
            raise FraudbandError(f"{self.folder} has no live model; run `fraudband models promote`")
        return self.load(live)

    def add(self, model: Model) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_whole(self.folder / f"{model.version}.onnx", model.content)

    def sound(self, versions: Iterable[str]) -> Iterator[Model]:
        """Those of them that can be loaded."""
        for version in versions:
            with suppress(FraudbandError, OSError):
                yield self.load(version)

    def admit(self, model: str) -> Model:
        """A model file, which is copied in, or the version of a model that is here and sound."""
        if not Path(model).is_file():
            return self.load(model)
        self.add(loaded := Model.load(model))
        return loaded

    def needs_restart(self, index: Index, model: Model) -> str | None:
        """Why the daemons that follow this registry could not take up the model as they run."""
        # A daemon that was offered a damaged model is still running the one before.
        running = next(self.sound(reversed(index.promoted)), None)
        return model.conflict_with(running) if running else None

    @contextmanager
    def changing(self) -> Iterator[Index]:
        """The index, locked against other writers, and replaced whole if the block ends well."""
        from filelock import FileLock  # only writers pay for the import

        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".registry.lock"):
            index = self.index()
            yield index
            write_record(self._index_file, index)


def promote(index: Index, version: str, by: str | None = None, reason: str = "") -> None:
    if index.live != version:
        index.promoted.append(version)
    if index.shadow == version:
        index.shadow = None
    _record(index, "promote", version, by, reason)


def shadow(index: Index, version: str | None, by: str | None = None, reason: str = "") -> None:
    index.shadow = version
    _record(index, "shadow", version, by, reason)


def roll_back(index: Index, by: str | None = None, reason: str = "") -> None:
    if len(index.promoted) < 2:
        raise FraudbandError("there is no earlier model to return to")
    index.promoted.pop()
    _record(index, "rollback", index.live, by, reason)


def _record(index: Index, action: Action, version: str | None, by: str | None, reason: str) -> None:
    with suppress(KeyError, OSError):  # a container's user often has no name
        by = by or getpass.getuser()
    index.log.append(Event(time.time(), action, version, by or "unknown", reason))


def open_model(path: str | Path, version: str | None = None) -> Model:
    """From a model file or a registry: the given version, else the file's or the live one."""
    if Path(path).is_dir():
        return Registry(path).load(version) if version else Registry(path).live_model()
    model = Model.load(path)
    if version not in (None, model.version):
        raise FraudbandError(
            f"{path} is model {model.version}, but {version} is needed; give that, or the registry"
        )
    return model
