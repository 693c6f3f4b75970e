"""The index of the words in a workspace's full chunks, by which runs are searched.

A row holds those words of one chunk that its run had not had before, and goes when the chunk is pruned or deleted.
"""

import re
from collections.abc import Iterable, Iterator

import apsw
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from spanward_processors.otlp.signals import REQUEST_TYPES, Signal, items_in

# Without `secure-delete`, the words of an erased run would stay in the file until their part of the index is merged.
TABLES = """
    CREATE VIRTUAL TABLE words USING fts5(text, detail=none, columnsize=0, tokenize='unicode61 remove_diacritics 2');
    INSERT INTO words (words, rank) VALUES ('secure-delete', 1);
    CREATE TRIGGER chunk_removed AFTER DELETE ON pieces WHEN old.content = 'full' BEGIN
        DELETE FROM words WHERE rowid = old.id;
    END;
    CREATE TRIGGER chunk_pruned AFTER UPDATE OF content ON pieces WHEN new.content != 'full' BEGIN
        DELETE FROM words WHERE rowid = old.id;
    END;
"""
RUNS_WITH_WORD = """
    SELECT started, trace_id FROM words CROSS JOIN pieces ON id = words.rowid CROSS JOIN runs USING (trace_id)
    WHERE words MATCH ?
"""
_OF_A_RUN = "SELECT words.rowid, text FROM pieces CROSS JOIN words ON id = words.rowid WHERE trace_id = ?"

_WINDOW, _LONGEST_WORD = 1 << 17, 64
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Thai, Lao, Japanese, Chinese and Korean, in which each pair of characters counts as a word."""
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+")
_UNSPACED_RUN = re.compile(rf"(?:(?=\w)[{_UNSPACED}])+")


def index_words(connection: apsw.Connection, trace_id: bytes, chunks: Iterable[tuple[int, Signal, bytes]]) -> None:
    """Takes the id, signal and request of some full chunks of one run. Indexing one again adds nothing."""
    rows = dict(connection.execute(_OF_A_RUN, (trace_id,)))
    known = {word for text in rows.values() for word in text.split()}
    for number, signal, request in chunks:
        if number not in rows:
            new = words_in(_texts_in(signal, request)) - known
            connection.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (number, " ".join(new)))
            known |= new
            rows[number] = ""


def terms_of(search: str) -> list[str]:
    """For FTS5, one for each word. They are quoted, so nothing that a user types is an operator."""
    words = words_in([search], with_ends=False)
    return [f'"{word}"' + "*" * (len(word) == 1 and not _WORD.match(word)) for word in sorted(words)]


def words_in(texts: Iterable[str], *, with_ends: bool = True) -> set[str]:
    """`with_ends` adds the last character of unspaced text, so that each of its characters begins a word."""
    words = set[str]()
    for text in _in_windows(texts):
        text = " ".join(set(text.split()))  # most words recur, and this is far quicker than the patterns
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text).lower()
        words.update(_WORD.findall(text))
        for run in () if text.isascii() else _UNSPACED_RUN.findall(text):
            words.update(run[at : at + 2] for at in range(len(run) if with_ends else max(len(run) - 1, 1)))
    return {word[:_LONGEST_WORD] for word in words}


def _in_windows(texts: Iterable[str]) -> Iterator[str]:
    """The event loop gets its turn between two. They overlap, so that each word is whole in one."""
    text = " ".join(texts)
    return (text[start : start + _WINDOW + 8 * _LONGEST_WORD] for start in range(0, len(text), _WINDOW))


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
