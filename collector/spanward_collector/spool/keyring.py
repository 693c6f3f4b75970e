"""The keys of the spool, on disk.

The user's key encrypts only a keyring. The keyring holds the keys that encrypt data, one more after each
rotation, and the secret for keyed hashes, which stays so that a value keeps its token.
"""

import base64
import hashlib
import logging
import os
import secrets
from collections.abc import Sequence
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from spanward_collector.database import newer_format
from spanward_collector.errors import UserError
from spanward_collector.spool.cipher import Cipher

log = logging.getLogger(__name__)

KEY_VARIABLE = "SPANWARD_SPOOL_KEY"
_FORMAT_VERSION = 1
_SHORTEST_KEY = 32
_NONCE = 12


class _Keyring(msgspec.Struct):
    hash_secret: bytes
    data_keys: list[bytes]


class _Version(msgspec.Struct):
    version: int


class _KeyringFile(_Version):
    nonce: bytes
    sealed: bytes


def unlock(keyring_file: Path, key_file: Path, *, has_data: bool) -> Cipher:
    """Any of the keys given may open the keyring. If it is not the first, the keyring is rotated to the first."""
    keys = _given_keys(key_file)
    if not keyring_file.exists():
        if has_data:
            raise UserError(f"{keyring_file} is missing, and the spool cannot be read without it; nothing was changed")
        if not keys:
            write_private(key_file, (keys := [_new_key()])[0].encode() + b"\n")
        keyring = _Keyring(secrets.token_bytes(32), [secrets.token_bytes(32)])
        _store(keyring_file, keyring, keys[0])
        return Cipher(keyring.hash_secret, keyring.data_keys)
    keyring, key = _load(keyring_file, keys, key_file)
    if key != keys[0]:
        keyring.data_keys.append(secrets.token_bytes(32))
        _store(keyring_file, keyring, keys[0])
        log.info("the spool's key is rotated, and the old one can be removed")
    return Cipher(keyring.hash_secret, keyring.data_keys)


def rotate_key_file(keyring_file: Path, key_file: Path) -> None:
    """The file holds both keys until the keyring is rewritten, so a crash at any point loses nothing."""
    if KEY_VARIABLE in os.environ:
        raise UserError(f"the key comes from {KEY_VARIABLE}: set that to NEW,OLD, restart, then remove OLD")
    _, old = _load(keyring_file, _given_keys(key_file), key_file)
    new = _new_key()
    write_private(key_file, f"{new}\n{old}\n".encode())
    unlock(keyring_file, key_file, has_data=True)
    write_private(key_file, f"{new}\n".encode())


def write_private(path: Path, content: bytes) -> None:
    """Whole or not at all, synced, and for the owner only."""
    draft = path.with_name(path.name + ".new")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        os.fsync(folder := os.open(path.parent, os.O_RDONLY))
        os.close(folder)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def _new_key() -> str:
    return base64.b64encode(secrets.token_bytes(32)).decode()


def _source(key_file: Path) -> str:
    return KEY_VARIABLE if os.environ.get(KEY_VARIABLE) else str(key_file)


def _given_keys(key_file: Path) -> list[str]:
    try:
        given = os.environ.get(KEY_VARIABLE) or key_file.read_text("utf-8-sig")
    except FileNotFoundError:
        return []
    except OSError as error:
        raise UserError(f"cannot read {key_file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{key_file} is not text; make a key with: openssl rand -base64 32") from None
    keys = given.replace(",", " ").split()
    if any(len(key) < _SHORTEST_KEY for key in keys):
        raise UserError(f"a key in {_source(key_file)} is too short; make one with: openssl rand -base64 32")
    return keys


def _cipher(key: str) -> AESGCM:
    return AESGCM(hashlib.sha256(key.encode(errors="replace")).digest())


def _store(path: Path, keyring: _Keyring, key: str) -> None:
    nonce = secrets.token_bytes(_NONCE)
    encrypted = _cipher(key).encrypt(nonce, msgspec.msgpack.encode(keyring), None)
    write_private(path, msgspec.json.encode(_KeyringFile(_FORMAT_VERSION, nonce, encrypted)))


def _load(path: Path, keys: Sequence[str], key_file: Path) -> tuple[_Keyring, str]:
    try:
        if (version := msgspec.json.decode(path.read_bytes(), type=_Version).version) > _FORMAT_VERSION:
            raise newer_format(path, version, _FORMAT_VERSION)
        stored = msgspec.json.decode(path.read_bytes(), type=_KeyringFile)
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(f"cannot read {path}: {error}") from None
    for key in keys:
        try:
            return msgspec.msgpack.decode(_cipher(key).decrypt(stored.nonce, stored.sealed, None), type=_Keyring), key
        except InvalidTag:
            continue
    problem = (
        f"the key in {_source(key_file)} is not the one"
        if keys
        else f"neither {KEY_VARIABLE} nor {key_file} has the key"
    )
    raise UserError(f"{problem} that the spool is encrypted with; nothing was changed")
