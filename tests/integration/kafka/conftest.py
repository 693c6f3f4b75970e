import pytest

from tests.gateway.test_access import certificate
from tests.support.kafka import Broker, ForkedWorker, Workers


@pytest.fixture(scope="package")
def authority(tmp_path_factory):
    """The broker's certificate, which is signed by itself, and its key."""
    return certificate(tmp_path_factory.mktemp("tls"), "broker")


@pytest.fixture(scope="package")
def broker(tmp_path_factory, authority):
    folder = tmp_path_factory.mktemp("broker")
    (folder / "broker.pem").write_bytes(b"".join(file.read_bytes() for file in reversed(authority)))
    with Broker(folder, folder / "broker.pem") as broker:
        yield broker


@pytest.fixture
def backends(new_backend):
    return {name: new_backend() for name in ("hot", "cold", "breaker")}


@pytest.fixture
def new_workers(broker, backends, tmp_path, cleanup):
    workspaces = {"workspaces": {name: backend.workspace() for name, backend in backends.items()}}
    return lambda policy={}, **kafka: cleanup.enter_context(
        Workers(broker, tmp_path, workspaces | policy, ForkedWorker, **kafka)
    )


@pytest.fixture
def collector_for(run_collector, broker):
    def start(workers):
        topics = {signal: {"topic": workers.topics[signal]} for signal in ("traces", "logs", "metrics")}
        return run_collector("kafka.yaml", {"exporters": {"kafka": topics}}, KAFKA_BROKER=broker.address)

    return start
