import os
import shutil
import uuid
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.daemon.deployment import Deployment
from tests.world import World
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


def skip_without_servers():
    if os.environ.get("TEST_WITHOUT_SERVERS"):
        pytest.skip("`make test` runs those that need Kafka or another program")


def program(name):
    skip_without_servers()
    return shutil.which(name) or unavailable(f"this test needs {name}")


def start_broker(**options):
    skip_without_servers()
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


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("FRAUDBAND_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """Simulated months, and a model trained on the first of them."""
    return World(tmp_path_factory.mktemp("world"))


@pytest.fixture(params=["kafka-python", "librdkafka"])
def client(request):
    return request.param


@pytest.fixture
def deploy(request, world):
    """Makes deployments: in memory, or on Apache Kafka if a client is named."""
    with ExitStack() as stack:

        def make(partitions=1, client=None, model=None):
            address = request.getfixturevalue("broker").address if client else None
            name = f"t{uuid.uuid4().hex[:8]}"
            return stack.enter_context(
                Deployment(name, model or world.model, partitions, address, client or "auto")
            )

        yield make
