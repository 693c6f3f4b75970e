"""Loads names from Faker and English words from Webster's Second. Both packages are under the MIT licence.

They take some 60 MB once imported, and a second to read. So a short-lived process packs them, and the result is
kept in the user's cache folder.
"""

import importlib
import os
import pkgutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import msgspec

from spanward_processors.scrubbing.people.words import packed

_FORMAT = 1
_decode = msgspec.msgpack.Decoder(list[bytes]).decode


@cache
def load_word_lists() -> list[bytes]:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "spanward")  # noqa: PTH111
    file = folder / f"words-{_FORMAT}-{version('faker')}-{version('english-words')}-{sys.byteorder}"
    with suppress(OSError, msgspec.DecodeError):
        return _decode(file.read_bytes())
    data = subprocess.run([sys.executable, "-P", "-m", __name__], capture_output=True, check=True).stdout
    with suppress(OSError):  # a service may have no home, and a file that is cut short does not decode
        folder.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    return _decode(data)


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
