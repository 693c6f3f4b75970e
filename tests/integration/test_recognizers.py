"""Compiling all of Presidio's recognizers takes ten seconds."""

from spanward_processors.scrubbing.recognizers import RECOGNIZERS
from tests.scrubbing.support import scrub


def test_every_recognizer_loads():
    assert scrub("hello", recognizers=list(RECOGNIZERS)) == "hello"
