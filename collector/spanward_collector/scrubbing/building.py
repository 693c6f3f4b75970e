"""Builds the scrubber, in whichever process is to use it."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from spanward_collector.errors import UserError, describe_safely
from spanward_collector.scrubbing.cache import cached_on_disk
from spanward_collector.scrubbing.word_lists import load_word_lists
from spanward_processors.scrubbing.jobs import ScrubJob, ScrubResult, scrub_all
from spanward_processors.scrubbing.media import MEDIA
from spanward_processors.scrubbing.people.words import PERSON, STREET_ADDRESS, Words
from spanward_processors.scrubbing.settings import ScrubSettings

if TYPE_CHECKING:
    from spanward_processors.scrubbing.scrubber import Scrubber


def build_scrubber(
    settings: ScrubSettings, hash_key: bytes, like: "Scrubber | None" = None, *, is_for_models: bool = False
) -> "Scrubber":
    # At the first start, another process packs the word lists while this one compiles the patterns.
    with ThreadPoolExecutor(1) as beside:
        words = Words(beside.submit(load_word_lists).result)
        from spanward_collector.scrubbing.names import load_names
        from spanward_processors.scrubbing.scrubber import Scrubber

        try:
            names = like.names if like else load_names(settings)
            return Scrubber(
                settings, hash_key, time.thread_time, words, names, cached_on_disk, is_for_models=is_for_models
            )
        except ValueError as error:
            raise UserError(f"the scrubber cannot start: {error}") from None


def job_scrubber(settings: ScrubSettings, hash_key: bytes) -> Callable[[list[ScrubJob]], list[ScrubResult]]:
    kept = (*settings.keep_types, PERSON, STREET_ADDRESS, MEDIA.type)
    for_exports = build_scrubber(settings, hash_key)
    for_models = build_scrubber(
        settings.model_copy(update={"keep_types": kept}), hash_key, like=for_exports, is_for_models=True
    )
    return lambda batch: scrub_all(for_models if batch and batch[0].is_for_a_model else for_exports, batch, _report)


def _report(error: Exception) -> None:
    print(f"the scrubber failed, so a run's text is withheld: {describe_safely(error)}", file=sys.stderr)
