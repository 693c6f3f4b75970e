"""Phone numbers, cards, social security numbers, IBANs and IP addresses.

Presidio's validators decide what is real. The patterns are tighter than its own, which take quadratic
time or mistake timestamps, versions and ids for personal data.
"""

import ipaddress
import re
from functools import lru_cache

import phonenumbers

from spanward_processors.scrubbing.detectors import Detector, Passage, any_word, cached, matching
from spanward_processors.scrubbing.presidio import recognizer_module
from spanward_processors.scrubbing.rules import Rule, Stretch

_cached = lru_cache(maxsize=2048)

# A number stands alone unless it is part of a word, a decimal or a longer id.
_ALONE = r"(?<![0-9A-Za-z])(?<![0-9]\.)"
_ENDS = r"(?![0-9A-Za-z]|\.[0-9])"
# The same for triggers, in what Hyperscan can say.
_LEFT = r"(?:^\.?|[^0-9A-Za-z.]|\D\.)"
_RIGHT = r"(?:$|[^0-9A-Za-z])"
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TIMESTAMP = re.compile(r"1[2-9]\d{8}(?:\d{3}){0,3}|(?:19|20)\d\d[01]\d[0-3]\d(?:[ -]?\d{6}(?:\d{3})?)?")
_MEASURES = "id|count|size|bytes|duration|elapsed|[mnu]s|nanos?|ts|timestamp|tokens|offset|seed"
_NAMED_AS_MEASURE = re.compile(rf"(?<![a-z])(?:{_MEASURES})[\W_]{{0,5}}$")
_NAMED_AS_OTHER = re.compile(
    rf"(?<![a-z])(?:{_MEASURES}|order|invoice|sku|isbn|build|time|created|total|amount|version)[\W_]{{0,5}}$"
)
_NOT_DIGITS = re.compile(r"\D")


def _in_uuid(match: re.Match[str]) -> bool:
    uuid = _UUID.search(match.string, max(0, match.start() - 24), match.start() + 36)
    return uuid is not None and uuid.start() <= match.start() < uuid.end()


# Phone numbers

_EXTENSION = r"(?: ?(?:x|ext\.? ?)[0-9]{1,6})?"
_PHONE_TRIGGER = (
    rf"\+\d{{8}}|\d\.\d{{2,4}}\.\d\d|{_LEFT}"
    r"(?:[02-9]\d{6,14}|1\d{6,8}|1\d{10,11}|\d{1,7}[ ()/-]{1,3}\d(?:[ ()./-]{0,3}\d){2,14})"  # no timestamps
    r"(?:$|[^0-9A-Za-z:-]|[xe]|:\D|-[A-Za-z]{3})"
)
_PHONE = (
    r"(?=[+(0-9])(?<![0-9A-Za-z+])(?<![0-9][.-])"
    r"(?P<number>(?:(?:\(\+[0-9]{1,3}\)|\+ ?[0-9]{1,3})[ .-]?|[0-9]{1,4} (?=\())?(?:\([0-9]{1,5}\)[ .-]?)?"
    rf"[0-9](?:(?:[ .]| ?[/-] ?)?[0-9]){{4,14}}){_EXTENSION}{_ENDS}(?![:-][0-9])"
)
_NORTH_AMERICAN_TRIGGER = r"\d{3}[).-][ -]?\d{3}[.-]\d{4}"
_NORTH_AMERICAN_PHONE = re.compile(
    rf"(?=[(0-9]){_ALONE}(?<![0-9A-Z]-)(?:(?:00)?1[ .-]?)?"
    r"(?:\([0-9]{3}\)[ -]?|[0-9]{3}[.-])[0-9]{3}[.-][0-9]{4}"
    rf"{_EXTENSION}{_ENDS}(?!-[0-9])"
)
_PHONE_WORDS = re.compile(
    r"phone|(?<![a-z])(?:tel|tele?fon\w*|mobile?|cell|fax|sms|whats ?app|msisdn|dial|landline)(?![a-z])"
    # Agents call tools and models far more often than people.
    r"|(?<![\w.])(?<!tool )(?<!api )(?<!function )call(?:ed|ing)?(?![\w.]| ?id| took| returned| [a-z]+_[a-z])"
    r"|\b(?:text|reach|ring|contact) (?:me|us|him|her)\b"
)
_NOT_A_PHONE = re.compile(
    r"(?:19|20)\d\d([./-])\d\d?\1\d\d?(?: \d\d)?|\d\d?([./-])\d\d?\2(?:19|20)\d\d(?: \d\d)?|\+?\d+\.\d+"
    r"|\d{1,3}(?:\.\d{1,3}){3}|1[2-9]\d{8}(?:\d{3})?"
)
_REGIONS = recognizer_module("generic.phone_recognizer").PhoneRecognizer.DEFAULT_SUPPORTED_REGIONS
_GROUPED_NATIONAL = re.compile(r"\(?0\d{1,4}\)?(?:[ .-]\d{2,8}){1,4}|\(?[2-9]\d\d\)? \d{3}[ -]\d{4}")


