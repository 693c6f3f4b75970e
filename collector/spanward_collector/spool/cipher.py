"""Compresses and encrypts what goes into the spool."""

import hmac
import itertools
import secrets
from collections.abc import Iterable, Sequence

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE, _GENERATION = 12, 2
_UNCOMPRESSED = 0x8000
"""A flag in the generation."""
_LEAST_COMPRESSED = 1000
"""Compressing less takes longer than writing what it saves."""


class DamagedError(Exception):
    pass


class Cipher:
    """Encrypts with the last of the data keys, and decrypts with any. For the event loop's thread only."""

    def __init__(self, hash_secret: bytes, data_keys: Sequence[bytes]) -> None:
        self.scrub_key, self.index_key = (hmac.digest(hash_secret, use, "sha256") for use in (b"scrub", b"index"))
        self._ciphers = [AESGCM(key) for key in data_keys]
        self._generation = len(self._ciphers) - 1
        # Counting on from a random start is safe for far more messages than a random nonce for each.
        self._nonces = itertools.count(secrets.randbits(8 * _NONCE - 1))
        self._compressor, self._decompressor = zstandard.ZstdCompressor(level=-1), zstandard.ZstdDecompressor()

    def encrypt(self, data: bytes, owner: bytes) -> bytes:
        return self.encrypt_all([(data, owner)])[0]

    def encrypt_all(self, owned: Iterable[tuple[bytes, bytes]]) -> list[bytes]:
        """Each comes with its owner, without whom it cannot be decrypted."""
        encrypt, compress, encrypted = self._ciphers[-1].encrypt, self._compressor.compress, []
        of_small, of_large = ((self._generation | flag).to_bytes(_GENERATION) for flag in (_UNCOMPRESSED, 0))
        for generation, data, owner in [
            (of_small, data, owner) if len(data) < _LEAST_COMPRESSED else (of_large, compress(data), owner)
            for data, owner in owned
        ]:
            nonce = next(self._nonces).to_bytes(_NONCE)
            encrypted.append(generation + nonce + encrypt(nonce, data, owner))
        return encrypted

    def decrypt(self, encrypted: bytes, owner: bytes) -> bytes:
        generation, nonce = int.from_bytes(encrypted[:_GENERATION]), encrypted[_GENERATION : _GENERATION + _NONCE]
        try:
            cipher = self._ciphers[generation & ~_UNCOMPRESSED]
            data = cipher.decrypt(nonce, memoryview(encrypted)[_GENERATION + _NONCE :], owner)
            return data if generation & _UNCOMPRESSED else self._decompressor.decompress(data)
        except (InvalidTag, IndexError, ValueError, zstandard.ZstdError):
            raise DamagedError from None

    def index_of(self, subject: str) -> bytes:
        return hmac.digest(self.index_key, subject.encode(errors="replace"), "sha256")[:16]
