"""Makes the gateway of `spanward serve`, which may be one of a list."""

from spanward_collector.cluster.static import StaticMember
from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.errors import UserError
from spanward_collector.scrubbing.process import ScrubberProcess
from spanward_collector.service.dispatcher import Dispatcher
from spanward_collector.service.gateway import Gateway
from spanward_collector.spool.store import Store


async def open_gateway(policy: GatewayPolicy, store: Store) -> Dispatcher:
    if policy.kafka:
        raise UserError("the policy has a kafka section, which is for `spanward worker`")
    if store.folder.worker_marker.exists():
        raise UserError(f"{store.folder.path} is a worker's, which empties its spool; name another with --data")
    if not policy.cluster:
        return Dispatcher(Gateway(policy, store, ScrubberProcess(store.cipher.scrub_key)))
    return StaticMember(Gateway(policy, store, ScrubberProcess(policy.cluster.key_for("scrub"))))
