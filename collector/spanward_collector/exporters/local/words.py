"""The index of the words in a workspace's full chunks, by which runs are searched.

It lists the words of each chunk that its run had not had before, in a few rows by their first letter. A search reads
all the rows for one letter. An inverted index would read less, but to delete a run from one rewrites pages all over the
file, for which a full disk has no room.
"""

import re
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from itertools import accumulate
from unicodedata import normalize

import apsw
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from spanward_processors.otlp.signals import REQUEST_TYPES, Signal, items_in

_BUCKETS, _BUCKET_SIZE = 16, 1 << 48
"""A row's id is its bucket times that size, plus the id of its chunk."""
_ROWS_OF = ", ".join(f"{{0}}.id + {bucket * _BUCKET_SIZE}" for bucket in range(_BUCKETS))
TABLES = f"""
    CREATE TABLE words (id INTEGER PRIMARY KEY, trace_id BLOB NOT NULL, listed BLOB NOT NULL);
    CREATE TRIGGER chunk_removed AFTER DELETE ON pieces WHEN old.content = 'full' BEGIN
        DELETE FROM words WHERE id IN ({_ROWS_OF.format("old")});
    END;
    CREATE TRIGGER chunk_pruned AFTER UPDATE OF content ON pieces WHEN new.content != 'full' BEGIN
        DELETE FROM words WHERE id IN ({_ROWS_OF.format("old")});
    END;
"""
RUNS_WITH_WORD = """
    SELECT DISTINCT started, trace_id FROM words CROSS JOIN runs USING (trace_id)
    WHERE id BETWEEN ? AND ? AND instr(listed, ?)
"""
_OF_A_RUN = f"""
    SELECT listed FROM pieces CROSS JOIN words ON words.id IN ({_ROWS_OF.format("pieces")})
    WHERE pieces.trace_id = ? AND +content = 'full'
"""
"""Without the plus, SQLite would go through every full chunk by the index of ages."""

_WINDOW, _LONGEST_WORD, _MOST_TERMS = 1 << 15, 64, 100
_LEAST_ROOM, _BYTES_FOR_A_BYTE = 32_000, 10
_PAUSE_SECONDS = 0.002
_MOST_WORDS = 40_000
"""Of one chunk. Only random data has more, and reading on would hold up checkpoints."""
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_ACCENT = re.compile("[\u0300-\u036f]")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Thai, Lao, Japanese, Chinese and Korean, in which each pair of characters counts as a word."""
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+")
_UNSPACED_RUN = re.compile(rf"(?:(?=\w)[{_UNSPACED}])+")


def index_words(connection: apsw.Connection, trace_id: bytes, chunks: Iterable[tuple[int, Signal, bytes]]) -> None:
    """Takes the id, signal and request of some full chunks of one run. Indexing one again adds nothing."""
    known = _known_words(connection, trace_id)
    for number, signal, request in chunks:
        new, by_bucket = _words_in(_texts_in(signal, request)) - known, defaultdict[int, list[str]](list)
        for word in _within(_LEAST_ROOM + len(request) // _BYTES_FOR_A_BYTE, new):
            by_bucket[_bucket_of(word)].append(word)
        rows = [(first + number, trace_id, f" {' '.join(own)} ".encode()) for first, own in by_bucket.items()]
        connection.executemany("INSERT OR IGNORE INTO words VALUES (?, ?, ?)", rows)
        known |= new


def terms_of(search: str) -> list[tuple[int, int, bytes]]:
    """The parameters of `RUNS_WITH_WORD` for each word. A search that has only punctuation finds nothing."""
    words = sorted(_words_in([search], with_ends=False))[:_MOST_TERMS] or search.split()[:1]
    ends = ("" if len(word) == 1 and _UNSPACED_RUN.match(word) else " " for word in words)
    return [
        (first := _bucket_of(word), first + _BUCKET_SIZE - 1, f" {word}{end}".encode())
        for word, end in zip(words, ends, strict=True)
    ]


def _known_words(connection: apsw.Connection, trace_id: bytes) -> set[str]:
    """The first of them. Reading them all for each chunk would take a long run ever longer."""
    known = set[str]()
    with closing(connection.execute(_OF_A_RUN, (trace_id,))) as rows:
        for (listed,) in rows:
            known.update(listed.decode().split())
            if len(known) > _MOST_WORDS:
                break
    return known


def _within(room: int, words: set[str]) -> Iterable[str]:
    """Random data would take twice its size here. Words of letters come first, and of those the short ones."""
    if sum(map(len, words)) + len(words) <= room:
        return words
    best = sorted(sorted(words, key=len), key=str.isalpha, reverse=True)
    return best[: bisect_right(list(accumulate(len(word) + 1 for word in best)), room)]


def _bucket_of(word: str) -> int:
    """Its first row's id."""
    return ord(word[0]) % _BUCKETS * _BUCKET_SIZE


def _words_in(texts: Collection[str], *, with_ends: bool = True) -> set[str]:
    """`with_ends` adds the last character of unspaced text, so that each of its characters begins a word."""
    words = set[str]()
    for text in _in_windows(texts):
        text = " ".join(set(text.split()))  # most words recur, and this is far quicker than the patterns
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text).casefold()
        if not text.isascii():
            text = normalize("NFC", _ACCENT.sub("", normalize("NFKD", text)))
        words.update([word[:_LONGEST_WORD] for word in _WORD.findall(text)])
        for run in () if text.isascii() else _UNSPACED_RUN.findall(text):
            words.update(run[at : at + 2] for at in range(len(run) if with_ends else max(len(run) - 1, 1)))
        if len(words) > _MOST_WORDS:
            break
    return words


def _in_windows(texts: Collection[str]) -> Iterator[str]:
    """They overlap, so that each word is whole in one. The pause between two leaves the interpreter to checkpoints."""
    short = " ".join(text for text in texts if len(text) <= _WINDOW)
    for text in (short, *(text for text in texts if len(text) > _WINDOW)):
        for start in range(0, len(text), _WINDOW):
            if start:
                time.sleep(_PAUSE_SECONDS)
            yield text[start : start + _WINDOW + 8 * _LONGEST_WORD]


def _texts_in(signal: Signal, request: bytes) -> set[str]:
    texts, values = set[str](), list[AnyValue]()
    for item in (item for items in items_in(REQUEST_TYPES[signal].FromString(request)) for item in items):
        if signal is Signal.LOGS:
            values.append(item.body)
        else:
            texts |= {item.name, item.status.message}
        for holder in (item, *getattr(item, "events", ())):
            values += [pair.value for pair in holder.attributes]
    for value in values:
        match value.WhichOneof("value"):
            case "string_value":
                texts.add(value.string_value)
            case "int_value":
                texts.add(str(value.int_value))
            case "array_value":
                values += value.array_value.values
            case "kvlist_value":
                values += [pair.value for pair in value.kvlist_value.values]
    return texts
