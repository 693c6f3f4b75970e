"""How the gateway's processes manage their memory."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGE_BYTES = 2 << 20


def tune_memory() -> None:
    # Tallies are many small objects without cycles, which the collector would walk again and again.
    gc.set_threshold(20_000, 20, 50)
    # Left to itself, glibc lets each thread keep the blocks of up to 32 MiB that it has freed.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)
        # A thread's own arena grows by a system call for each page, and cannot use what other threads have freed.
        mallopt(_M_ARENA_MAX, 1)
