"""RFC 9535 JSONPath, with `match` and `search` on RE2 so that they take linear time."""

import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import re2
from jsonpath_rfc9535 import JSONPathEnvironment, JSONPathQuery
from jsonpath_rfc9535.filter_expressions import FilterContext, FilterExpression
from jsonpath_rfc9535.function_extensions import ExpressionType, FilterFunction
from jsonpath_rfc9535.parse import Parser
from jsonpath_rfc9535.segments import JSONPathRecursiveDescentSegment
from jsonpath_rfc9535.selectors import FilterSelector, IndexSelector, NameSelector, SliceSelector
from jsonpath_rfc9535.tokens import TokenStream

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


_check_time: ContextVar[Callable[[], None]] = ContextVar("check_time")  # the library passes no argument through


class _TimedFilter(FilterExpression):
    """A filter may search the whole document again for every node, as in `$..[?$..a]`."""

    def evaluate(self, context: FilterContext) -> bool:
        _check_time.get()()
        return super().evaluate(context)


class _Parser(Parser):
    def parse_filter_selector(self, stream: TokenStream) -> FilterSelector:
        selector = super().parse_filter_selector(stream)
        selector.expression = _TimedFilter(selector.expression.token, selector.expression.expression)
        return selector


class _Environment(JSONPathEnvironment):
    parser_class = _Parser


_environment = _Environment()
_environment.function_extensions.update(match=_RegexTest("fullmatch"), search=_RegexTest("search"))


def compile_path(path: str) -> JSONPathQuery:
    return _environment.compile(path)


def locations(query: JSONPathQuery, document: Any, check_time: Callable[[], None]) -> list[tuple[str | int, ...]]:
    """The steps to each value that the query chooses."""
    _check_time.set(check_time)
    return [node.location for node in query.finditer(document)]


def chooses_by_position(query: JSONPathQuery) -> bool:
    """Whether, once its items are taken out of a list, the query would choose those that move up."""
    return any(map(_is_position, query.segments[-1].selectors)) if query.segments else False


def _is_position(selector: object) -> bool:
    if isinstance(selector, SliceSelector):
        chosen = selector.slice
        is_tail = (chosen.start or 0) >= 0 and chosen.stop is None and chosen.step in (None, 1)
        return not is_tail
    return isinstance(selector, IndexSelector)


def name_at_any_depth(query: JSONPathQuery) -> str | None:
    """The name, if the query is `$..name`."""
    match query.segments:
        case [JSONPathRecursiveDescentSegment(selectors=[NameSelector(name=name)])] if re.fullmatch(
            r"\w[\w-]{0,63}", name
        ):
            return name
    return None
