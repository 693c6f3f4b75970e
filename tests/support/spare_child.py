"""A forked gateway's first scrubber is forked too, since its imports cost more than all the rest of a start."""

import asyncio
import os
import signal
import socket
import sys
import threading
import traceback
from concurrent.futures import Future

from spanward_collector import child


def fork_the_first_scrubber():
    """Call it before the process has threads. Any later child is started in the usual way."""
    ours, theirs = socket.socketpair()
    if not (pid := os.fork()):
        ours.close()
        _serve(theirs)
    theirs.close()
    usual = asyncio.create_subprocess_exec

    async def start(*command, pass_fds, **options):
        if "scrubber" not in command:
            return await usual(*command, pass_fds=pass_fds, **options)
        asyncio.create_subprocess_exec = usual
        with ours:
            socket.send_fds(ours, [b"."], pass_fds)
        return _Process(pid)

    asyncio.create_subprocess_exec = start


def _serve(gateway):
    try:
        if descriptors := socket.recv_fds(gateway, 1, 16)[1]:
            sys.argv[1:] = ["scrubber", *map(str, descriptors)]
            child._main()
            threading.Event().wait()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


class _Process:
    """As much of asyncio's as the gateway uses."""

    def __init__(self, pid):
        self.pid, self.returncode, self._ended = pid, None, Future()
        self._ended.set_running_or_notify_cancel()  # so that a waiter's cancellation does not reach it
        threading.Thread(target=self._reap, daemon=True).start()

    def _reap(self):
        self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self._ended.set_result(self.returncode)

    async def wait(self):
        return await asyncio.wrap_future(self._ended)

    def kill(self):
        if self.returncode is None:
            os.kill(self.pid, signal.SIGKILL)
