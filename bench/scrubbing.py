"""The scrubber against stock Presidio on the same agent payloads, and its time on hostile input.

Run as `python -m bench.scrubbing`. All times are CPU time. It fails if the scrubber is under 30 times as fast
or under 4 MB/s, finds less of any type, or takes over 12 times as long for 10 times the input.
"""

import base64
import gc
import itertools
import json
import os
import random
import statistics
import string
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from urllib.parse import quote

import tldextract
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from presidio_analyzer import AnalyzerEngine, RecognizerRegistry, predefined_recognizers
from presidio_analyzer.nlp_engine import NoOpNlpEngine

from spanward_collector.scrubbing.building import build_scrubber
from spanward_processors.scrubbing.settings import ScrubSettings
from tests.recordings import recordings

RUNS, TURN = 120, 10
LEAST_SPEEDUP, LEAST_SPEED, MOST_GROWTH = 30, 4e6, 12
STOCK = ("Email", "Phone", "CreditCard", "UsSsn", "Iban", "Ip")
WORDS = [
    "the", "order", "was", "sent", "to", "our", "depot", "on", "Friday", "and", "it", "should", "reach", "you", "soon,",
    "if", "nothing", "else", "changes",
]  # fmt: skip

Scrub = Callable[[list[str]], list[str]]
"""Scrubs the payloads of one run."""


