"""What stands for a person's id wherever the gateway stores or shows one."""

import hmac
import re

_BYTES = 8


def keyed_hash(key: bytes, value: str) -> str:
    return hash_text(hmac.digest(key, value.encode(errors="replace"), "sha256"))


def is_hash(text: str) -> bool:
    return re.fullmatch(f"h[0-9a-f]{{{2 * _BYTES}}}", text) is not None


def hash_text(digest: bytes) -> str:
    """The letter keeps the scrubber from taking a hash that happens to be all digits for a card's number."""
    return f"h{digest[:_BYTES].hex()}"
