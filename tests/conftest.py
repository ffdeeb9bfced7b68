import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tools.broker import Broker, UnavailableError

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def unavailable(reason):
    """A missing program skips its tests on a laptop, and fails them in CI."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def start_broker(**options):
    try:
        return Broker(**options)
    except UnavailableError as error:
        unavailable(f"Kafka tests cannot run: {error}")


@pytest.fixture(scope="session")
def broker():
    with start_broker() as running:
        yield running


@pytest.fixture
def unique():
    """A prefix for topics and groups that no other test uses."""
    return f"t{uuid.uuid4().hex[:8]}"
