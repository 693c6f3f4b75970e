"""Inline images, audio and documents. They cannot be scrubbed, so each becomes a marker with its type and size."""

import base64
import re
from collections.abc import Iterator

from spanward_processors.scrubbing.rules import Edit, Rule

MEDIA = Rule("MEDIA", "inline")
SHORTEST = 128

_SIGNATURES = {
    rb"\x89PNG": "image/png", rb"\xff\xd8\xff": "image/jpeg", rb"GIF8[79]a": "image/gif",
    rb"RIFF....WEBP": "image/webp",
    rb"II\*\x00|MM\x00\*": "image/tiff", rb"....ftyp(?:hei|avif)": "image/heif", rb"....ftyp": "video/mp4",
    rb"\x1aE\xdf\xa3": "video/webm", rb"RIFF....WAVE": "audio/wav", rb"ID3[\x02-\x04]|\xff[\xfb\xf3]": "audio/mpeg",
    rb"OggS": "audio/ogg", rb"fLaC": "audio/flac", rb"%PDF-": "application/pdf", rb"PK\x03\x04": "application/zip",
}  # fmt: skip
_DIGITS = bytes(chr(code).isalnum() or chr(code) in "+/_-" for code in range(256))
"""Marks the digits of base64, because a search for a run of marks is many times as fast as a pattern."""
_START = bytes([True]) * SHORTEST
_RUN = re.compile(r"(?:[A-Za-z0-9+/_-]++|\\++/)*+={0,2}")
_DECLARED = re.compile(r"data:((?:image|audio|video|application)/[\w.+-]{1,80})(?:;[\w=-]{1,40}){0,2};base64,\Z")
_NAMED = re.compile(
    r"""(?:mime_?type|media_type)\\*["']: ?\\*["']((?:image|audio|video)/[\w.+-]{1,40})[^{}]*\Z""", re.I
)
_TEXTUAL = ("json", "xml", "yaml", "urlencoded")


def type_of(data: bytes) -> str:
    return next((kind for start, kind in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), "")


def marker(kind: str, size: int) -> str:
    return f"<{MEDIA.type} {kind} {f'{size / 1e6:.1f}MB' if size >= 1e6 else f'{-(-size // 1000)}kB'}>"


def media_in(text: str) -> Iterator[Edit]:
    """Base64 reads the same inside any number of JSON strings, so nothing has to be decoded first."""
    position, digits = 0, text.encode("ascii", "replace").translate(_DIGITS)
    while (first := digits.find(_START, position)) >= 0:
        start, run = first, _RUN.match(text, first)
        end = position = run.end() if run else first + SHORTEST
        before = text[max(start - 200, 0) : start]
        declared = _DECLARED.search(before) or _NAMED.search(before)
        kind = type_of(base64.urlsafe_b64decode(text[first : first + 16])) or (declared[1] if declared else "")
        if kind and not kind.endswith(_TEXTUAL):
            start -= len(declared[0]) if declared and declared.re is _DECLARED else 0
            yield Edit(start, end, marker(kind, (end - first) * 3 // 4), ((MEDIA.type, MEDIA.name),))
