"""The pages of a worker's partitions, on its disk so that they need no memory. Nothing here outlives the process."""

from collections.abc import Iterator
from pathlib import Path

import apsw

from spanward_collector.cluster.kafka.pages import Key, Page, decode_page
from spanward_collector.spool.cipher import Cipher
from spanward_processors.otlp.signals import Signal

_TABLES = """
PRAGMA journal_mode = off; PRAGMA synchronous = off; PRAGMA locking_mode = exclusive; PRAGMA secure_delete = fast;
CREATE TABLE pages (part INT, owner BLOB, number INT, until REAL, traces INT, logs INT, metrics INT, body BLOB);
CREATE UNIQUE INDEX by_key ON pages (part, owner, number);
CREATE INDEX by_until ON pages (until) WHERE until IS NOT NULL;
""" + "".join(f"CREATE INDEX by_{one} ON pages (part, {one}) WHERE {one} IS NOT NULL;" for one in Signal)
_ITS = "part = ? AND owner = ?"


class PageStore:
    def __init__(self, path: Path, cipher: Cipher) -> None:
        path.unlink(missing_ok=True)
        self._cipher = cipher
        self._connection = apsw.Connection(str(path))
        self._run = self._connection.execute
        self._run(_TABLES + "BEGIN").fetchall()  # never committed, so that a write is no system call
        path.unlink()

    def put(self, key: Key, page: Page, body: bytes) -> None:
        if key.number:  # only the last page says when the run expires
            self._run(f"UPDATE pages SET until = NULL WHERE {_ITS} AND number = ? - 1 AND until IS NOT NULL", key)
        row = *key, page.until, *map(page.first.get, Signal), self._cipher.encrypt(body, key.owner)
        self._run("INSERT OR REPLACE INTO pages VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def load(self, key: Key, body: bytes | None, superseded: set[Key]) -> Page | None:
        """Applies the topic's next record. `superseded` gathers the replaced pages that have no tombstone yet."""
        page = None if body is None else decode_page(body)
        superseded.discard(key)
        if page and body:
            superseded.update(self.remove_from(key._replace(number=key.number + 1)))
            self.put(key, page, body)
        else:
            self._run(f"DELETE FROM pages WHERE {_ITS} AND number = ?", key)
        return page

    def remove_from(self, key: Key) -> list[Key]:
        """That page and the later ones."""
        rows = self._run(f"DELETE FROM pages WHERE {_ITS} AND number >= ? RETURNING number", key)
        return sorted(key._replace(number=number) for (number,) in rows)

    def count(self, partition: int, owner: bytes) -> int:
        last = self._run(f"SELECT max(number) FROM pages WHERE {_ITS}", (partition, owner)).get
        return 0 if last is None else int(last) + 1

    def pages(self, partition: int, owner: bytes) -> list[Page]:
        return [decode_page(body) for _, body in self.bodies(partition, owner)]

    def bodies(self, partition: int, owner: bytes) -> list[tuple[Key, bytes]]:
        rows = self._run(f"SELECT number, body FROM pages WHERE {_ITS} ORDER BY number", (partition, owner))
        return [(Key(partition, owner, number), self._cipher.decrypt(body, owner)) for number, body in rows]

    def owners(self, partition: int, prefix: bytes) -> Iterator[bytes]:
        """Those that begin so, in order. The store may be used between two of them."""
        query, last = (
            "SELECT DISTINCT owner FROM pages WHERE part = ? AND owner > ? AND owner < ? ORDER BY 1 LIMIT 500",
            prefix,
        )
        while some := [owner for (owner,) in self._run(query, (partition, last, prefix + b"\xff" * 32))]:
            yield from some
            last = some[-1]

    def expired(self, now: float, most: int) -> Iterator[tuple[Key, Page]]:
        """The last page of each run whose retention is over."""
        query = "SELECT part, owner, number, body FROM pages WHERE until <= ? ORDER BY until LIMIT ?"
        for partition, owner, number, body in list(self._run(query, (now, most))):
            yield Key(partition, owner, number), decode_page(self._cipher.decrypt(body, owner))

    def first_offset(self, partition: int, signal: Signal) -> int | None:
        query = f"SELECT min({signal}) FROM pages WHERE part = ? AND {signal} IS NOT NULL"
        first: int | None = self._run(query, (partition,)).get
        return first

    def unfinished_and_broken(self, partition: int) -> tuple[list[bytes], list[bytes]]:
        """Returns the unfinished runs, oldest first, and the runs that lack a page because a deletion was cut short."""
        query = """
            SELECT owner, count(*) <= max(number) AS is_broken FROM pages WHERE part = ? GROUP BY owner
            HAVING is_broken OR count(until) = 0 ORDER BY min(traces)
        """
        rows = list(self._run(query, (partition,)))
        return [owner for owner, is_broken in rows if not is_broken], [owner for owner, is_broken in rows if is_broken]

    def clear(self, partition: int) -> None:
        self._run("DELETE FROM pages WHERE part = ?", (partition,))

    def close(self) -> None:
        self._connection.close()
