"""Reads a partition of the state topic into the page store."""

import logging
from collections.abc import Iterator

import msgspec

from spanward_collector.cluster.kafka.gateway import WorkerGateway
from spanward_collector.cluster.kafka.mirror import Write
from spanward_collector.cluster.kafka.page_cipher import PageCipher, UnknownKeyError
from spanward_collector.cluster.kafka.pages import PROBE, Key
from spanward_collector.errors import UserError
from spanward_collector.spool.cipher import DamagedError
from spanward_processors.otlp.signals import Signal
from spanward_processors.run.records import Untraced

log = logging.getLogger(__name__)

_BYTES_AT_ONCE = 1 << 20


class PageLoader:
    def __init__(self, gateway: WorkerGateway, cipher: PageCipher, partition: int) -> None:
        self.superseded: set[Key] = set()
        """The pages that have been replaced, and have no tombstone yet."""
        self._gateway, self._page_store = gateway, gateway.mirror.page_store
        self._cipher, self._partition = cipher, partition
        self._outdated: set[Key] = set()
        self._unreadable: set[Key] = set()

    def load(self, raw_key: bytes, value: bytes | None, where: str) -> None:
        """Takes the partition's next record."""
        if raw_key == PROBE:
            return
        try:
            key = Key.parse(self._partition, raw_key)
            page = self._page_store.load(key, value and self._cipher.decrypt(raw_key, value), self.superseded)
        except UnknownKeyError:  # it matters only if no later record replaces it
            self._unreadable.add(key)
            return
        except (ValueError, msgspec.DecodeError, DamagedError):
            log.error("%s is no page, and is passed over", where)
            return
        self._unreadable.discard(key)
        self._outdated.discard(key)
        if value and not self._cipher.is_current(value):
            self._outdated.add(key)
        if page and page.subjects:  # so that `spanward erase --subject` finds the run here
            about = Untraced(self._gateway.now(), Signal.TRACES, subjects=tuple(page.subjects))
            self._gateway.store.register.note_subjects(key.owner, about)

    def check_whole(self) -> None:
        if self._unreadable:
            raise UserError(
                "kafka.topics.state was encrypted with another cluster.secret; list that under kafka.former_secrets"
            )

    def outdated(self) -> Iterator[list[Write]]:
        """The pages to encrypt anew. A page supersedes its owner's later ones, so each list has all of an owner's."""
        writes, size = list[Write](), 0
        for owner in {key.owner for key in self._outdated}:
            writes += (own := self._page_store.bodies(self._partition, owner))
            if (size := size + sum(len(body) for _, body in own)) >= _BYTES_AT_ONCE:
                yield writes
                writes, size = [], 0
        yield writes
