"""The `scrub` section of a policy."""

import difflib
import re
from typing import Annotated, Literal, Self

from jsonpath_rfc9535 import JSONPathError
from pydantic import AfterValidator, ByteSize, Field, StringConstraints, model_validator

from spanward_processors.base.settings import Duration, OneOrMore, Settings, Size
from spanward_processors.scrubbing.jsonpath import compile_path, compile_regex
from spanward_processors.scrubbing.recognizers import ALWAYS_ON, RECOGNIZERS
from spanward_processors.scrubbing.rules import Action


def _checked_path(path: str) -> str:
    try:
        compile_path(path)
    except JSONPathError as error:
        raise ValueError(f"expected an RFC 9535 path such as $..fullName: {error}") from None
    return path


def _checked_regex(pattern: str) -> str:
    try:
        compiled = compile_regex(pattern)
    except ValueError as error:
        raise ValueError(f"expected an RE2 pattern, which has no look-around or back-references: {error}") from None
    if compiled.fullmatch(""):
        raise ValueError("the pattern matches the empty text")
    return pattern


def _checked_type(name: str) -> str:
    if not re.fullmatch(r"[A-Z][A-Z0-9_]{0,39}", name):
        raise ValueError("expected a name in capitals, such as EMPLOYEE_ID")
    return name


def _checked_key(key: str) -> str:
    if not any(map(str.isalpha, key)) or len(key) > 64:
        raise ValueError("expected the name of a key, such as member_number")
    return key


def _checked_recognizer(name: str) -> str:
    name = name.upper()
    if name not in RECOGNIZERS and name not in ALWAYS_ON:
        nearest = difflib.get_close_matches(name, RECOGNIZERS, n=1)
        hint = f"did you mean {nearest[0]}?" if nearest else "docs/guide/scrubbing.md lists them"
        raise ValueError(f"there is no recognizer {name}; {hint}")
    return name


MarkerType = Annotated[str, AfterValidator(_checked_type)]
Texts = Annotated[tuple[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)], ...], OneOrMore]
Keys = Annotated[tuple[Annotated[str, AfterValidator(_checked_key)], ...], OneOrMore]


class PathRule(Settings):
    path: Annotated[str, AfterValidator(_checked_path)] = Field(
        description="An RFC 9535 JSONPath. It is tried on every document, however it is nested or encoded."
    )
    action: Action = Field(
        "redact",
        description="`redact` leaves `<TYPE>`, `hash` leaves `<TYPE:hex>`, `remove` takes out the key too.",
    )
    type: MarkerType = Field("REDACTED", description="The name in the marker and in the counts.")
    tool: str | None = Field(None, description="Limits the path to this tool's spans. `*` is a wildcard.")
    attribute: str | None = Field(None, description="Limits the path to this attribute. `*` is a wildcard.")


class PatternRule(Settings):
    type: MarkerType = Field(description="The name in the marker and in the counts.")
    regex: Annotated[str, AfterValidator(_checked_regex)] | None = Field(
        None, description="What to remove, as an RE2 pattern."
    )
    words: Texts = Field((), description="What to remove, as whole words or phrases in any case.")
    context: Texts = Field((), description="If given, one of these words has to stand near the match.")
    action: Literal["redact", "hash"] = Field(
        "redact", description="`redact` leaves `<TYPE>` and `hash` leaves `<TYPE:hex>`."
    )

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.regex) == bool(self.words):
            raise ValueError("expected either `regex` or `words`")
        return self


class NameSettings(Settings):
    enabled: bool = Field(False, description="Find names and places in free text. Needs the `names` extra.")
    model: str = Field(
        "dslim/bert-base-NER",
        description="A token-classification model: its name on the model hub, or a folder.",
    )


class ScrubSettings(Settings):
    paths: Annotated[tuple[PathRule, ...], OneOrMore] = Field(
        (), description="Values to remove by where they stand, on top of the built-in keys and detectors."
    )
    keys: Keys = Field((), description="More sensitive keys. Each is matched in any spelling, at the end of a key.")
    recognizers: Annotated[tuple[Annotated[str, AfterValidator(_checked_recognizer)], ...], OneOrMore] = Field(
        (), description="More of Presidio's recognizers, by the type they find, such as `UK_NHS`."
    )
    patterns: Annotated[tuple[PatternRule, ...], OneOrMore] = Field((), description="Your own patterns and word lists.")
    level: Literal["normal", "strict"] = Field(
        "normal", description="`strict` also removes listed names that stand alone, and more pairs of words."
    )
    keep_types: Annotated[tuple[MarkerType, ...], OneOrMore] = Field(
        (), description="Built-in types that are not removed, such as `PERSON`, `STREET_ADDRESS` or `MEDIA`."
    )
    allow: Texts = Field(
        (), description="Names, and values found by their form, that stay, in any case. `*` is a wildcard."
    )
    allow_keys: Keys = Field((), description="Keys that are not sensitive although they look it.")
    names: NameSettings = Field(NameSettings(), description="Names and places in free text.")
    max_size: Size = Field(ByteSize(4 * 2**20), description="A longer text is replaced whole.")
    max_depth: int = Field(
        12, ge=1, le=32, description="A text with more encodings inside one another is replaced whole."
    )
    timeout: Duration = Field(10.0, gt=0, description="A text that takes longer to scrub is replaced whole.")
