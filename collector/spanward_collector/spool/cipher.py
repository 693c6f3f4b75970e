"""Compresses and encrypts what goes into the spool."""

import hmac
import secrets
from collections.abc import Sequence
from itertools import count

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE, _GENERATION = 12, 2
_UNCOMPRESSED = 0x8000
"""A flag in the generation, which is then authenticated with the owner."""
_LEAST_COMPRESSED = 1000
"""Compressing less takes longer than writing what it saves."""


class DamagedError(Exception):
    pass


class Cipher:
    """Encrypts with the last of the data keys, and decrypts with any. For the event loop's thread only."""

    def __init__(self, hash_secret: bytes, data_keys: Sequence[bytes]) -> None:
        self.scrub_key, self.index_key = (hmac.digest(hash_secret, use, "sha256") for use in (b"scrub", b"index"))
        self._ciphers = [AESGCM(key) for key in data_keys]
        generation = len(self._ciphers) - 1
        self._of_small, self._of_large = ((generation | flag).to_bytes(_GENERATION) for flag in (_UNCOMPRESSED, 0))
        # Counting on from a random start is safe for far more messages than a random nonce for each.
        self._nonces = count(secrets.randbits(8 * _NONCE - 1))
        self._compressor, self._decompressor = zstandard.ZstdCompressor(level=-1), zstandard.ZstdDecompressor()

    def encrypt(self, data: bytes, owner: bytes) -> bytes:
        """It cannot be decrypted without its owner."""
        nonce, encrypt = next(self._nonces).to_bytes(_NONCE), self._ciphers[-1].encrypt
        if len(data) < _LEAST_COMPRESSED:
            return self._of_small + nonce + encrypt(nonce, data, self._of_small + owner)
        return self._of_large + nonce + encrypt(nonce, self._compressor.compress(data), owner)

    def decrypt(self, encrypted: bytes, owner: bytes) -> bytes:
        header, nonce = encrypted[:_GENERATION], encrypted[_GENERATION : _GENERATION + _NONCE]
        generation, ciphertext = int.from_bytes(header), memoryview(encrypted)[_GENERATION + _NONCE :]
        try:
            cipher = self._ciphers[generation & ~_UNCOMPRESSED]
            if generation & _UNCOMPRESSED:
                return cipher.decrypt(nonce, ciphertext, header + owner)
            return self._decompressor.decompress(cipher.decrypt(nonce, ciphertext, owner))
        except (InvalidTag, IndexError, ValueError):
            raise DamagedError from None

    def index_of(self, subject: str) -> bytes:
        return hmac.digest(self.index_key, subject.encode(errors="replace"), "sha256")[:16]
