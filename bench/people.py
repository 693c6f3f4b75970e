"""How many names and streets the scrubber removes, and how many other words, beside Presidio with a spaCy model.

Run as `python -m bench.people SPACY_MODEL FILE...`, with the folder or the name of an installed model. Each line of a
file is one run: `{"texts": [...], "names": [...], "streets": [...], "unscored": [...]}`. A value counts as removed
wherever none of its words is left. The words of unscored values, such as towns and ids, count neither way.
With `--model`, the scrubber is also tried with `scrub.names`, which needs the `names` extra.
"""

import argparse
import json
import re
import time
from collections import Counter
from pathlib import Path

import tldextract
from presidio_analyzer import AnalyzerEngine
from presidio_analyzer.nlp_engine import SpacyNlpEngine

from bench.scrubbing import Scrub, spanward

WORD = re.compile(r"\w+")
KINDS = ("names", "streets")


def presidio(model: str) -> Scrub:
    """For its types PERSON and LOCATION, the nearest that it has to a street."""
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)  # or it would go online
    engine = AnalyzerEngine(nlp_engine=SpacyNlpEngine([{"lang_code": "en", "model_name": model}]))

    def scrub_one(text: str) -> str:
        for found in engine.analyze(text, "en", entities=["PERSON", "LOCATION"]):
            text = text[: found.start] + "*" * (found.end - found.start) + text[found.end :]
        return text

    return lambda texts: list(map(scrub_one, texts))


def measure(scrub: Scrub, runs: list[dict[str, list[str]]]) -> str:
    there, left, seconds = Counter[str](), Counter[str](), 0.0
    for run in runs:
        start = time.process_time()
        after = Counter(WORD.findall("\n".join(scrub(run["texts"]))))
        seconds += time.process_time() - start
        text = "\n".join(run["texts"])
        before = Counter(WORD.findall(text))
        for kind in KINDS:
            for value in set(run[kind]):
                times = len(re.findall(rf"(?<!\w){re.escape(value)}(?!\w)", text))
                there[kind] += times
                left[kind] += max(0, *(min(times, after[word] - before[word] + times) for word in WORD.findall(value)))
        free = {word.lower() for kind in (*KINDS, "unscored") for value in run[kind] for word in WORD.findall(value)}
        others = Counter({word: times for word, times in before.items() if word.lower() not in free})
        there["others"] += others.total()
        left["others"] += (others & after).total()
    removed = [f"{there[kind] - left[kind]:,} of {there[kind]:,} {kind}" for kind in KINDS]
    speed = sum(len(text) for run in runs for text in run["texts"]) / seconds / 1e6
    return f"{', '.join(removed)}, {1 - left['others'] / there['others']:.2%} of other words, {speed:.3f} MB/s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spacy_model")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", action="store_true")
    arguments = parser.parse_args()
    scrubs = {"Spanward": spanward(), "strict": spanward(level="strict"), "Presidio": presidio(arguments.spacy_model)}
    if arguments.model:
        scrubs["with the model"] = spanward(names={"enabled": True}, timeout="5m")
    for file in arguments.files:
        runs = [json.loads(line) for line in file.read_text().splitlines()]
        for name, scrub in scrubs.items():
            print(f"{file.name}, {name}: {measure(scrub, runs)}", flush=True)


if __name__ == "__main__":
    main()
