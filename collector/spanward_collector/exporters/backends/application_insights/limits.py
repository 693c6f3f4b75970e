"""Cuts text to what Application Insights takes. It would refuse a whole item for one field that is too long."""

import zlib
from collections.abc import Mapping

import orjson

ITEM_BYTES = 64_000
"""The published limit. Microsoft's own exporters go beyond it with GenAI content, and so that is counted apart."""

_CONTENT_BYTES = 900_000
_CONTENT_KEYS = {
    "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions", "gen_ai.tool.definitions",
    "gen_ai.tool.call.arguments", "gen_ai.tool.call.result", "gen_ai.evaluation.explanation",
}  # fmt: skip
_VALUE, _CONTENT_VALUE = 8192, 262_144
_LENGTHS = {
    "ai.cloud.role": 256, "ai.cloud.roleInstance": 256, "url": 2048, "data": 8192, "message": 32_768, "stack": 32_768,
}  # fmt: skip
_ID_LENGTHS = {"property": 150, "event": 512, "ai.session.id": 64, "ai.user.id": 128, "ai.user.authUserId": 1024}
_USUAL_LENGTH = 1024
_MEASUREMENT_BYTES = 8000
_LEAST_SHARE = 1024
_MARK = "…"


def limited_fields(fields: Mapping[str, str], room: int) -> dict[str, str]:
    """Those that are not empty, each within its length in the schema, and together within `room` bytes."""
    return _fitted({key: _cut(text, _LENGTHS.get(key, _USUAL_LENGTH)) for key, text in fields.items() if text}, room)


def limited_properties(properties: Mapping[str, str], room: int) -> dict[str, str]:
    """Content comes last, because the service cuts the stored bag at its end: token counts must not go with it."""
    plain = {
        limited_id("property", key): _cut(text, _VALUE)
        for key, text in properties.items()
        if key and key not in _CONTENT_KEYS
    }
    content = {key: _cut(text, _CONTENT_VALUE) for key, text in properties.items() if key in _CONTENT_KEYS}
    return _fitted(plain, room) | _fitted(content, _CONTENT_BYTES)


def limited_id(kind: str, text: str) -> str:
    """Names and ids that differ only beyond the cut stay distinct."""
    length = _ID_LENGTHS[kind]
    return text if _cut(text, length) == text else f"{_cut(text, length - 8)}{zlib.crc32(text.encode()):08x}"


def limited_measurements(numbers: Mapping[str, float]) -> dict[str, float]:
    """The first of them, as far as there is room."""
    kept, room = {}, _MEASUREMENT_BYTES
    for key, number in numbers.items():
        if (room := room - size_of({(name := limited_id("property", key)): number})) < 0:
            break
        if name:
            kept[name] = number
    return kept


def size_of(value: object) -> int:
    return len(orjson.dumps(value))


def _fitted(texts: dict[str, str], room: int) -> dict[str, str]:
    """Short texts stay whole, and long ones share the room that is left. Only of very many are some left out."""
    if size_of(texts) <= room:
        return texts
    fitted = {}
    for place, key in enumerate(sorted(texts, key=lambda key: size_of({key: texts[key]}))):
        text, share = texts[key], max(room // (len(texts) - place), _LEAST_SHARE)
        while (size := size_of({key: text})) > share:
            text = text[: len(text) * share // size - 2] + _MARK
        if (room := room - size) < 0:
            break
        fitted[key] = text
    return fitted


def _cut(text: str, length: int) -> str:
    """Lengths are counted in UTF-16, where an emoji is two."""
    if 2 * len(text) <= length or len(units := text[: length + 1].encode("utf-16-le")) <= 2 * length:
        return text
    return units[: 2 * (length - 1)].decode("utf-16-le", errors="ignore") + _MARK
