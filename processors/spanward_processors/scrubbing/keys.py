"""Which keys are sensitive, in any spelling."""

import re
from collections.abc import Collection, Iterable
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from spanward_processors.scrubbing.people.words import FAMILY_NAME, FULL_NAME, GIVEN_NAME, PERSON, STREET_ADDRESS
from spanward_processors.scrubbing.rules import Rule


class Extent(Enum):
    """How far a value without quotes goes."""

    WORD = auto()
    PHRASE = auto()
    LINE = auto()
    NAME = auto()


class KeyRule(NamedTuple):
    rule: Rule
    extent: Extent = Extent.PHRASE
    is_exact: bool = False
    """A path named the key, so no guessing at what it means or whether the value matters."""


PIN = Rule("PASSWORD", "key:pin")
TOKEN = Rule("SECRET", "key:token")
AUTHORIZATION = Rule("SECRET", "key:authorization")
_ADDRESS, _POSTCODE = Rule(STREET_ADDRESS, "key:address"), Rule(STREET_ADDRESS, "key:postcode")
_LOGIN_OR_NAME = KeyRule(FULL_NAME, Extent.WORD)
_NAME_OR_FILE = KeyRule(GIVEN_NAME, Extent.WORD)
_BORN_IN_OTHER_LANGUAGES = KeyRule(Rule("DATE_OF_BIRTH", "key:date_of_birth_translated"))

# How a sensitive key ends. A space stands for any joint between words, or none.
_ENDINGS = {
    KeyRule(Rule("PASSWORD", "key:password"), Extent.WORD): (
        "password|passwort|passwd|pass phrase|pass code|pwd|otp|totp|(?:db|user|smtp|mail|admin|ftp|redis|proxy) pass"
        "|kennwort|mot de passe|contraseña|contrasena|senha|wachtwoord"
    ),
    KeyRule(PIN, Extent.WORD): "pin|pin code",
    KeyRule(Rule("API_KEY", "key:api_key"), Extent.WORD): (
        "(?:api|access|account|app|auth|client|consumer|encryption|functions|license|master|secret|shared"
        "|signing|subscription|openai|anthropic|stripe) key"
    ),
    KeyRule(Rule("PRIVATE_KEY", "key:private_key"), Extent.WORD): "(?:private|priv|ssh) key",
    KeyRule(Rule("SECRET", "key:secret"), Extent.WORD): (
        "secret|credential|jwt|basic auth|(?:access|api|auth|bearer|refresh|session) token|secret key base"
    ),
    KeyRule(TOKEN, Extent.WORD): "token",
    KeyRule(AUTHORIZATION, Extent.LINE): "authori[sz]ation|cookie|(?:seed|recovery) phrase",
    KeyRule(Rule("US_SSN", "key:ssn")): "ssn|social security",
    KeyRule(Rule("DATE_OF_BIRTH", "key:date_of_birth")): "date of birth|birth date|birthday|dob",
    _BORN_IN_OTHER_LANGUAGES: (
        "geburtsdatum|geboortedatum|date de naissance|fecha (?:de )?nacimiento|data d[ie] nasci(?:ta|mento)"
        "|data urodzenia|födelsedatum|fødselsdato"
    ),
    KeyRule(
        Rule("CREDIT_CARD", "key:card")
    ): "(?:credit|debit) card|(?:card|cc) (?:number|num|no)|cvv|cvc|security code",
    KeyRule(Rule("BANK_ACCOUNT", "key:bank_account")): "(?:account|routing) (?:number|no)",
    KeyRule(Rule("IBAN_CODE", "key:iban")): "iban",
    KeyRule(Rule("ID_NUMBER", "key:id_number")): "passport|(?:national|tax) id|drivers? licen[cs]e",
    KeyRule(GIVEN_NAME, Extent.NAME): (
        "(?:first|given|fore) name|first nm|vorname|prénom|prenom|voornaam|primeiro nome|primer nombre"
        "|imię|imie|förnamn|fornavn|etunimi|jméno|keresztnév|prenume"
    ),
    KeyRule(FAMILY_NAME, Extent.NAME): (
        "(?:last|family|sur|maiden) name|nachname|familienname|nom de famille|apellido|cognome|achternaam|sobrenome"
        "|nazwisko|last nm|lname|efternamn|e[ft]ternavn|sukunimi|příjmení|vezetéknév|soyad"
    ),
    KeyRule(FULL_NAME, Extent.NAME): (
        "(?:full|middle|legal|real|preferred|customer|person|passenger|travell?er|guest|patient|employee|contact"
        "|recipient|holder|cardholder|applicant|candidate|student|beneficiary|payee|cust|pax|spouse) name"
        "|mname|name on card|kundenname|nom complet|nombre completo|nome completo"
    ),
    _NAME_OR_FILE: "fname|nick name",
    _LOGIN_OR_NAME: "(?:user|author|owner|sender|member|billing|shipping) name",
    KeyRule(_ADDRESS): (
        "address|address line|addr|street|street name|street line|stra(?:ß|ss)e|anschrift|adresse|adres"
        "|direcci(?:ó|o)n|calle|indirizzo|endere(?:ç|c)o|straat|rue"
    ),
    KeyRule(_POSTCODE): "zip|(?:zip|post|postal) code|plz|postleitzahl|code postal|c(?:ó|o)digo postal",
}
KEY_TYPES = frozenset(key.rule.type for key in _ENDINGS)

