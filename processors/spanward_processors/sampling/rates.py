"""Chooses for each key the share of runs that comes to a given number a minute."""

import math
from collections import OrderedDict
from collections.abc import Hashable

_MINUTE = 60
_MOST_KEYS = 20_000
_STIFFNESS = 4
"""How sharply the share falls once too many have been kept, as at the start of a burst."""


class Rates:
    """A share depends only on earlier runs, and never on which of them were drawn, so weights stay unbiased."""

    def __init__(self) -> None:
        self._recent = OrderedDict[Hashable, tuple[float, float, float]]()
        """By key: when it was last seen, and how many runs of about the last minute came and were to be kept."""

    def share(self, key: Hashable, per_minute: float, now: float, *, counts: bool = True) -> float:
        """The chance that a run of this key is to have. `counts` is false for one that is kept for another reason."""
        at, seen, kept = self._recent.get(key, (now, 0, 0))
        wanted = max(per_minute, 1)  # a rate below one is one in so many minutes
        fading = math.exp(-abs(now - at) / _MINUTE * per_minute / wanted)
        seen, kept = seen * fading, kept * fading
        share = wanted / max(seen, wanted) * (wanted / max(kept, wanted)) ** _STIFFNESS
        if counts:
            self._recent[key] = now, seen + 1, kept + share
            self._recent.move_to_end(key)
            if len(self._recent) > _MOST_KEYS:
                self._recent.popitem(last=False)
        return share
