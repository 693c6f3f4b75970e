"""The scrubber's process. It reads its settings from standard input, then serves a socket for each lane.

A message is its length in four bytes, then MessagePack: a list of jobs one way, their results the other.
"""

import gc
import os
import pickle
import signal
import socket
import sys
import threading
import time
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from spanward_collector.errors import describe_safely
from spanward_processors.export.jobs import ScrubJob, ScrubResult
from spanward_processors.scrubbing import jobs
from spanward_processors.scrubbing.settings import ScrubSettings

if TYPE_CHECKING:
    from spanward_processors.scrubbing.scrubber import Scrubber

LENGTH_BYTES = 4
READY = b"ready\n"


def framed(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(LENGTH_BYTES) + body


def build_scrubber(settings: ScrubSettings, hash_key: bytes) -> "Scrubber":
    from spanward_collector.scrubbing.names import load_names
    from spanward_processors.scrubbing.scrubber import Scrubber

    return Scrubber(settings, hash_key, time.thread_time, load_names(settings))


def scrub_or_withhold(scrubber: "Scrubber", batch: list[ScrubJob]) -> list[ScrubResult]:
    def report(error: Exception) -> None:
        print(f"the scrubber failed, so a run's text is withheld: {describe_safely(error)}", file=sys.stderr)

    return jobs.scrub_all(scrubber, batch, report)


def _serve(scrubber: "Scrubber", lane: BinaryIO) -> None:
    try:
        while length := int.from_bytes(lane.read(LENGTH_BYTES)):
            batch = msgspec.msgpack.decode(lane.read(length), type=list[ScrubJob])
            lane.write(framed(scrub_or_withhold(scrubber, batch)))
            lane.flush()
    finally:
        os._exit(0)  # the gateway has gone


def main() -> None:
    # Ctrl-C and service managers signal the whole group, and the gateway needs the scrubber while it drains.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    report, sys.stdout = sys.stdout.buffer, sys.stderr
    gc.set_threshold(20_000, 20, 50)
    try:
        scrubber = build_scrubber(*pickle.load(sys.stdin.buffer))
    except ValueError as error:
        report.write(f"{error}\n".encode())
        return
    gc.freeze()
    for descriptor in sys.argv[1:]:
        threading.Thread(target=_serve, args=(scrubber, socket.socket(fileno=int(descriptor)).makefile("rwb"))).start()
    report.write(READY)
    report.flush()


if __name__ == "__main__":
    main()
