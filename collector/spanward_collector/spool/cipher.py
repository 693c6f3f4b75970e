"""Compresses and encrypts what goes into the spool."""

import hmac
import itertools
import secrets
from collections.abc import Iterable, Sequence

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE, _GENERATION = 12, 2


class DamagedError(Exception):
    pass


class Cipher:
    """Encrypts with the last of the data keys, and decrypts with any. For the event loop's thread only."""

    def __init__(self, hash_secret: bytes, data_keys: Sequence[bytes]) -> None:
        self.scrub_key, self.index_key = (hmac.digest(hash_secret, use, "sha256") for use in (b"scrub", b"index"))
        self._ciphers = [AESGCM(key) for key in data_keys]
        self._generation = (len(self._ciphers) - 1).to_bytes(_GENERATION)
        # Counting on from a random start is safe for far more messages than a random nonce for each.
        self._nonces = itertools.count(secrets.randbits(8 * _NONCE - 1))
        self._compressor, self._decompressor = zstandard.ZstdCompressor(level=-1), zstandard.ZstdDecompressor()

    def encrypt(self, data: bytes, owner: bytes) -> bytes:
        return self.encrypt_all([(data, owner)])[0]

    def encrypt_all(self, owned: Iterable[tuple[bytes, bytes]]) -> list[bytes]:
        """Each comes with its owner, without whom it cannot be decrypted."""
        encrypt, encrypted = self._ciphers[-1].encrypt, []
        for data, owner in [(self._compressor.compress(data), owner) for data, owner in owned]:
            nonce = next(self._nonces).to_bytes(_NONCE)
            encrypted.append(self._generation + nonce + encrypt(nonce, data, owner))
        return encrypted

    def decrypt(self, encrypted: bytes, owner: bytes) -> bytes:
        view = memoryview(encrypted)
        try:
            cipher = self._ciphers[int.from_bytes(view[:_GENERATION])]
            nonce, ciphertext = view[_GENERATION : _GENERATION + _NONCE], view[_GENERATION + _NONCE :]
            return self._decompressor.decompress(cipher.decrypt(nonce, ciphertext, owner))
        except (InvalidTag, IndexError, ValueError):
            raise DamagedError from None

    def index_of(self, subject: str) -> bytes:
        return hmac.digest(self.index_key, subject.encode(errors="replace"), "sha256")[:16]
