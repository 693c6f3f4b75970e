"""Finds street addresses in prose, by their form."""

import regex

from spanward_processors.scrubbing.candidates import in_one_byte_each
from spanward_processors.scrubbing.detectors import Detector, cached, matching
from spanward_processors.scrubbing.people.words import STREET_ADDRESS
from spanward_processors.scrubbing.rules import Rule

KINDS_OF_STREET = (
    "Street|St|Str|Avenue|Ave|Road|Rd|Drive|Dr|Lane|Ln|Boulevard|Blvd|Court|Ct|Place|Pl|Way|Terrace|Circle|Parkway|Pkwy"
    "|Highway|Hwy|Square|Sq|Trail|Crescent|Close|Row|Plaza|Alley|Gardens|Grove|Walk|Mews|Quay|Loop|Pike|Rise|Parade"
    "|Broadway|Turnpike|Esplanade|Marg|Nagar"
)
_STREET_ENDINGS = (
    r"stra(?:ß|ss)e|str\.|weg|gasse|platz|allee|damm|straat|laan|gracht|plein|gatan|vägen|gade|vej|veien|vegen|katu"
    r"|[eio]ntie|kuja|gata|vei|[dgklmns-]ring|ufer"
)
_STREET_OPENINGS = (
    r"[Rr]ue|[Aa]venue|[Bb]oulevard|[Cc]hemin|[Ii]mpasse|Via|Viale|Corso|Piazza|[Cc]alle|Avenida|Avda?\.|Paseo|Plaza"
    r"|Carrer|Rua|Travessa|Praça|[Uu]l\.|ulica|Jalan|Jl\.|Strada|ул\.|улица|вул\.|проспект"
)
_STREET_WORDS = r"utca|u\.|út|útja|tér|krt\.|Stra(?:ß|ss)e|Str\.|Weg|Allee|gate|tee|Cad(?:desi|\.)|Sok(?:ak|\.)"
_ADDRESS_CUES = (
    r"li(?:ves?|ving) (?:at|on)|(?:[Mm]y|new|home|billing|shipping|mailing|delivery) address is|address to|located at"
)
_IN_ONE_CASE = "street|avenue|ave|boulevard|blvd|STREET|ST|AVENUE|AVE|ROAD|RD|BOULEVARD|BLVD"
"""Unlike "way" and "drive", these mean little else."""
_NO_STREET_NAME = "the|a|an|of|in|on|to|and|or|for|per|with|is|are|more|other|different|valid|new"
_NO = r"(?:(?:No|Nr|nr|nº|д)[.:]? ?)?"
_CAPITALISED = r"\p{Lu}(?:\p{L}{0,2}+\.|[\p{L}'’-]{0,30}+)"
_NUMBER = r"\d{1,6}+(?:[A-Za-z]|[-/]\d{1,4})?(?![\w%:]|[.,]\d)"
_UNIT = r"[,.]?[\s>]{1,6}(?i:suite|ste|apt|apartment|unit|flat|floor)\.? #?\d\w{0,5}"
_TOWN = rf"(?:,? {_CAPITALISED}){{1,3}}, [A-Z]{{2}},? \d{{5}}(?:-\d{{4}})?"
_ROMANCE = rf"(?:{_STREET_OPENINGS})(?: (?:d\p{{Ll}}{{1,4}} |[dl]['’]|l[aeo]s? ){{0,2}}{_CAPITALISED}){{1,4}}"
_ANY_STREET = rf"{_CAPITALISED}(?: (?:\p{{Ll}}{{1,4}} )?{_CAPITALISED}){{0,3}}"
_STREET = (
    rf"(?<![\w.:$/-])(?<!(?i:step|chapter|section|figure|phase) )"
    rf"(?:(?:Flat|Apt\.?|Apartment|Suite|Unit) )?(?:{_NUMBER},? ){{0,2}}(?:"
    rf"{_NUMBER} (?:(?:{_CAPITALISED}|\d{{1,3}}(?:st|nd|rd|th)) ){{1,4}}(?:{KINDS_OF_STREET})(?![\w-])(?: [NS][EW]\b)?"
    rf"|{_NUMBER} (?:(?!(?:{_NO_STREET_NAME}) )\p{{L}}{{2,20}} ){{1,2}}(?:{_IN_ONE_CASE})(?![\w-]| address| name)"
    rf"|{_NUMBER} {_ANY_STREET}(?={_TOWN})"
    rf"|(?:{_CAPITALISED} )?\p{{Lu}}[\p{{L}}-]{{2,30}}(?i:{_STREET_ENDINGS}) {_NUMBER}"
    rf"|{_ROMANCE},? {_NO}{_NUMBER}|{_NUMBER},? {_ROMANCE}"
    rf"|(?:{_CAPITALISED} ){{1,2}}(?:{_STREET_WORDS}) {_NO}{_NUMBER}"
    rf"|(?:P\.? ?O\.? Box|Postbox|Postfach|Postbus) \d{{1,6}}"
    # Any words with a number will do before a flat's number, or after words that announce an address.
    rf"|(?:{_ANY_STREET} {_NUMBER}|{_NUMBER} {_ANY_STREET})(?={_UNIT})(?! (?i:unit|floor))"
    rf"|{_NUMBER} (?:\p{{Ll}}{{2,20}} ){{1,3}}(?i:{KINDS_OF_STREET})(?={_UNIT})"
    rf"|(?<=(?:{_ADDRESS_CUES}) (?:\d{{1,6}} )?)(?:{_ANY_STREET} {_NUMBER}|{_NUMBER} {_ANY_STREET})"
    rf")(?:{_UNIT}){{0,2}}(?:{_TOWN})?"
)
_STREET_TRIGGER = (
    rf"[\w?.] (?:{KINDS_OF_STREET})(?:[^a-z]|$)"
    rf"|[\w?] (?:{_IN_ONE_CASE})(?:[^a-zA-Z]|$)|, [A-Z][A-Z],? \d{{5}}"
    rf"|(?:(?i:{_STREET_ENDINGS})|{_STREET_WORDS}|[Bb]ox|Post\w+) [\dN]"
    rf"|(?:^|[^a-z?])(?:{_STREET_OPENINGS}) (?:[dl][a-z'? ]*)?[A-Z?]"
    r"|(?i:suite|ste|apt|apartment|unit|flat|floor)\.? #?\d"
    rf"|(?:{_ADDRESS_CUES}) [A-Z?\d]"
)

STREETS = Detector(
    Rule(STREET_ADDRESS, "street"),
    in_one_byte_each(_STREET_TRIGGER),
    cached(matching(regex.compile(_STREET))),
    reach=64,
)