@_cached
def _is_dialable(number: str) -> bool:
    """Whether its form alone says that it is a phone number."""
    try:
        if _NOT_A_PHONE.fullmatch(number):
            return False
        if "+" in number:
            grouped = not number[1:].isdigit() and len(_NOT_DIGITS.sub("", number)) >= 10
            return grouped or phonenumbers.is_possible_number(phonenumbers.parse(number))
        if len(number) < 12 or not _GROUPED_NATIONAL.fullmatch(number):
            return False
        regions = _REGIONS if number.lstrip("(")[0] == "0" else ("US",)
        return any(phonenumbers.is_valid_number(phonenumbers.parse(number, region)) for region in regions)
    except phonenumbers.NumberParseException:
        return False


def _phone(match: re.Match[str], passage: Passage) -> Stretch | None:
    number, american = match["number"], _NORTH_AMERICAN_PHONE.match(match.string, match.start())
    if (american and american.end() == match.end()) or _is_dialable(number):
        return match.span()
    if len(_NOT_DIGITS.sub("", number)) < 7 or _NOT_A_PHONE.fullmatch(number) or _in_uuid(match):
        return None
    before, after = passage.before(match.start()), passage.after(match.end()).partition('"')[0]
    is_named = _PHONE_WORDS.search(before) or _PHONE_WORDS.search(after)
    return match.span() if is_named and not _NAMED_AS_OTHER.search(before) else None


# Payment cards

_cards = recognizer_module("generic.credit_card_recognizer").CreditCardRecognizer()
_CARD_TRIGGER = rf"{_LEFT}(?:(?:[02-9]\d{{11,18}}|1\d{{14}}){_RIGHT}|\d{{4}}[ .-]+\d{{4,6}}[ .-]+\d{{4}})"
_CARD = (
    rf"(?=[0-9]{{4}}){_ALONE}(?=(?P<number>[0-9]{{12,19}}|[0-9]{{4}}(?P<gap>[ .-]|  | - )[0-9]{{4,6}}"
    rf"(?:(?P=gap)[0-9]{{1,5}}){{1,3}}){_ENDS})"
)
_CARD_WORDS = any_word([*_cards.CONTEXT, "debit", "pan", "creditcard", "cardnumber", "ccn"])
_DOUBLED = str.maketrans("0123456789", "0246813579")
_ISSUED = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7]|35|6\d)\d{14}|(?:35|6\d)\d{17}|(?:3[47]\d\d|1800|2131)\d{11}"
    r"|3[0689]\d{12}|(?:50(?:18|20|38)|5893|6304|67(?:59|6[1-3])|0604)\d{8,15}"
)


@_cached
def _passes_luhn(digits: str) -> bool:
    total = sum((digits[::-2] + digits[-2::-2].translate(_DOUBLED)).encode()) - ord("0") * len(digits)
    return len(set(digits)) > 1 and total % 10 == 0


def _card(match: re.Match[str], passage: Passage) -> Stretch | None:
    number, gap, start = match["number"], match["gap"], match.start()
    # The security code or the expiry date may follow like one more group.
    while len(digits := _NOT_DIGITS.sub("", number)) >= 12:
        if _passes_luhn(digits) and not _in_uuid(match):
            before = passage.before(start)
            is_named = _CARD_WORDS.search(before) and not _TIMESTAMP.fullmatch(digits)
            if (is_named or _ISSUED.fullmatch(digits)) and (gap or not _is_measure(before)):
                return start, start + len(number)
        number = number.rpartition(gap or " ")[0]
    return None


def _is_measure(before: str) -> bool:
    return bool(_NAMED_AS_MEASURE.search(before)) and not _CARD_WORDS.search(before[-16:])


# US social security numbers

_ssns = recognizer_module("country_specific.us.us_ssn_recognizer").UsSsnRecognizer()
_SSN_TRIGGER = rf"{_LEFT}\d{{3}}[ .-]?\d\d[ .-]?\d{{4}}{_RIGHT}"
_SSN = (
    rf"(?=[0-9]{{3}}){_ALONE}(?<![0-9]-)"
    r"[0-9]{3}(?P<gap>[ .-]?)[0-9]{2}(?P=gap)[0-9]{4}"
    rf"{_ENDS}(?!-[0-9])"
)
_SSN_WORDS = any_word(["ssn", "social security", "social sec", "ss#", "my social", "taxpayer"])


