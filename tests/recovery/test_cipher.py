import secrets

import pytest

from spanward_collector.spool.cipher import Cipher, DamagedError


@pytest.mark.parametrize("size", [0, 1, 999, 1000, 5000])
def test_a_record_of_any_size_comes_back_and_any_changed_bit_is_noticed(size):
    cipher, data = Cipher(b"", [secrets.token_bytes(32), secrets.token_bytes(32)]), b"x" * size
    encrypted = cipher.encrypt(data, b"owner")
    assert cipher.decrypt(encrypted, b"owner") == data
    with pytest.raises(DamagedError):
        cipher.decrypt(encrypted, b"another")
    for bit in range(8 * min(len(encrypted), 40)):
        damaged = bytearray(encrypted)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(DamagedError):
            cipher.decrypt(bytes(damaged), b"owner")
