"""Knows an agent's own span of a call that the proxy has lately counted in another trace."""

from collections import OrderedDict

from spanward_processors.conventions.info import COUNTED_IN, PROXY_SCOPE, ModelCall
from spanward_processors.otlp.values import span_attributes

_MOST = 40_000
_CLOCK_SKEW = 60 * 10**9

_Key = str | tuple[int, int]


class ProxiedCalls(OrderedDict[_Key, tuple[bytes, int, int]]):
    """The trace, start and end of each, by its response's id and by its tokens."""

    def mark(self, call: ModelCall, trace_id: bytes) -> bytes:
        """What to append to the call's span, if the proxy has counted the call in another trace. Sees every call."""
        if call.scope == PROXY_SCOPE:
            self._add(call, trace_id)
        elif self and (counted_in := self._trace_of(call)) not in (b"", trace_id):
            return span_attributes({COUNTED_IN: counted_in.hex()})
        return b""

    def _add(self, call: ModelCall, trace_id: bytes) -> None:
        keys: list[_Key] = [call.response_id] if call.response_id else []
        if call.usage.tokens:
            keys.append((call.usage.input, call.usage.output))
        for key in keys:
            self.pop(key, None)
            self[key] = trace_id, call.start, call.end
        while len(self) > _MOST:
            self.popitem(last=False)

    def _trace_of(self, call: ModelCall) -> bytes:
        """Empty if the proxy has not seen the call. Tokens say less than an id, so the times must then agree."""
        trace_id, start, end = self.get(call.response_id or (call.usage.input, call.usage.output), (b"", 0, 0))
        skew = _CLOCK_SKEW if call.response_id else 0
        return trace_id if call.start < end + skew and start < call.end + skew else b""
