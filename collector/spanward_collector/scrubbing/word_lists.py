"""Loads names from Faker and English words from Webster's Second. Both packages are under the MIT licence.

They take some 60 MB once imported, and a second to read. So a short-lived process packs them, and the result is
kept in the user's cache folder.
"""

import importlib
import pkgutil
import subprocess
import sys
from functools import cache
from importlib.metadata import version

import msgspec

from spanward_collector.scrubbing.cache import cached_on_disk
from spanward_processors.scrubbing.people.words import packed

_FORMAT = 1


@cache
def load_word_lists() -> list[bytes]:
    def pack() -> bytes:
        return subprocess.run([sys.executable, "-P", "-m", __name__], capture_output=True, check=True).stdout

    key = f"words {_FORMAT} {version('faker')} {version('english-words')} {sys.byteorder}"
    return msgspec.msgpack.decode(cached_on_disk(key, pack), type=list[bytes])


def _main() -> None:
    from english_words import get_english_words_set
    from faker.providers import person
    from faker.providers.person import en_US

    names = {"first": set[str](), "last": set[str]()}
    for locale in pkgutil.iter_modules(person.__path__, f"{person.__name__}."):
        provider = importlib.import_module(locale.name).Provider
        for attribute in dir(provider):
            listed, kind = getattr(provider, attribute), "first" if "first" in attribute else "last"
            if kind in attribute and "names" in attribute and isinstance(listed, tuple | list | dict | set):
                names[kind].update(name for name in listed if isinstance(name, str))
    ordinary = (word for word in get_english_words_set(["web2"]) if word.islower())
    lists = names["first"], names["last"], ordinary, en_US.Provider.last_names
    sys.stdout.buffer.write(msgspec.msgpack.encode([packed(one) for one in lists]))


if __name__ == "__main__":
    _main()
