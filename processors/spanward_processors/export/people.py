"""How the gateway's own spans name a run's user and conversation, and how those are read back."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from spanward_processors.base.hashing import keyed_hash
from spanward_processors.base.matching import CONVERSATION, USER
from spanward_processors.conventions.info import USER_KEY
from spanward_processors.otlp.values import as_text
from spanward_processors.run.tally import Tally

_USER_HASH, _USER_KEY = "spanward.run.user_hash", "spanward.run.user_key"
_MARKER = re.compile(r"<[A-Z][A-Z0-9_]*>")
"""What the scrubber leaves of a value that it removes. One that it hashes still tells values apart."""


class People(NamedTuple):
    """Each is empty where the run has none."""

    user_hash: str = ""
    user: str = ""
    """The id, if that is metadata and the scrubber has left it. Otherwise the hash."""
    conversation: str = ""


def people_attributes(tally: Tally, hash_key: bytes, is_metadata: Callable[[str], bool] | None) -> dict[str, str]:
    """Ids stand under the keys that agents use, so that the scrubber's rules for those keys apply."""
    attributes = {CONVERSATION: tally.conversation} if tally.conversation else {}
    if user := tally.attributes.get(USER):
        attributes[_USER_HASH] = keyed_hash(hash_key, user)
        if is_metadata and is_metadata(key := tally.attributes.get(USER_KEY, USER)):
            attributes |= {_USER_KEY: key, key: user}
    return attributes


def people_in(attributes: Mapping[str, Any]) -> People:
    """From a scrubbed summary or abort."""
    user_hash, user = as_text(attributes.get(_USER_HASH)), attributes.get(as_text(attributes.get(_USER_KEY)))
    return People(user_hash, unless_removed(user) or user_hash, unless_removed(attributes.get(CONVERSATION)))


def unless_removed(scrubbed: Any) -> str:
    return "" if "<" in (text := as_text(scrubbed)) and _MARKER.search(text) else text
