"""Finds the names of a value's fields, since a scrub policy goes by them. Libraries are known by their methods."""

import dataclasses
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import ItemsView, Iterable, Mapping, Sequence
from functools import reduce
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import sqlalchemy
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from sqlalchemy.orm import InstanceState


def unpacked(value: Any) -> Any:
    """A record as a mapping, a table as a list of those, an array as a list, and anything else as None."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, ItemsView):
        return dict(value)
    if isinstance(value, Message):
        return MessageToDict(value, preserving_proto_field_name=True)
    if _has(value, "model_dump"):  # pydantic, under the names that frameworks show to a model
        return _with_inner_names(value.model_dump(by_alias=True), value)
    if _has(value, "__fields__", "dict"):
        return _with_inner_names(value.dict(by_alias=True), value)
    if (table := _table(value)) is not None:
        return table
    if (row := _row(value)) is not None:
        return row
    names = _declared_names(type(value))
    return None if names is None else {name: getattr(value, name) for name in names}


def attributes_of(value: Any) -> dict[str, Any]:
    """The public ones of any other object. The standard library's, such as a UUID, are values and have none."""
    kind = type(value)
    if kind.__module__.partition(".")[0] in sys.stdlib_module_names and kind not in (SimpleNamespace, Namespace):
        return {}
    if isinstance(value, BaseException | type):
        return {}
    if isinstance(state := sqlalchemy.inspect(value, raiseerr=False), InstanceState):
        expired = state.expired_attributes.intersection(state.mapper.column_attrs.keys())
        stored = [one.key for one in state.mapper.attrs if one.key in state.dict or one.key in expired]
    else:
        members = [member for base in reversed(kind.__mro__) for member in vars(base).items()]
        slots = [name for name, member in members if isinstance(member, MemberDescriptorType) and hasattr(value, name)]
        stored = [*slots, *getattr(value, "__dict__", ())]
    # `_salary` counts where a property shows it as `salary`.
    public = [name.lstrip("_") for name in stored if name[0] != "_" or _is_property(kind, name.lstrip("_"))]
    return {name: getattr(value, name) for name in public}


def _is_property(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), property)


def _has(value: object, *names: str) -> bool:
    return all(hasattr(type(value), name) for name in names)


def _declared_names(kind: Any) -> Iterable[str] | None:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    names: Iterable[str] | None = getattr(kind, "__struct_fields__", None)  # msgspec
    return names


def _row(value: Any) -> dict[Any, Any] | None:
    if _has(value, "_fields", "_asdict"):  # a named tuple, or SQLAlchemy's
        return _named(value._fields, value)
    if _has(value, "cursor_description"):  # pyodbc's
        return _named([column[0] for column in value.cursor_description], value)
    if isinstance(value, tuple) and _has(value, "__match_args__"):  # such as os.stat_result
        return _named(type(value).__match_args__, value)  # type: ignore[attr-defined]
    if _has(value, "keys", "__getitem__"):  # sqlite3's, asyncpg's or psycopg2's
        names = list(value.keys())
        return _named(names, value if isinstance(value, Sequence) else [value[name] for name in names])
    return dict(value._asdict()) if _has(value, "_asdict") else None


def _named(names: Iterable[Any], values: Iterable[Any]) -> dict[Any, Any]:
    """A join can give two columns one name, which then has a list of their values."""
    by_name = defaultdict(list)
    for name, value in zip(names, values, strict=False):
        outer, *inner = name if isinstance(name, tuple) else [name]  # pandas has names in several levels
        by_name[outer].append(reduce(lambda held, level: {level: held} if level != "" else held, inner[::-1], value))
    return {name: own if own[1:] else own[0] for name, own in by_name.items()}


def _table(value: Any) -> Any:
    if _has(value, "reset_index", "to_frame") and not any(value.index.names):  # a row or a column of pandas
        cells = value.tolist() if _is_numbered(value) else _named(value.index, value)
        return {value.name: cells} if isinstance(value.name, str) else cells
    if _has(value, "reset_index", "index"):
        frame = value.reset_index(allow_duplicates=True) if any(value.index.names) else value
        rows = [_named(frame.columns, row) for row in frame.itertuples(index=False, name=None)]
        return rows if _is_numbered(frame) else _named(frame.index, rows)
    if _has(value, "to_dicts"):  # Polars
        return value.to_dicts()
    if _has(value, "to_frame", "to_list", "name"):
        return {value.name: value.to_list()} if value.name else value.to_list()
    if _has(value, "to_pylist"):  # Arrow
        return value.to_pylist()
    if _has(value, "dtype", "ndim", "tolist"):  # NumPy
        if value.dtype.names:
            return list(value) if value.ndim else {name: value[name] for name in value.dtype.names}
        return value.astype(str).tolist() if value.dtype.kind in "mM" else value.tolist()
    return None


def _is_numbered(frame: Any) -> bool:
    return bool(frame.empty or frame.index.dtype.kind in "iu")


def _with_inner_names(dumped: Any, original: Any) -> Any:
    """Pydantic turns a named tuple inside a model into a plain one."""
    original = original.root if getattr(original, "__pydantic_root_model__", False) else original
    if isinstance(dumped, dict):
        fields = getattr(type(original), "model_fields", {})
        by_alias = {field.serialization_alias: name for name, field in fields.items()}

        def inner(key: Any) -> Any:
            is_mapping = isinstance(original, Mapping)
            return original.get(key) if is_mapping else getattr(original, by_alias.get(key, str(key)), None)

        return {key: _with_inner_names(item, inner(key)) for key, item in dumped.items()}
    if isinstance(dumped, list | tuple) and isinstance(original, Sequence) and len(dumped) == len(original):
        items = list(map(_with_inner_names, dumped, original))
        row = _row(original)
        return items if row is None else _named(row, items) if len(row) == len(items) else row
    return dumped
