"""A tool's exception reaches the model too: as its text, its repr or its traceback, by framework."""

import traceback
from contextlib import suppress

from spanward_guard.errors import Aborted, Denied, NoRunError, family_of
from spanward_guard.runs.scope import current_scope


def is_control_flow(error: Exception) -> bool:
    """An abort, a denial or a pause is for the guard or the framework, which need it as it is."""
    scope = current_scope.get()
    return isinstance(error, Aborted | Denied | NoRunError) or bool(scope and scope._calls.is_pause(error))


def texts_of(error: BaseException) -> list[str]:
    """Its own text first, and then all else that a framework may show of it or of what led to it."""
    texts: list[str] = []
    for one in family_of(error):
        try:
            texts += [str(one), repr(one), *traceback.format_exception_only(one)]
        except Exception:
            texts.append(type(one).__name__)
    return texts


def replacement_for(error: Exception, text: str) -> Exception:
    """An exception that holds only the text. Frameworks choose by its type whether to tell the model or to stop."""
    with suppress(Exception):
        if text in str(copy := type(error)(text)):
            return copy
    return RuntimeError(f"{type(error).__name__}: {text}")
