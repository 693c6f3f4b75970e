"""Builds the scrubber, in whichever process is to use it."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from spanward_collector.errors import UserError, describe_safely
from spanward_processors.scrubbing.jobs import ScrubJob, ScrubResult, scrub_all
from spanward_processors.scrubbing.settings import ScrubSettings

if TYPE_CHECKING:
    from spanward_processors.scrubbing.scrubber import Scrubber


def build_scrubber(settings: ScrubSettings, hash_key: bytes) -> "Scrubber":
    from spanward_collector.scrubbing.names import load_names
    from spanward_processors.scrubbing.scrubber import Scrubber

    try:
        return Scrubber(settings, hash_key, time.thread_time, load_names(settings))
    except ValueError as error:
        raise UserError(f"the scrubber cannot start: {error}") from None


def job_scrubber(settings: ScrubSettings, hash_key: bytes) -> Callable[[list[ScrubJob]], list[ScrubResult]]:
    return partial(scrub_all, build_scrubber(settings, hash_key), on_error=_report)


def _report(error: Exception) -> None:
    print(f"the scrubber failed, so a run's text is withheld: {describe_safely(error)}", file=sys.stderr)
