"""`spanward worker`: the ordinary gateway, with Kafka for its spool.

A worker owns some partitions, and the same ones of every topic. Its own spool is only a cache of their runs.

The topics of spans, logs and metrics hold the payloads. The compacted topic holds each run's other records in order,
as numbered pages, with an address in place of each payload. So any worker can put a run together again, exactly, when
it next needs it; and nothing that was decided is decided twice.

Invariants:
- A receiver acknowledges only what the broker has.
- A `Delivered` record gets onto a page only when its destination has taken the batch: the outbox may be lost.
- A worker fences a partition's earlier owners before it reads the pages, and writes them only in transactions.
- A checkpoint lets a run go on only after a transaction of its partition has been committed.
- After any transaction that fails, the worker forgets the partition. If that is still its own, it reads it afresh.
- The committed offset is that of the oldest payload that a page points to. Its metadata says where to go on reading:
  every record before that is on a page, or was passed on or set aside.
- A run is let go of only when the group has been told to go on reading from beyond its records.

Where to read: `worker` wires the parts. `feed` reads records into the pipeline, `mirror` makes pages of what that
decides, and `page_writer` sends them through `fencing`. `ownership` takes a partition over, `page_loader` reads its
pages, and `restoring` makes runs of them.
"""