_QUALIFIERS = (
    r"(?: (?:value|hash|confirm|confirmation|number|num|no|header|string|plain|raw|b 64|base 64|\d{1,4})){0,2}"
)
_HARMLESS = re.compile(
    r"(?:\b(?:first|last|per|max|min|num|next|page|pagination|continuation|cancellation|sync|[be]os|pad"
    r"|unk|sep|cls|mask|stop|start|end|input|output|prompt|completion|total|unexpected|invalid) token"
    r"|\b(?:prior|pre) authori[sz]ation|\b(?:has|is|use|allow|with|requires?) (?:password|credentials|secret))$"
)
_PLACEHOLDER = re.compile(r"(?:Bearer|Basic|Token) (?:\$\{\w+\}?|\$[A-Z_]+|\{+ ?[\w.]+ ?\}+|<[A-Z_ -]+>)")
_NAME = re.compile(r"[^\W\d_](?:[^\W\d_]|[\u0300-\u036f\u0900-\u0eff ,'’-]|\.(?![a-z])){0,99}")
_DECORATION = re.compile(r"</?[a-z]{1,6}>|[\0\t\u200b-\u200f\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]")
_NO_NAME = re.compile(r"(?i)str(?:ing)?|null|none|nil|n/a|true|false|unknown|required|text|.*name|user|assistant|tool")
_SENTENCE = re.compile(r"(?:^| )(?:[Tt]he|is|of|must|not|cannot|[Yy]our) [a-z]| (?i:inc|corp|ltd|llc|gmbh)\.?$")
"""A description, an error message or a firm, where a name would stand."""
_STREET_LINE = re.compile(
    r"(?=[^@/=]{0,200}$)(?!.*::)(?=.*[^\W\d_]{2})"
    r"(?:.*\d.* |.* .*\d|[^\Wa-z\d_]\w+ [^\Wa-z_]|\w+(?:stra(?:ß|ss)e|weg|straat)|.*[\u3040-\u9fff]{3}).*",
    re.DOTALL,
)
_POSTCODE_FORM = re.compile(r"(?=.*\d)[A-Za-z\d -]{4,10}")
_JOINT = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z0-9])|(?<=[A-Z])(?=[A-Z][a-z]{2}|[0-9])")
_LONGEST_KEY = 96
_SCHEMA_WORD = re.compile(r"type|title|description|format|pattern|anyOf|items|nullable|m..Length|writeOnly|\$ref")

COUNT_KEY = re.compile(r"spanward\..*|(?:gen_ai|llm|ai)\.(?:\w+\.)?(?:\w*usage|token_count)\..*")
"""Attributes whose numbers are not read: token counts, and the gateway's own."""
CONVENTION_KEY = re.compile(
    rf"{COUNT_KEY.pattern}|microsoft\.custom_event\.name"
    r"|(?:gen_ai|llm|ai|tool|agent|service|session|telemetry|openinference|traceloop|error|exception|event)"
    r"\.(?:\w+\.){0,2}(?:id|name|model|model_name|type|kind|system|provider|version)"
)
"""Attributes that describe a run rather than its content. `$..name` does not mean `tool.name`."""


