"""Encrypts the content of events."""

import json
import os
from typing import TYPE_CHECKING, Any

from spanward_guard.binding import without_tokens
from spanward_guard.errors import JournalError, needs_extra

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet

KEY_VARIABLE = "SPANWARD_JOURNAL_KEY"


class NoKeyError(JournalError):
    """None of the keys opens this content."""


class ContentCipher:
    """`keys` are Fernet keys with commas between. The first encrypts, and any decrypts."""

    def __init__(self, keys: str | bytes | None) -> None:
        keys = keys or os.environ.get(KEY_VARIABLE)
        self._fernet = _fernet_for(os.fsdecode(keys)) if keys else None

    def encrypt(self, content: dict[str, Any]) -> str:
        text = without_tokens(json.dumps(content))
        return self._fernet.encrypt(text.encode()).decode() if self._fernet and content else text

    def decrypt(self, stored: str) -> dict[str, Any]:
        return dict(json.loads(stored if stored.startswith("{") else self._decrypt_token(stored)))

    def decrypt_if_possible(self, stored: str) -> dict[str, Any]:
        try:
            return self.decrypt(stored)
        except NoKeyError:
            return {"encrypted": True}

    def _decrypt_token(self, token: str) -> bytes:
        if not self._fernet:
            raise NoKeyError(f"the run is encrypted, and {KEY_VARIABLE} is not set")
        from cryptography.fernet import InvalidToken

        try:
            return self._fernet.decrypt(token)
        except InvalidToken:
            raise NoKeyError("the run is encrypted with another key") from None


def _fernet_for(keys: str) -> "MultiFernet":
    try:
        from cryptography.fernet import Fernet, MultiFernet
    except ImportError as error:
        raise JournalError(needs_extra("an encrypted journal", "encryption")) from error
    try:
        return MultiFernet([Fernet(key.strip()) for key in keys.split(",")])
    except ValueError:
        raise ValueError(f"journal_key or {KEY_VARIABLE} must hold keys from Fernet.generate_key()") from None
