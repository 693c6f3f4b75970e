"""Makes a worker of a policy and a data folder."""

import asyncio
import logging
from importlib.util import find_spec

from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.errors import UserError
from spanward_collector.scrubbing.process import ScrubberProcess
from spanward_collector.service.dispatcher import Dispatcher
from spanward_collector.spool.store import Store

log = logging.getLogger(__name__)


async def open_worker(policy: GatewayPolicy, store: Store, *, url: str, consumes: bool) -> Dispatcher:
    if not policy.kafka:
        raise UserError("a worker needs kafka.brokers in its policy")
    if not policy.cluster:
        raise UserError("a worker needs cluster.secret in its policy, the same on each: try `openssl rand -hex 32`")
    marker = store.folder.worker_marker
    if not marker.exists() and (store.ledger.get("accepted") or store.runs.unfinished()):
        raise UserError(f"{store.folder.path} has the runs of `spanward serve`; give the worker another with --data")
    if not find_spec("confluent_kafka"):
        raise UserError("a worker needs the Kafka client: pip install 'spanward[kafka]'")

    from spanward_collector.cluster.kafka.clients import Brokers
    from spanward_collector.cluster.kafka.gateway import WorkerGateway
    from spanward_collector.cluster.kafka.mirror import Mirror
    from spanward_collector.cluster.kafka.page_store import PageStore
    from spanward_collector.cluster.kafka.topics import prepare_topics
    from spanward_collector.cluster.kafka.worker import Worker

    partitions = await asyncio.to_thread(prepare_topics, brokers := Brokers(policy.kafka))
    marker.touch()
    if consumes and (local := [name for name, workspace in policy.workspaces if not workspace.backends]):
        log.warning("no backend is named for %s, so this worker's disk has the only copy", ", ".join(local))
    page_store = PageStore(store.folder.path / "pages.db", store.cipher)
    scrubber = ScrubberProcess(policy.cluster.key_for("scrub"))
    gateway = WorkerGateway(policy, store, scrubber, Mirror(store.runs, page_store, partitions))
    gateway.empty_spool()
    return Worker(gateway, brokers, url, consumes=consumes)