@lru_cache(maxsize=2048)
def words_of(key: str) -> str:
    """`x-api-key`, `X_API_KEY` and `xApiKey` are all `x api key`."""
    return _JOINT.sub(" ", key).strip().lower()


class SensitiveKeys:
    def __init__(
        self, own: Iterable[str], allowed: Iterable[str], kept_types: Collection[str], *, is_for_models: bool
    ) -> None:
        self._kept_types = kept_types
        self._is_for_models = is_for_models
        endings = {KeyRule(Rule("REDACTED", f"key:{key}")): words_of(key) for key in own} | _ENDINGS
        # Tokens in the plural are a model's, unless a word before them says otherwise.
        forms = {key: f"(?:{ending}){'' if ending == 'token' else 's?'}" for key, ending in endings.items()}
        self.spellings = f"(?:{'|'.join(forms.values())}){_QUALIFIERS}_*".replace(" ", "[ _.-]*")
        """A pattern for the end of every sensitive key, as it stands in a text."""
        # A short ending must be a word of its own; `PGPASSWORD` and `mysecret` need no joint.
        self._patterns = {
            key: re.compile(rf"(?:\b|(?=passw|secret|apikey|token)){form}{_QUALIFIERS}$".replace(" ", " ?"))
            for key, form in forms.items()
        }
        self._allowed = tuple(f" {words_of(key)}" for key in allowed)
        self._cached = lru_cache(maxsize=4096)(self._classify)

    def rule_for(self, key: str) -> KeyRule | None:
        return self._cached(key[-_LONGEST_KEY:])

    def _classify(self, key: str) -> KeyRule | None:
        words = words_of(key)
        if f" {words}".endswith(self._allowed) or key in ("PWD", "OLDPWD"):
            return None
        found = next((rule for rule, pattern in self._patterns.items() if pattern.search(words)), None)
        if found and (
            found.rule.type in self._kept_types or (self._is_for_models and found == _BORN_IN_OTHER_LANGUAGES)
        ):
            return None
        is_guess = found is not None and found.rule.name in ("key:token", "key:authorization", "key:password")
        return None if is_guess and _HARMLESS.search(words) else found


def is_schema(keys: Iterable[str]) -> bool:
    """Whether these are the keys of a JSON Schema. The definition of a parameter named `password` is no secret."""
    return all(map(_SCHEMA_WORD.fullmatch, keys))


def is_worth_hiding(key: KeyRule, value: str) -> bool:
    """A model's tokens, and counts of them, share a name with secrets."""
    if key.rule == TOKEN:
        return len(value) >= 6 and not value[0].isspace() and not re.fullmatch(r"[0-9]+\.[0-9e-]+", value)
    if key.rule == PIN:  # and not a pin of a chip or a map
        return value.isdigit() and len(value) >= 4
    if key.rule.type == PERSON:
        value = _DECORATION.sub(" ", value)
        if key == _NAME_OR_FILE:
            return is_name(value) and not value.islower()
        return is_name(value) and (key != _LOGIN_OR_NAME or (" " in value and not value.islower()))
    if key.rule.type == STREET_ADDRESS:
        return (_POSTCODE_FORM if key.rule == _POSTCODE else _STREET_LINE).fullmatch(value) is not None
    return bool(value) and not (key.rule == AUTHORIZATION and _PLACEHOLDER.fullmatch(value))


def is_name(value: str) -> bool:
    value = value.strip()
    return (
        bool(_NAME.fullmatch(value))
        and value.count(" ") < 7
        and not (_NO_NAME.fullmatch(value) or _SENTENCE.search(value))
    )


def is_about_people(key: KeyRule) -> bool:
    """Such a key takes a text only. An object under it is left to its own keys, and a list is read item by item."""
    return not key.is_exact and key.rule.type in (PERSON, STREET_ADDRESS)
