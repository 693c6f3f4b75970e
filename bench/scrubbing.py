"""The scrubber against stock Presidio on the same agent payloads, and its time on hostile input.

Run as `python -m bench.scrubbing`. All times are CPU time. It fails if the scrubber is under 20 times as
fast, finds less of any type, or takes over 12 times as long for 10 times the input.
"""

import base64
import gc
import itertools
import json
import random
import statistics
import string
import sys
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

RUNS = 60
LEAST_SPEEDUP, MOST_GROWTH = 20, 12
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


def measure(name: str, scrub: Scrub) -> tuple[float, Counter[str]]:
    choose = random.Random(1)
    scrub(agent_run(choose)[0])  # whatever loads on first use is start-up, not throughput
    runs = [agent_run(choose) for _ in range(RUNS)]
    gc.freeze()  # or collections would walk the imported libraries
    start = time.process_time()
    results = [scrub(payloads) for payloads, _ in runs]
    speed = sum(len(payload) for payloads, _ in runs for payload in payloads) / (time.process_time() - start)
    removed = Counter(
        kind
        for (_, planted), result in zip(runs, results, strict=True)
        for kind, value in planted.items()
        if value not in "".join(result)
    )
    print(f"{name:10}{speed / 1e6:7.2f} MB/s  ", ", ".join(f"{kind} {count}/{RUNS}" for kind, count in removed.items()))
    return speed, removed


def speed_on_recordings(scrub: Scrub) -> float:
    runs = [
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
    gc.freeze()
    start = time.process_time()
    for payloads in runs:
        scrub(payloads)
    return sum(len(payload) for payloads in runs for payload in payloads) / (time.process_time() - start)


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
        *("mysql -p", "thanks ", "A" * 39 + " ", 'value="a" name'),
        *("-----BEGIN " + "PRIVATE KEY-----", "ann@example.org ", '"4111111111111111",', '{"a":"\\""},'),
    ]
    for unit in units:
        yield repr(unit), lambda size, unit=unit: unit * (size // len(unit))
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
    stock, ours = presidio(), spanward()
    stock_speed, stock_removed = measure("Presidio", stock)
    speed, removed = measure("Spanward", ours)
    stock_recorded, recorded = speed_on_recordings(stock), speed_on_recordings(ours)
    customer = json.dumps({"first_name": "Ines", "last_name": "Okafor"})
    measure("With names", lambda payloads: ours([customer, *(one.replace("depot", "Ines") for one in payloads)]))
    print(f"generated runs: {speed / stock_speed:.0f} times the throughput")
    print(f"recorded runs: {recorded / stock_recorded:.0f} times, at {recorded / 1e6:.2f} MB/s")
    passed = min(speed / stock_speed, recorded / stock_recorded) >= LEAST_SPEEDUP and removed >= stock_removed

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
