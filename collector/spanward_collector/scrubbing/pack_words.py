"""A script that writes the word lists to standard output, each as the sorted CRC-32s of its folded entries."""

import gc
import importlib
import pkgutil
import sys
import zlib
from array import array
from collections.abc import Iterable
from itertools import chain, filterfalse
from typing import Any

import msgspec

from spanward_processors.scrubbing.people.words import folded

_LANGUAGES = ("da_DK", "de_DE", "es_ES", "fr_FR", "it_IT", "nl_NL", "pl_PL", "ru_RU")


def _provider(name: str) -> Any:
    return importlib.import_module(f"faker.providers.{name}").Provider


def _names() -> dict[str, set[str]]:
    names = {"first": set[str](), "last": set[str]()}
    for locale in pkgutil.iter_modules(importlib.import_module("faker.providers.person").__path__):
        for attribute, listed in vars(_provider(f"person.{locale.name}")).items():
            kind = "first" if "first" in attribute else "last"
            if kind in attribute and "names" in attribute and isinstance(listed, tuple | list | dict | set):
                names[kind].update(name for name in listed if isinstance(name, str))
    return names


def _places() -> list[str]:
    """Countries, capitals, states and some large towns, by their first two words."""
    places = [*_provider("address.en_US").states, *_provider("address.en").countries]
    places += (town for _, _, town, *_ in _provider("geo").land_coords)
    for country in _provider("date_time").countries:
        places += country.name, country.capital, *(zone.rpartition("/")[2] for zone in country.timezones)
    return [" ".join(place.replace("_", " ").split()[:2]) for place in places]


def _top_level_domains() -> set[str]:
    """In their own script, and as ASCII writes them."""
    from tldextract import TLDExtract

    suffixes = TLDExtract(suffix_list_urls=(), cache_dir=None).tlds  # the bundled list: nothing is fetched
    labels = {suffix.rpartition(".")[2] for suffix in suffixes}
    return labels | {f"xn--{label.encode('punycode').decode()}" for label in labels if not label.isascii()}


def _packed(words: Iterable[str]) -> bytes:
    entries = folded("\n".join(words)).encode().split(b"\n")
    return array("I", sorted(map(zlib.crc32, entries))).tobytes()


def _main() -> None:
    gc.disable()  # it would take a third of the time
    from english_words import get_english_words_set

    names = _names()
    dictionary = "\n".join(get_english_words_set(["web2"])).split()  # in one piece of memory, it is read much faster
    american, english = _provider("person.en_US"), _provider("lorem.en_US")
    lists = {
        "given names": names["first"],
        "surnames": names["last"],
        "common names": [*american.first_names, *american.last_names],
        "dictionary": filter(str.islower, dictionary),
        "proper nouns": filterfalse(str.islower, dictionary),
        "frequent words": chain(english.word_list, *english.parts_of_speech.values()),
        "foreign words": chain.from_iterable(_provider(f"lorem.{one}").word_list for one in _LANGUAGES),
        "places": _places(),
        "top-level domains": _top_level_domains(),
    }
    sys.stdout.buffer.write(msgspec.msgpack.encode({name: _packed(words) for name, words in lists.items()}))


if __name__ == "__main__":
    _main()
