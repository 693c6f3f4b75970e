"""Opens the spool and its parts."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import apsw

from spanward_collector.database import Schema, open_for_reading, open_for_writing
from spanward_collector.spool import index, ledger, outbox, register, runs
from spanward_collector.spool.cipher import Cipher
from spanward_collector.spool.committer import Committer
from spanward_collector.spool.folder import DataFolder
from spanward_collector.spool.keyring import unlock
from spanward_collector.transactions import bound_log, give_back_some_pages, truncate_log
from spanward_processors.run import records

SCHEMA = Schema(
    records.FORMAT_VERSION,
    runs.TABLES + index.TABLE + outbox.TABLES + ledger.TABLE + outbox.BACKENDS,
    upgrades=(
        lambda _: None,  # format 2 only adds kinds of record
        lambda connection: [part.upgrade_format_2(connection) for part in (outbox, index)],
    ),
)
_BYTES_LEFT_FREE = 2 << 20


@dataclass(frozen=True)
class Store:
    folder: DataFolder
    cipher: Cipher
    committer: Committer
    runs: runs.RunStore
    outbox: outbox.Outbox
    ledger: ledger.Ledger
    register: register.Register

    @property
    def spooled_bytes(self) -> int:
        """Apart from the backlogs, which have bounds of their own."""
        return max(self.committer.used_bytes - self.outbox.sizes.total(), 0)

    async def shrink(self, *, thoroughly: bool) -> None:
        """A little at a time, and not the free pages that steady traffic is about to use again."""

        def free_some(connection: apsw.Connection) -> None:
            give_back_some_pages(connection)
            connection.wal_checkpoint(None, apsw.SQLITE_CHECKPOINT_TRUNCATE if thoroughly else 0)

        if thoroughly or self.committer.free_bytes > max(self.committer.used_bytes // 3, _BYTES_LEFT_FREE):
            await self.committer.between_commits(free_some)

    async def shrink_register(self) -> None:
        await self.committer.between_commits(lambda connection: _give_back_all_pages(connection, "register"))

    async def wipe_deleted(self) -> None:
        """Leaves no copy of a deleted row in free pages or in the write-ahead log."""
        await self.committer.between_commits(_give_back_all_pages)

    def account_for(self, _: bytes, record: records.Record) -> None:
        if isinstance(record, records.Spans):
            self.ledger.add("accepted", record.count)
        elif isinstance(record, records.Settle):
            self.ledger.add("settled", record.new_spans)
            for destination in record.passed_over:
                self.ledger.add("pruned", record.new_spans, destination)


@contextmanager
def open_store(folder: DataFolder, key_file: Path | None) -> Iterator[Store]:
    with ExitStack() as stack:
        stack.enter_context(folder.locked())
        folder.make_room_to_start()
        cipher = unlock(folder.keyring, key_file or folder.default_key_file, has_data=folder.spool.exists())
        committer = stack.enter_context(closing(Committer(_open_writer(folder))))
        reader = stack.enter_context(closing(open_for_reading(folder.spool, SCHEMA)))
        register_reader = stack.enter_context(closing(open_for_reading(folder.register, register.SCHEMA)))
        store = Store(
            folder,
            cipher,
            committer,
            runs.RunStore(reader, committer, cipher),
            outbox.Outbox(reader, committer, cipher),
            ledger.Ledger(reader, committer),
            register.Register(register_reader, committer, cipher),
        )
        store.runs.observers += [store.account_for, store.register.note_subjects]
        committer.after_failure.append(folder.give_up_ballast)
        yield store


def _give_back_all_pages(connection: apsw.Connection, schema: str = "main") -> None:
    while give_back_some_pages(connection, schema):
        pass
    truncate_log(connection)


def _open_writer(folder: DataFolder) -> apsw.Connection:
    connection = open_for_writing(folder.spool, SCHEMA)
    open_for_writing(folder.register, register.SCHEMA).close()
    connection.execute("ATTACH ? AS register", (str(folder.register),))
    connection.pragma("synchronous", "full", schema="register")
    bound_log(connection, "register")
    connection.pragma("secure_delete", "fast")
    return connection
