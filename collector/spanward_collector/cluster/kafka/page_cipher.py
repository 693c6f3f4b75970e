"""Encrypts the pages in the state topic, with a key that every worker derives from `cluster.secret`.

A value is a byte that starts no MessagePack, four that name the key, and what `Cipher` makes of the page for its key in
the topic. Pages of version 1 are bare MessagePack.
"""

from spanward_collector.config.cluster import ClusterSettings, key_for
from spanward_collector.config.kafka import KafkaSettings
from spanward_collector.spool.cipher import Cipher

_ENCRYPTED, _HEADER_BYTES = b"\xc1", 5


class UnknownKeyError(Exception):
    pass


class PageCipher:
    def __init__(self, cluster: ClusterSettings, kafka: KafkaSettings) -> None:
        self._ciphers = {
            (_ENCRYPTED + key_for(secret, "state key id"))[:_HEADER_BYTES]: Cipher(b"", [key_for(secret, "state")])
            for secret in (cluster.secret, *kafka.former_secrets)
        }
        self._header = next(iter(self._ciphers))

    def encrypt(self, key: bytes, page: bytes) -> bytes:
        return self._header + self._ciphers[self._header].encrypt(page, key)

    def decrypt(self, key: bytes, value: bytes) -> bytes:
        """Raises `UnknownKeyError` or `DamagedError`."""
        if not value.startswith(_ENCRYPTED):
            return value
        if not (cipher := self._ciphers.get(value[:_HEADER_BYTES])):
            raise UnknownKeyError
        return cipher.decrypt(value[_HEADER_BYTES:], key)

    def is_current(self, value: bytes) -> bool:
        return value.startswith(self._header)
