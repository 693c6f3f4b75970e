"""RFC 9535 JSONPath, with `match` and `search` on RE2 so that they take linear time."""

import re
from collections.abc import Sequence
from typing import Any

import re2
from jsonpath_rfc9535 import JSONPathEnvironment, JSONPathQuery
from jsonpath_rfc9535.function_extensions import ExpressionType, FilterFunction
from jsonpath_rfc9535.segments import JSONPathRecursiveDescentSegment
from jsonpath_rfc9535.selectors import NameSelector

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False  # RE2 would write a faulty pattern, which can come from the data, to stderr
_DOT = re.compile(r"(\\.|\[(?:\\.|[^\]\\])*+\]?)|\.", re.DOTALL)


def compile_regex(pattern: str) -> Any:
    try:
        return re2.compile(pattern, _OPTIONS)
    except re2.error as error:
        reason = error.args[0]
        raise ValueError(reason.decode() if isinstance(reason, bytes) else reason) from None


class _RegexTest(FilterFunction):
    arg_types: Sequence[ExpressionType] = (ExpressionType.VALUE, ExpressionType.VALUE)  # type: ignore[assignment]
    return_type = ExpressionType.LOGICAL

    def __init__(self, method: str) -> None:
        self._method = method

    def __call__(self, text: object, pattern: object) -> bool:
        if not isinstance(text, str) or not isinstance(pattern, str):
            return False
        try:
            compiled = compile_regex(_DOT.sub(lambda match: match[1] or r"[^\r\n]", pattern))
        except ValueError:
            return False
        return getattr(compiled, self._method)(text) is not None


_environment = JSONPathEnvironment()
_environment.function_extensions.update(match=_RegexTest("fullmatch"), search=_RegexTest("search"))


def compile_path(path: str) -> JSONPathQuery:
    return _environment.compile(path)


def name_at_any_depth(query: JSONPathQuery) -> str | None:
    """The name, if the query is `$..name`."""
    match query.segments:
        case [JSONPathRecursiveDescentSegment(selectors=[NameSelector(name=name)])] if re.fullmatch(
            r"\w[\w-]{0,63}", name
        ):
            return name
    return None
