"""The side effects of an agent without the guard, from its tool calls and the policy's list of tools that write."""

import re
from collections.abc import Iterable, Sequence

from spanward_processors.base.matching import matches
from spanward_processors.breaker.settings import LoopSettings
from spanward_processors.breaker.similarity import same_arguments
from spanward_processors.conventions.info import ToolCall
from spanward_processors.findings.effects import Effect
from spanward_processors.findings.settings import Write

_MAY_HAVE_LANDED = re.compile(
    r"^$|time.?out|timed.out|deadline|connection.{0,20}(reset|closed|lost|abort)|disconnect|broken.?pipe|hang.up"
    r"|ECONNRESET|unavailable|bad.?gateway|internal.?(server.?)?error|(?<![\w.,-])(408|50[0234])(?![\w-]|[.,]\d)",
    re.I,
)
_IGNORING_IDS = LoopSettings()


class Writes:
    """Follows a run's tool calls in order."""

    def __init__(self, writes: Sequence[Write], calls: Iterable[ToolCall], *, run_failed: bool) -> None:
        self.effects: list[Effect] = []
        self.blind_retries: list[Effect] = []
        self._run_failed = run_failed
        self._untried: dict[Write, list[Effect]] = {write: [] for write in writes}
        self._failed_undos: dict[tuple[str, bytes | None], Effect] = {}
        self._latest: dict[str, ToolCall] = {}
        """Each tool's last write."""
        self._in_doubt: dict[str, ToolCall] = {}
        for call in calls:
            undone = [write for write in writes if matches(write.undo, call.name)]
            if undone and self._undo(call, undone):
                self._in_doubt.clear()
            elif write := next((write for write in writes if matches(write.tool, call.name)), None):
                self._write(call, write)
            else:
                self._in_doubt.clear()  # it may have looked whether the write had landed

    def _write(self, call: ToolCall, write: Write) -> None:
        if (earlier := self._in_doubt.pop(call.name, None)) and _repeats(call, earlier):
            self.blind_retries.append(Effect(call.name, call.span_id))
        if call.error is None:
            if write.idempotent and self._stands_already(call, write):
                return
            self._latest[call.name] = call
            effect = Effect(call.name, call.span_id, is_left=self._run_failed, is_irreversible=not write.undo)
            self.effects.append(effect)
            self._untried[write].append(effect)
        elif not write.idempotent and _MAY_HAVE_LANDED.search(call.error):
            self._in_doubt[call.name] = call

    def _stands_already(self, call: ToolCall, write: Write) -> bool:
        """Whether the newest effect of its kind is of the same call, and no undo has been tried on it."""
        earlier, standing = self._latest.get(call.name), self._untried[write]
        if not (earlier and standing and standing[-1].span_id == earlier.span_id):
            return False
        return call.arguments is not None and call.arguments == earlier.arguments

    def _undo(self, call: ToolCall, writes: Sequence[Write]) -> bool:
        """An undo is for what the same call failed to undo, or else for the newest effect. False if there is none."""
        effect = self._failed_undos.pop((call.name, call.arguments), None)
        effect = effect or next((self._untried[write].pop() for write in writes if self._untried[write]), None)
        if not effect and call.error is None and self._failed_undos:  # a corrected call, or a fallback
            key, last = next(reversed(self._failed_undos.items()))
            if any(matches(write.tool, last.tool) for write in writes):
                effect = self._failed_undos.pop(key)
        if effect:
            effect.undo_id = call.span_id
            effect.is_left = effect.undo_failed = call.error is not None
            if effect.undo_failed:
                self._failed_undos[call.name, call.arguments] = effect
        return effect is not None


def _repeats(call: ToolCall, earlier: ToolCall) -> bool:
    if call.overlaps(earlier):
        return False
    if call.arguments and earlier.arguments:
        return same_arguments(call.arguments, earlier.arguments, _IGNORING_IDS)
    return True
