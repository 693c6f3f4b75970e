"""The keyed hashes under which a gateway stores users' ids."""

from spanward_collector.config.policy import GatewayPolicy
from spanward_collector.spool.cipher import Cipher
from spanward_processors.base.hashing import is_hash, keyed_hash
from spanward_processors.conventions.table import LONGEST_NAME


def hash_keys(policy: GatewayPolicy, cipher: Cipher) -> list[bytes]:
    """The one in use first. A member of a cluster may also have runs from before it joined."""
    return [policy.cluster.key_for("index"), cipher.index_key] if policy.cluster else [cipher.index_key]


def user_hashes(policy: GatewayPolicy, cipher: Cipher, user: str) -> list[str]:
    """What to look for. `user` is an id, or a hash as the gateway shows it."""
    return [*[user] * is_hash(user), *(keyed_hash(key, user[:LONGEST_NAME]) for key in hash_keys(policy, cipher))]
