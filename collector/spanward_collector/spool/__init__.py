"""What the gateway has acknowledged and not yet let go of, in one SQLite file.

`records`    each run's records, in order. The body and the payload are encrypted apart, so that a payload
             can be given up, or left unread.
`positions`  which records are whose, for all but some of the newest (see `index`).
`runs`       whether a run in `positions` is unfinished, or retained and until when. Any other run is unfinished.
`parcels`    each destination's queue, scrubbed; and what it has rejected.
`ledger`     the counts that account for every span.

Invariants:
- A request is acknowledged only after the commit that holds its records is synced.
- What the event loop writes between two awaits is one transaction. So a `Delivered` record and the
  queue entry that it stands for exist together or not at all. Only on a full disk is a batch
  committed in parts, each of which ends inside a deletion (see `parts`).
- A queue entry is deleted only after its destination has taken it. A crash in between sends it twice.
- Records are encrypted late, many at a time, but before any statement that could change their rows.
- A write that nobody waits for reaches the file up to a tenth of a second later.
- A commit that fails is kept, and tried again, whole and in order.

Recovery lists the unfinished runs. Each is rebuilt from its records when its turn comes.
"""
