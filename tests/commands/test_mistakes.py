"""What a command says when it is given the wrong thing."""

from contextlib import closing

import pytest

from spanward_collector.spool.folder import DataFolder
from spanward_collector.spool.store import open_store
from tests.support.spans import new_trace, root, turns
from tests.support.stored import StoredWorld

NOT_UTF8 = "caf\udce9"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The folder of a gateway that has stored one run, and stopped."""
    with open_store(DataFolder(path := tmp_path_factory.mktemp("data")), None), closing(StoredWorld(path)) as world:
        world.send(*turns(trace := new_trace(), 2), root(trace))
        world.store()
    return path


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["traces", "--service", "nobody"], 0, "No run matches"),
        (["traces", "--service", NOT_UTF8], 2, "not text in UTF-8"),
        (["show", "abc"], 1, "its first 4 or more"),
        (["abort", "abcdef"], 1, "takes all 32"),
        (["abort", "ab" * 16, "--reason", NOT_UTF8], 2, "not text in UTF-8"),
        (["lift", "ab" * 16], 1, "no gateway is running"),
        (["rejected", "7"], 0, "No rejected export has that id"),
        (["rejected", "7", "--discard"], 0, "No rejected export has that id"),
        (["erase", "--subject", ""], 1, "--subject is empty"),
    ],
)
def test_a_mistake_is_named(spanward, data, arguments, status, words):
    done = spanward(*arguments, "--data", data)
    assert done.returncode == status and words in done.stdout + done.stderr


def test_a_folder_that_the_system_refuses_gets_no_traceback(spanward, tmp_path):
    done = spanward("traces", "--data", tmp_path / ("x" * 300))
    assert done.returncode == 1 and done.stderr.startswith("spanward: cannot use ")


def test_the_list_of_commands_cuts_no_sentence_short(spanward):
    assert "..." not in spanward("--help").stdout.partition("Commands:")[2]
