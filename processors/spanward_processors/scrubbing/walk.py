"""One walk over every string, number and key of an OTLP request."""

import re
from collections.abc import Collection, MutableSequence, Sequence
from functools import lru_cache
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from spanward_processors.conventions.table import TABLE
from spanward_processors.otlp.lazy import lazy_request, one_word
from spanward_processors.otlp.signals import NESTING, Signal
from spanward_processors.scrubbing.keys import COUNT_KEY
from spanward_processors.scrubbing.memory import LONGEST_HARMLESS, Outcome
from spanward_processors.scrubbing.scan import Surroundings
from spanward_processors.scrubbing.values import NO_TOOL, Tools, ValueScrubber

_VERSION = re.compile(r"[0-9]{1,4}(?:\.[0-9]{1,4}){0,3}")  # four parts would pass for an IP address


class Walk(ValueScrubber):
    """Visits the fields of one request, and passes over the attributes that it has seen before."""

    data = b""
    """The request, scrubbed."""

    def finds_nothing_in(self, strings: Collection[bytes | str]) -> bool:
        """Looks at a request's distinct attributes and strings, whichever tool they belong to."""
        if any(len(string) > LONGEST_HARMLESS for string in strings):
            return False
        self._use_tools(self._rules.scopes.all_tools)
        for string in strings:
            scrubbed = self._scrubbed_attribute(string) if isinstance(string, bytes) else self._label(string)
            if self.removals or scrubbed != string:
                return False
        return True

    def request(self, signal: Signal, data: bytes) -> None:
        request = lazy_request(signal, data)
        resources, scopes, items = NESTING[signal]
        visit = {Signal.TRACES: self._span, Signal.LOGS: self._log, Signal.METRICS: self._metric}[signal]
        for group in getattr(request, resources):
            self._labels(group, "schema_url")
            resource = group.resource
            self._attributes(resource.attributes)
            for entity in resource.entity_refs:
                self._labels(entity, "schema_url", "type")
                for keys in (entity.id_keys, entity.description_keys):
                    keys[:] = [self._key(key) for key in keys]
            for scoped in getattr(group, scopes):
                self._labels(scoped, "schema_url")
                self._labels(scope := scoped.scope, "name")
                if scope.version and not _VERSION.fullmatch(scope.version):
                    self._labels(scope, "version")
                self._attributes(scope.attributes)
                for item in getattr(scoped, items):
                    visit(item)
                self._use_tools(NO_TOOL)
        self.data = request.SerializeToString()

    def _span(self, span: Any) -> None:
        attributes = span.attributes
        if self._rules.scopes.all_tools:
            self._use_tools(self._tools_named_in(attributes))
        self._labels(span, "name", "trace_state")
        self._attributes(attributes)
        if message := span.status.message:
            span.status.message = self._text(message, Surroundings(self._scope("")))
        for event in span.events or ():
            self._labels(event, "name")
            self._attributes(event.attributes)
        for link in span.links or ():
            self._labels(link, "trace_state")
            self._attributes(link.attributes)

    def _log(self, record: Any) -> None:
        if self._rules.scopes.all_tools:
            self._use_tools(self._tools_named_in(record.attributes))
        self._labels(record, "severity_text", "event_name")
        self._attributes(record.attributes)
        if not self._entry("body", record.body):
            record.ClearField("body")

    def _metric(self, metric: Any) -> None:
        self._labels(metric, "name", "description", "unit")
        self._attributes(metric.metadata)
        kind = metric.WhichOneof("data")
        for point in getattr(metric, kind).data_points if kind else ():
            self._attributes(point.attributes)
            for exemplar in getattr(point, "exemplars", ()):
                self._attributes(exemplar.filtered_attributes)

    def _tools_named_in(self, attributes: Sequence[bytes]) -> Tools:
        names = (
            one.value.string_value for one in map(KeyValue.FromString, attributes) if one.key in TABLE.keys["tool"]
        )
        return NO_TOOL.union(*map(self._rules.scopes.tools_like, names))

    def _use_tools(self, tools: Tools) -> None:
        if tools != self._tools:
            self._tools, self._memory = tools, self._memory_for(tools)

    def _labels(self, message: Any, *fields: str) -> None:
        for field in fields:
            if (label := getattr(message, field)) and (scrubbed := self._label(label)) is not label:
                setattr(message, field, scrubbed)

    def _attributes(self, attributes: MutableSequence[bytes]) -> None:
        # Nearly all traffic ends here, so the loop over attributes seen before runs in C.
        serialized = attributes[:]
        remains = list(map(self._memory.harmless.get, serialized)) if self._known is None else [None] * len(serialized)
        self.remains += filter(None, remains)
        if None in remains:
            for index in reversed([index for index, seen in enumerate(remains) if seen is None]):
                if (scrubbed := self._scrubbed_attribute(serialized[index])) is None:
                    del attributes[index]
                elif scrubbed != serialized[index]:
                    attributes[index] = scrubbed

    def _scrubbed_attribute(self, data: bytes) -> bytes | None:
        """None if the attribute is to go."""
        if self._recalls and (outcome := self._memory.outcomes.get(data)):
            self.removals += outcome.removals
            self.learned += outcome.learned
            self.remains += outcome.remains
            return outcome.data
        removals, learned, remains = len(self.removals), len(self.learned), len(self.remains)
        if self._recalls and len(data) <= LONGEST_HARMLESS and self._is_harmless_word(data):
            self._memory.note_harmless(data, self.remains[remains:])
            return data
        attribute = KeyValue.FromString(data)
        attribute.DiscardUnknownFields()
        if not self._entry(key := attribute.key, attribute.value):
            return None
        self._rename(attribute, key)
        scrubbed = attribute.SerializeToString()
        if self._recalls:
            outcome = Outcome(scrubbed, self.removals[removals:], self.learned[learned:], self.remains[remains:])
            self._memory.note(data, outcome)
        return scrubbed

    def _is_harmless_word(self, data: bytes) -> bool:
        """A short cut for ids and token counts, which are new in every span. False means only: read it as any text."""
        key, word = one_word(data) or ("", "")
        if not self._memory.harmless.get(key):
            return False
        scope, rules = self._scope(key), self._rules
        if not word:
            is_harmless = _is_count(key)
        elif scope.queries or scope.finds_names or rules.everywhere or scope.rule_for(key):
            is_harmless = False
        else:
            is_harmless = not rules.candidates.scan(word.encode())
        if is_harmless:
            self.remains += key, word
        return is_harmless


@lru_cache(maxsize=1024)
def _is_count(key: str) -> bool:
    return COUNT_KEY.fullmatch(key) is not None
