"""Finds names outside the Latin script, after an introduction or a greeting or before an honorific."""
# ruff: noqa: RUF001

import regex

from spanward_processors.scrubbing.detectors import Detector, matching
from spanward_processors.scrubbing.people.words import NAME, NAME_IN_PROSE

_ARABIC, _HEBREW, _INDIC = r"[\p{Arabic}&&\w]", r"[\p{Hebrew}&&\w]", r"[\u0900-\u0dff&&\w]"
_CASELESS = r"[\p{Lo}\p{M}ー]{1,20}+"
_END = r"(?=\s*+(?:[^\w\s]|$))"
# Each begins with its fixed words, even those that follow the name, which makes the search many times as fast.
_FORMS = (
    rf"(?:[Мм]еня зовут|[Мм]ене звати|[Μμ]ε λένε|[Οο]νομάζομαι|Уважаем(?:ый|ая)) (?P<name>{NAME})",
    rf"(?:Здравствуйте|Спасибо|Привет|Добрый день|Дякую), (?P<name>{NAME})(?=[!.,])",
    rf"(?:我叫|我的名字[是叫]|姓名[是:] ?)(?![了你他她车])(?P<name>\p{{Han}}{{2,4}}){_END}",
    r"(?:私の名前は|名前は|氏名[は:] ?)、?(?P<name>[\p{Han}\p{Katakana}ー・]{1,12}(?: \p{Han}{1,4})?)(?=です|と)",
    r"(?:様(?![式子々])|さ(?=ん)|と(?=申します))(?<=(?<![\p{Han}お])(?P<name>\p{Han}{2,5}).)",
    r"(?:先生|女士)(?=[,!:]|您好)(?<=(?<!\p{Han})(?![各这那位你您])(?P<name>\p{Han}{1,3})..)",
    r"(?:제|내) 이름은 (?P<name>\p{Hangul}{2,4}?)(?:입니다|이에요|예요|이고|이야)",
    r"고객님(?<=(?<!\p{Hangul})(?P<name>\p{Hangul}{3}) 고객님)",
    rf"اسمي(?<!\w.{{4}}) (?P<name>{_ARABIC}{{2,20}}(?: (?!و){_ARABIC}{{2,20}}){{0,3}}{_END}|{_ARABIC}{{2,20}})",
    rf"(?:שמי(?<!\w...)|קוראים לי) (?P<name>{_HEBREW}{{2,20}}(?: (?!\u05d5){_HEBREW}{{2,20}})?)",
    rf"मेरा नाम (?P<name>{_INDIC}{{1,20}}(?: {_INDIC}{{1,20}}){{0,2}}?) है",
    rf"(?:name is|I['’]m|I am|Thank you,|Thanks,|Hello,?|Dear|Hi,?) (?P<name>{_CASELESS}(?: {_CASELESS}){{0,2}})"
    r"(?=[,.!]| and |$)",
)
_WHOLE_TEXT = 2**31

# Hyperscan sees these letters as question marks, so it can only tell that a text has some.
OTHER_SCRIPTS = Detector(
    NAME_IN_PROSE,
    r"^(?:[^?]|\?[^?])*\?\?",
    matching(regex.compile("|".join(_FORMS), regex.VERSION1)),
    reach=_WHOLE_TEXT,
)
