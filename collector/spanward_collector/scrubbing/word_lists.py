"""Loads the scrubber's word lists.

Names, places and frequent words are from Faker, and Webster's Second is from `english-words`, both under the MIT
licence. The top-level domains are from tldextract's copy of the Public Suffix List, under the MPL 2.0.

They take some 85 MB once imported. So a short-lived process packs them, and the result is kept in the user's cache
folder.
"""

import hashlib
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

import msgspec

from spanward_collector.scrubbing.cache import cached_on_disk

_PACKER = Path(__file__).with_name("pack_words.py")


@cache
def load_word_lists() -> dict[str, bytes]:
    def pack() -> bytes:
        return subprocess.run([sys.executable, "-P", _PACKER], capture_output=True, check=True).stdout

    source = hashlib.sha256(_PACKER.read_bytes()).hexdigest()
    key = f"words {source} {[*map(version, ('faker', 'english-words', 'tldextract'))]} {sys.byteorder}"
    return msgspec.msgpack.decode(cached_on_disk(key, pack), type=dict[str, bytes])
