"""Accounts for every span, across restarts.

For each destination: accepted = delivered + waiting + pruned + rejected + dropped.
The counts only rise, so rejected spans that arrive at a later offer are also counted as recovered.
"""

from collections import Counter
from collections.abc import Collection
from typing import Literal

import apsw

from spanward_collector.spool.committer import Committer

Entry = Literal["accepted", "settled", "queued", "pruned", "delivered", "rejected", "recovered", "dropped"]
TABLE = "CREATE TABLE ledger (entry TEXT, destination TEXT, spans INTEGER, PRIMARY KEY (entry, destination));"


class Ledger:
    def __init__(self, reader: apsw.Connection, committer: Committer) -> None:
        rows = reader.execute("SELECT entry, destination, spans FROM ledger")
        self._counts = Counter({(entry, destination): spans for entry, destination, spans in rows})
        self._changed: set[tuple[str, str]] = set()
        self._committer = committer
        committer.before_batch.append(self._write_changes)

    def get(self, entry: Entry, destination: str = "") -> int:
        return self._counts[entry, destination]

    def add(self, entry: Entry, spans: int, destination: str = "") -> None:
        self._counts[entry, destination] += spans
        self._changed.add((entry, destination))

    def recover(self, spans: int, destination: str) -> None:
        """An export that another destination had rejected can hold more spans than this one has rejected."""
        missing = self.get("rejected", destination) - self.get("recovered", destination)
        self.add("recovered", min(spans, missing), destination)

    def undecided(self, destination: str) -> int:
        """Spans that are neither in the destination's queue yet nor denied it."""
        return max(self.get("accepted") - self.get("queued", destination) - self.get("pruned", destination), 0)

    def open_accounts(self, destinations: Collection[str]) -> None:
        """What settled before a destination was in the policy was denied it by that policy."""
        for gone in {destination for _, destination in self._counts} - {"", *destinations}:
            self._counts = Counter({key: spans for key, spans in self._counts.items() if key[1] != gone})
            self._committer.write("DELETE FROM ledger WHERE destination = ?", gone)
        for destination in destinations:
            if ("pruned", destination) not in self._counts:
                self.add("pruned", self.get("settled"), destination)

    def hand_over(self, spans: int, source: str, heir: str) -> None:
        """For spans that move from one destination's queue to another's."""
        for destination, sign in (source, -1), (heir, +1):
            if ("pruned", destination) in self._counts:
                self.add("queued", sign * spans, destination)
                self.add("pruned", -sign * spans, destination)

    def _write_changes(self) -> None:
        for key in self._changed & self._counts.keys():
            self._committer.put("ledger", *key, self._counts[key])
        self._changed.clear()