def _ssn(match: re.Match[str], passage: Passage) -> Stretch | None:
    before = passage.before(match.start())
    if _SSN_WORDS.search(before):
        return match.span() if match["gap"] or not _NAMED_AS_OTHER.search(before) else None
    is_evident = match["gap"] == "-" or (match["gap"] and not _ssns.invalidate_result(match[0]))
    return match.span() if is_evident else None


# IBANs, by Presidio's table of formats

_IBAN_FORMATS = recognizer_module("generic.iban_patterns").regex_per_country
_IBAN_LETTERS = recognizer_module("generic.iban_recognizer").IbanRecognizer.LETTERS
_IBAN_TRIGGER = rf"(?i)(?:^|[^0-9a-z])(?:{'|'.join(_IBAN_FORMATS)})\d\d(?:[ -]?[0-9a-z]){{11}}"
_IBAN = r"(?<![0-9A-Za-z])(?=(?P<code>[A-Za-z]{2}[0-9]{2}(?:[ -]?[0-9A-Za-z]){11,30}(?![0-9A-Za-z])))"
_GROUP_END = re.compile(r"[ -]|$")


@_cached
def _iban_length(code: str) -> int:
    """Words that follow look like more groups, so the first length with the right check digits is the one."""
    for end in _GROUP_END.finditer(code, 15):
        compact = re.sub("[ -]", "", code[: end.start()].upper())
        number = int((compact[4:] + compact[:4]).translate(_IBAN_LETTERS))
        if number % 97 == 1 and re.match(_IBAN_FORMATS.get(compact[:2], "(?!)"), compact):
            return end.start()
    return 0


def _iban(match: re.Match[str], _passage: Passage) -> Stretch | None:
    length = _iban_length(match["code"])
    return (match.start(), match.start() + length) if length else None


# IP addresses

_IPV4 = rf"{_ALONE}[0-9]{{1,3}}(?:\.[0-9]{{1,3}}){{3}}{_ENDS}"
_IPV6_TRIGGER = r"(?i)[0-9a-f]::|::[0-9a-f]|(?::[0-9a-f]{1,4}){6}"
_IPV6 = (
    r"(?<![0-9A-Za-z])(?<![0-9A-Fa-f:]{2}:)(?:[0-9A-Fa-f]{1,4}:|::)(?:[0-9A-Fa-f]{0,4}:){0,7}"
    r"(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9A-Fa-f]{1,4}|(?<=::))(?![0-9A-Za-z_])"
)
_PIN_OR_HEADING = re.compile(r"(?<![\w.])[a-z][\w.-]*(?<!ip)(?<!addr|host)(?<!src|dst)(?<!address)[=~><]=\Z|# \[\Z")
_VERSION_AFTER = re.compile(r" (?:is |was )?(?:installed|released)")
_VERSION_BEFORE = re.compile(
    r"(?:(?<![a-z])(?:versions?|ver|v|release[ds]?|build|firmware|rev|section|chapter|clause|oid)"
    r"(?: is)?[\W_]{0,5}|[a-z][=~<>]=|(?:chrome|safari|firefox|edg|opr)/|(?:upgraded?|bumped) (?:from|to) )$"
)


def _ip(match: re.Match[str], passage: Passage) -> Stretch | None:
    try:
        address = ipaddress.ip_address(match[0])
    except ValueError:
        return None
    if address.is_loopback or address.is_unspecified:
        return None
    if address.version == 4:
        before, after = passage.before(match.start()), passage.after(match.end(), 16)
        is_version = _VERSION_BEFORE.search(before) or _PIN_OR_HEADING.search(before) or _VERSION_AFTER.match(after)
        return None if is_version else match.span()
    # Slices and C++ names, such as `[1::2]` and `Face::add`, are addresses too, but in no range in use.
    return match.span() if not address.is_reserved or "." in match[0] or match[0].count(":") > 4 else None


PERSONAL = (
    Detector(Rule("IBAN_CODE", "iban"), _IBAN_TRIGGER, cached(matching(_IBAN, _iban)), reach=28),
    Detector(Rule("CREDIT_CARD", "card"), _CARD_TRIGGER, cached(matching(_CARD, _card)), reach=28),
    Detector(Rule("US_SSN", "ssn"), _SSN_TRIGGER, cached(matching(_SSN, _ssn)), reach=14),
    Detector(Rule("IP_ADDRESS", "ip"), r"\d\.\d{1,3}\.\d{1,3}\.\d", cached(matching(_IPV4, _ip)), reach=16),
    Detector(Rule("IP_ADDRESS", "ip"), _IPV6_TRIGGER, cached(matching(_IPV6, _ip)), reach=46),
    Detector(Rule("PHONE_NUMBER", "phone"), _NORTH_AMERICAN_TRIGGER, cached(matching(_NORTH_AMERICAN_PHONE)), reach=24),
    Detector(Rule("PHONE_NUMBER", "phone"), _PHONE_TRIGGER, cached(matching(_PHONE, _phone)), reach=32),
)
