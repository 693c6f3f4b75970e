"""The system's time, and how far it has been set back.

The pipeline goes by the system's time, because it compares that with spans and calendars. The spool dates its records
by a time that never goes back, `ahead` of the system's. So when the clock is set back, all that is stored moves back
with it, and no interval changes.
"""

import logging
import math
import time
from contextlib import suppress
from pathlib import Path

from spanward_collector.errors import UserError
from spanward_collector.spool.keyring import write_private

log = logging.getLogger(__name__)

_SMALLEST_STEP = 0.5


class Clock:
    def __init__(self, file: Path, latest_stored: float) -> None:
        """The file keeps `ahead` across restarts. A record from the future shows a step back since the last stop."""
        self._file, self.ahead = file, 0.0
        with suppress(OSError, ValueError):
            self.ahead = ahead if 0 < (ahead := float(file.read_text())) < math.inf else 0
        self._origin = max(time.time() + self.ahead, latest_stored) - time.monotonic()
        self.follow_system()

    def now(self) -> float:
        """It goes back only in `follow_system`."""
        system, ticks = time.time(), time.monotonic()
        self._origin = max(self._origin, system - ticks)
        return self._origin + ticks - self.ahead

    def follow_system(self) -> float:
        """Returns the seconds by which `now` has gone back. They are negative if an earlier step has been undone."""
        if abs(step := self.now() - time.time()) < _SMALLEST_STEP:
            return 0
        self.ahead = round(self.ahead + step, 3)
        log.info("the system's clock has been set %s by %.0f s", "back" if step > 0 else "forward", abs(step))
        with suppress(UserError):  # on a full disk the latest record still tells most of it
            write_private(self._file, repr(self.ahead).encode())
        return step
