"""A policy's `scrub` section, compiled."""

import fnmatch
import re
from collections.abc import Callable, Sequence

from spanward_processors.scrubbing import forms
from spanward_processors.scrubbing.candidates import BuildCache, Candidates
from spanward_processors.scrubbing.credentials import CREDENTIALS
from spanward_processors.scrubbing.custom import pattern_detector, recognizer_detectors
from spanward_processors.scrubbing.detectors import Detector, Passage
from spanward_processors.scrubbing.emails import email_detector
from spanward_processors.scrubbing.keys import KEY_TYPES, SensitiveKeys
from spanward_processors.scrubbing.layers import LAYER_TRIGGERS
from spanward_processors.scrubbing.names import NAME_TYPES, NameFinder
from spanward_processors.scrubbing.pairs import key_trigger
from spanward_processors.scrubbing.paths import Scopes
from spanward_processors.scrubbing.people import objects
from spanward_processors.scrubbing.people.cues import cue_detectors
from spanward_processors.scrubbing.people.prose import prose_detectors
from spanward_processors.scrubbing.people.scripts import OTHER_SCRIPTS
from spanward_processors.scrubbing.people.streets import STREETS
from spanward_processors.scrubbing.people.words import PERSON, Words
from spanward_processors.scrubbing.personal import PERSONAL
from spanward_processors.scrubbing.recognizers import RECOGNIZERS
from spanward_processors.scrubbing.rules import Markers, Rule, Stretch
from spanward_processors.scrubbing.settings import ScrubSettings
from spanward_processors.scrubbing.tables.columns import READERS

# Triggers are numbered in this order: layers, keys, the rarer forms of keys, bare names, rows, tables, detectors.
KEY_HITS, FORM_HITS, NAME_HITS, ROW_HITS, _FIRST_TABLE = range(len(LAYER_TRIGGERS), len(LAYER_TRIGGERS) + 5)
TABLE_HITS = dict(enumerate(READERS, _FIRST_TABLE))
_FIRST_DETECTOR = _FIRST_TABLE + len(READERS)


class Rulebook:
    def __init__(
        self,
        settings: ScrubSettings,
        hash_key: bytes,
        names: NameFinder | None,
        words: Words,
        cache: BuildCache,
        *,
        is_for_models: bool = False,
    ) -> None:
        self.words = words
        self.is_for_models = is_for_models
        self.finds_people = PERSON not in settings.keep_types
        self.settings = settings
        self.names = names
        keys = SensitiveKeys(settings.keys, settings.allow_keys, settings.keep_types, is_for_models=is_for_models)
        self.scopes = Scopes(settings.paths, keys, finds_names=names is not None)
        self.everywhere = [pattern_detector(pattern) for pattern in settings.patterns]
        recognizers = [name for name in dict.fromkeys(settings.recognizers) if name in RECOGNIZERS]
        self._triggered = [
            *CREDENTIALS,
            *(one for name in recognizers for one in recognizer_detectors(name)),
            email_detector(words),
            *PERSONAL,
            STREETS,
            *cue_detectors(words),
            *prose_detectors(words, is_strict=settings.level == "strict"),
            OTHER_SCRIPTS,
        ]
        self.candidates = Candidates(
            [
                *LAYER_TRIGGERS,
                key_trigger([keys.spellings, *self.scopes.names]),
                forms.TRIGGER,
                objects.TRIGGER,
                objects.ROW_TRIGGER,
                *(reader.trigger for reader in READERS),
                *(detector.trigger or "" for detector in self._triggered),
            ],
            cache,
        )
        types = [detector.rule.type for detector in self._triggered + self.everywhere]
        types += [path.type for path in settings.paths]
        self.markers = Markers(hash_key, [*types, *KEY_TYPES, *NAME_TYPES, "REDACTED"])
        self._allowed = re.compile("|".join(map(fnmatch.translate, settings.allow)) or "(?!)", re.IGNORECASE)

    def allows(self, value: str) -> bool:
        return bool(self.settings.allow and self._allowed.match(value))

    def detect(
        self, passage: Passage, hits: dict[int, list[int]], check_time: Callable[[], None], *, reads_prose: bool
    ) -> dict[Stretch, Rule]:
        """What the detectors find. Where two find the same, the one that comes first names it."""
        due: list[tuple[Detector, Sequence[int]]] = []
        for detector in self.everywhere:
            due.append((detector, range(0, len(passage.text), detector.reach)))
        for index in sorted(hits):
            if index >= _FIRST_DETECTOR:
                kind = (detector := self._triggered[index - _FIRST_DETECTOR]).rule.type
                if kind not in self.settings.keep_types and (reads_prose or kind != PERSON):
                    due.append((detector, hits[index]))
        found: dict[Stretch, Rule] = {}
        for detector, positions in due:
            done = 0
            for start, stop in detector.windows(positions):
                if done < stop:
                    check_time()
                    for stretch in detector.find(passage, start if start > done else done, stop):
                        done = stretch[1]
                        found.setdefault(stretch, detector.rule)
        return found
