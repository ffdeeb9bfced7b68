"""The states that a worker can be in, and every move between them."""

from enum import Enum

from fraudband_daemon.monitoring.health import Health


class State(Enum):
    """The values are what /readyz answers, unless there is more to say."""

    STARTING = "starting"
    JOINING = "joining the consumer group"
    RESTORING = "restoring card history"
    SCORING = "ok"
    HOLDING = "holding back unreadable input"
    RECOVERING = "going back to what was committed"
    STOPPING = "stopping"


# Besides these, any state may last, and may lead to STOPPING.
MOVES = {
    State.STARTING: {State.JOINING},
    # A member of the group may be given no partitions, and then has nothing to restore.
    State.JOINING: {State.RESTORING, State.SCORING, State.RECOVERING},
    State.RESTORING: {State.SCORING, State.HOLDING, State.RECOVERING},
    State.SCORING: {State.RESTORING, State.HOLDING, State.RECOVERING},
    State.HOLDING: {State.RESTORING, State.SCORING, State.RECOVERING},
    # Memory was discarded, so whatever is still owned has to be restored.
    State.RECOVERING: {State.JOINING, State.RESTORING, State.SCORING},
    State.STOPPING: set(),
}


class Status:
    """A worker's state, which its health always shows."""

    def __init__(self, health: Health) -> None:
        self._health = health
        self.state = State.STARTING
        self.move(State.STARTING)

    def move(self, state: State, detail: str | None = None) -> None:
        if state not in (self.state, State.STOPPING) and state not in MOVES[self.state]:
            raise RuntimeError(f"a worker cannot go from {self.state.name} to {state.name}")
        self.state = state
        self._health.problem = None if state is State.SCORING else detail or state.value
