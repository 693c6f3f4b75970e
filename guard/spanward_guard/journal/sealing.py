"""Encrypts the content of events."""

import json
import os
from typing import TYPE_CHECKING, Any

from spanward_guard.binding import without_tokens
from spanward_guard.errors import JournalError, needs_extra

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet

KEY_VARIABLE = "SPANWARD_JOURNAL_KEY"


class SealedError(JournalError):
    """None of the keys opens this content."""


class Seal:
    """`keys` are Fernet keys with commas between. The first encrypts, and any decrypts."""

    def __init__(self, keys: str | bytes | None) -> None:
        keys = keys or os.environ.get(KEY_VARIABLE)
        self._cipher = _cipher_for(os.fsdecode(keys)) if keys else None

    def close(self, content: dict[str, Any]) -> str:
        text = without_tokens(json.dumps(content))
        return self._cipher.encrypt(text.encode()).decode() if self._cipher and content else text

    def open(self, stored: str) -> dict[str, Any]:
        return dict(json.loads(stored if stored.startswith("{") else self._decrypt(stored)))

    def open_if_possible(self, stored: str) -> dict[str, Any]:
        try:
            return self.open(stored)
        except SealedError:
            return {"encrypted": True}

    def _decrypt(self, token: str) -> bytes:
        if not self._cipher:
            raise SealedError(f"the run is encrypted, and {KEY_VARIABLE} is not set")
        from cryptography.fernet import InvalidToken

        try:
            return self._cipher.decrypt(token)
        except InvalidToken:
            raise SealedError("the run is encrypted with another key") from None


def _cipher_for(keys: str) -> "MultiFernet":
    try:
        from cryptography.fernet import Fernet, MultiFernet
    except ImportError as error:
        raise JournalError(needs_extra("an encrypted journal", "encryption")) from error
    try:
        return MultiFernet([Fernet(key.strip()) for key in keys.split(",")])
    except ValueError:
        raise ValueError(f"journal_key or {KEY_VARIABLE} must hold keys from Fernet.generate_key()") from None
