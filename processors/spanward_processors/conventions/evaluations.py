"""What an evaluation's name says about it."""

import re

from spanward_processors.conventions.table import LONGEST_NAME

_HARMS = re.compile(r"(^|_)(toxic|hallucinat|bias|violen|hate|harm($|ful)|sexual|ungrounded|injection|jailbreak|risk)")
_DENIED = re.compile(r"(^|_)(no|non|not|free|absence|resistance)(_|$)")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")


def measure_name(name: str) -> str:
    """`ToolSelection`, `tool selection` and `tool-selection` are one."""
    return "_".join(filter(None, _WORD_BREAK.split(name[:LONGEST_NAME]))).lower()


def is_harm(measure: str) -> bool:
    """Whether more of it is worse, as of `hallucination` and not of `hallucination_free`."""
    return bool(_HARMS.search(measure)) and not _DENIED.search(measure)