def personal_data(choose: random.Random) -> dict[str, str]:
    def digits(count: int) -> str:
        return "".join(choose.choices("123456789", k=count))

    card, account = "4" + digits(14), digits(18)
    doubled = (int(digit) * (2 - index % 2) for index, digit in enumerate(card))
    card += str(-sum(value // 10 + value % 10 for value in doubled) % 10)
    return {
        "EMAIL_ADDRESS": "".join(choose.choices(string.ascii_lowercase, k=9)) + "@example.org",
        "PHONE_NUMBER": choose.choice([f"+44 20 7946 0{digits(3)}", f"(415) 555-{digits(4)}"]),
        "CREDIT_CARD": choose.choice(["", " ", "-"]).join(card[at : at + 4] for at in range(0, 16, 4)),
        "US_SSN": f"5{digits(2)}-{digits(2)}-{digits(4)}",
        "IBAN_CODE": f"DE{98 - int(account + '131400') % 97:02}{account}",
        "IP_ADDRESS": f"203.0.113.{choose.randrange(100, 255)}",
    }


def agent_run(choose: random.Random) -> tuple[list[str], dict[str, str]]:
    """The payloads of one run, and what is planted in them. No key gives a planted value away."""

    def prose(words: int) -> str:
        return " ".join(choose.choices(WORDS, k=words))

    planted = personal_data(choose)
    messages = [{"role": "system", "content": prose(80)}, {"role": "user", "content": prose(30)}]
    payloads = []
    for value in planted.values():
        rows = [
            {"id": choose.randbytes(8).hex(), "at": choose.randrange(17 * 10**11, 18 * 10**11), "note": prose(12)}
            for _ in range(3)
        ]
        result = json.dumps({"rows": rows, "detail": f"{prose(5)} {value} {prose(5)}"})
        payloads += [json.dumps(messages), result]
        messages += [{"role": "assistant", "content": prose(25)}, {"role": "tool", "content": result}]
    return payloads, planted


def spanward(**policy: object) -> Scrub:
    scrubber = build_scrubber(ScrubSettings.model_validate(policy), b"key")

    def scrub(payloads: list[str]) -> list[str]:
        request = ExportTraceServiceRequest()
        spans = request.resource_spans.add().scope_spans.add().spans
        for payload in payloads:
            spans.add().attributes.add(key="input.value").value.string_value = payload
        scrubber.scrub([request], {})
        return [span.attributes[0].value.string_value for span in request.resource_spans[0].scope_spans[0].spans]

    return scrub


def presidio() -> Scrub:
    """Its six recognizers with no language model, which is the fastest it can be set up."""
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)  # or it would go online
    registry = RecognizerRegistry([getattr(predefined_recognizers, f"{name}Recognizer")() for name in STOCK])
    engine = AnalyzerEngine(registry, nlp_engine=NoOpNlpEngine([{"lang_code": "en", "model_name": "no_op"}]))

    def scrub_one(text: str) -> str:
        for found in engine.analyze(text, "en"):
            text = text[: found.start] + "*" * (found.end - found.start) + text[found.end :]
        return text

    return lambda payloads: list(map(scrub_one, payloads))


def with_names(payloads: list[str]) -> list[str]:
    """A customer whose name is one word in 19."""
    customer = json.dumps({"first_name": "Ines", "last_name": "Okafor"})
    return [customer, *(payload.replace("depot", "Ines") for payload in payloads)]


def recorded_runs() -> list[list[str]]:
    return [
        [
            attribute.value.string_value
            for request in recording.requests()
            for group in getattr(request, "resource_spans", ())
            for scoped in group.scope_spans
            for span in scoped.spans
            for attribute in span.attributes
            if len(attribute.value.string_value) > 100
        ]
        for recording in recordings()
        if recording.scenario == "one_tool_error"
    ]


def side_by_side(label: str, scrubs: list[Scrub], runs: list[list[str]]) -> tuple[list[float], list[list[str]]]:
    """Each one's bytes a second and what it left of each run. They take turns, as a shared machine's speed changes."""
    seconds, left = [0.0] * len(scrubs), [list[str]() for _ in scrubs]
    gc.freeze()  # or collections would walk the imported libraries
    for first in range(0, len(runs), TURN):
        for index, scrub in enumerate(scrubs):
            start = time.process_time()
            results = [scrub(payloads) for payloads in runs[first : first + TURN]]
            seconds[index] += time.process_time() - start
            left[index] += map("".join, results)
    stock, ours = speeds = [sum(len(payload) for payloads in runs for payload in payloads) / one for one in seconds]
    print(f"{label}: {ours / 1e6:.1f} MB/s, {ours / stock:.0f} times Presidio's {stock / 1e6:.2f}")
    return speeds, left


def is_fast_and_thorough() -> bool:
    gc.set_threshold(20_000, 20, 50)  # as in the scrubber's process
    choose, scrubs = random.Random(1), [presidio(), spanward()]
    for scrub, _ in itertools.product(scrubs, range(TURN)):  # what loads on first use is start-up, not throughput
        scrub(with_names(agent_run(choose)[0]))
    runs, planted = zip(*(agent_run(choose) for _ in range(RUNS)), strict=True)
    generated, left = side_by_side("generated runs", scrubs, list(runs))
    recorded, _ = side_by_side("recorded runs", scrubs, recorded_runs())
    side_by_side("generated runs full of names", scrubs, [with_names(agent_run(choose)[0]) for _ in range(RUNS)])
    stock_removed, removed = (
        Counter(kind for values, text in zip(planted, one, strict=True) for kind in values if values[kind] not in text)
        for one in left
    )
    print(f"of {sum(map(len, planted))} planted values: {removed.total()} removed, {stock_removed.total()} by Presidio")
    is_fast = all(ours >= max(LEAST_SPEEDUP * stock, LEAST_SPEED) for stock, ours in (generated, recorded))
    return is_fast and removed >= stock_removed


def time_starts() -> None:
    code = (
        "from spanward_collector.scrubbing.building import *; import psutil;"
        "build_scrubber(ScrubSettings(), b''); print(psutil.Process().memory_info().rss >> 20)"
    )
    with tempfile.TemporaryDirectory() as cache:
        for label in ("first start", "later start"):
            before, start = os.times(), time.monotonic()
            environment = os.environ | {"XDG_CACHE_HOME": cache}
            memory = int(subprocess.check_output([sys.executable, "-c", code], env=environment))
            seconds, cpu = time.monotonic() - start, sum(os.times()[2:4]) - sum(before[2:4])
            print(f"{label}, with Python's own: {seconds:.1f} s, {cpu:.1f} s of CPU, {memory} MB")


def in_letters(number: int) -> str:
    return "".join(string.ascii_lowercase[int(digit)] for digit in f"{number:06}").title()


def hostile_shapes() -> Iterator[tuple[str, Callable[[int], str]]]:
    units = [
        *("a", "1", "1 ", "1.", "1-", "a.", "a@", "a@a.", "a:", "::", "+1 ", " ", "\\", '"', "'a", "[", "[]", "%41"),
        *("é", "&lt;", "=a+", "eyJhbGciOiJI-", "sk-", "Bearer ", "://a:", "://a:b@", "GB11", "QUJD", "QUJD/"),
        *(
            "password=",
            '"pin":[',
            "password: a ",
            '"token":',
            '"secret":{"type":',
            "dob: a",
            "Cookie: a ",
            "<pwd>",
            "--pwd ",
        ),
        *(
            "Mia Li ",
            "Hi Ab ",
            "Dr. ",
            "1 A ",
            "Via A ",
            '{"name":"A",',
            '"first_name":"Li",',
            "name,a\n",
            '<a b="c">d',
            "\x1b[0m",
        ),
        *("surname\n", "surname\n\n", "id  surname\n", "surname | Li\n", "a|", "surname,", "a  ", '[["surname",'),
        *('[["surname"],', '"columns":["surname"],', "insert into a (pwd) values ('", "<table><tr><td>", "<name>Li"),
        *("name: Li\n", "mia_li_12 ", "aLi", "i'm a ", "Ines said ", "我叫王", "Иван ", "a like '", "--a "),
        *("('Mia', 'Li', ", "MIA LEE "),
        *("mysql -p", "thanks ", "A" * 39 + " ", 'value="a" name'),
        *("-----BEGIN " + "PRIVATE KEY-----", "ann@example.org ", '"4111111111111111",', '{"a":"\\""},'),
    ]
    for unit in units:
        yield repr(unit), lambda size, unit=unit: unit * (size // len(unit))
    rows = {"id  surname\n": "1   Li\n", "surname\n": "Li\n", "insert into users values ": "(1,'Li'),"}
    rows |= {'[["id","surname"]': ',[1,"Li"]', "<table><tr><th>surname</th></tr>": "<tr><td>Li</td></tr>"}
    rows |= {'{"full_name":"Mia Li"} ': "userMiaLi Li ", "insert into a (pwd) values ": "(", "a  b  surname": "  c"}
    for head, row in rows.items():
        yield repr(head + row), lambda size, head=head, row=row: head + row * (size // len(row)) + "\n"
    yield "wide", lambda size: "<table>" + "<th>pwd" * (size // 14) + "</tr>" * (size // 10)
    yield "people", lambda size: json.dumps([{"full_name": f"Li {in_letters(at)}"} for at in range(size // 28)])
    yield "image", lambda size: base64.b64encode(random.Random(1).randbytes(size * 3 // 4)).decode()
    yield "one long string", lambda size: json.dumps(["ann@example.org " * (size // 16)])
    yield "secrets", lambda size: json.dumps([{"password": f"pw{at:08}"} for at in range(size // 28)])
    yield "nested", lambda size: quote(json.dumps(json.dumps([f"a{at:06}@example.org" for at in range(size // 40)])))


def growth(scrub: Scrub, shape: Callable[[int], str], size: int = 10_000) -> tuple[float, float]:
    """How much longer ten times the input takes, and the seconds a megabyte at the larger size."""
    unseen = itertools.count()  # keeps every text out of the cache

    def seconds_a_byte(size: int, repeats: int) -> float:
        texts = [shape(size + 40 * next(unseen)) for _ in range(repeats)]
        start = time.process_time()
        for text in texts:
            scrub([text])
        return (time.process_time() - start) / sum(map(len, texts))

    # The two sizes are timed in pairs, because a shared machine changes its speed from second to second.
    ratios: list[float] = []
    while len(ratios) < 3 or (statistics.median(ratios) > MOST_GROWTH and len(ratios) < 9):
        small, large = seconds_a_byte(size, 10), seconds_a_byte(10 * size, 1)
        ratios.append(10 * large / small)
    return statistics.median(ratios), large * 1e6


def main() -> None:
    time_starts()
    passed = is_fast_and_thorough()
    own_rules = {
        "paths": [{"path": "$..fullName"}, {"path": "$..[?search(@.a, '(a+)+b')].c"}],
        "patterns": [{"type": "HARD", "regex": "(a+)+b|(1|11)*x"}, {"type": "WORD", "words": ["aaab"]}],
    }
    for name, scrub in (("default policy", spanward()), ("with own rules", spanward(**own_rules))):
        results = {shape: growth(scrub, make) for shape, make in hostile_shapes()}
        steepest, slowest = (max(results, key=lambda shape: results[shape][column]) for column in (0, 1))
        print(
            f"{name}, {len(results)} hostile shapes: ten times the input takes at most"
            f" {results[steepest][0]:.1f} times as long ({steepest});"
            f" at most {results[slowest][1]:.1f} s/MB ({slowest})"
        )
        passed = passed and results[steepest][0] <= MOST_GROWTH
    sys.exit(not passed)


if __name__ == "__main__":
    main()
