"""The real model, with the `names` extra installed beside the project's environment."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from spanward_collector.scrubbing.names import load_names
from spanward_processors.scrubbing.settings import ScrubSettings

MODEL = "dslim/bert-base-NER"
# What the extra needs on top of requirements.lock.
PINS = ["fsspec==2026.9.0", "huggingface-hub==2.8.0", "safetensors==0.8.0", "tokenizers==0.23.3"]

SCRUB = """
import json, sys
from spanward_collector.scrubbing.building import build_scrubber
from spanward_processors.scrubbing.settings import ScrubSettings
from tests.scrubbing.support import scrub_attributes

# With the built-in rules for names off, only the model finds any.
settings = ScrubSettings(names={"enabled": True, "model": sys.argv[1]}, timeout="5m", keep_types="PERSON")
scrubber = build_scrubber(settings, b"key")
print(json.dumps(scrub_attributes(json.loads(sys.argv[2]), scrubber)))
"""


@pytest.fixture(scope="module")
def python():
    """Runs code with the extra on the path."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spanward"
    extra = cache / f"names-{hashlib.sha256(repr((PINS, sys.version)).encode()).hexdigest()[:12]}"
    if not (extra / "ready").exists():
        install = ["install", "--quiet", "--no-deps", "--upgrade", "--target", extra, *PINS]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
        (extra / "ready").touch()

    def run(code, *arguments):
        environment = os.environ | {"PYTHONPATH": f"{extra}{os.pathsep}{Path(__file__).parents[2]}"}
        done = subprocess.run([sys.executable, "-c", code, *arguments], env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout.strip()

    return run


def test_names_and_places_go_and_metadata_stays(python):
    filler = "1, " * 300
    before = {
        "text": "Please tell Ingrid Okafor that the parcel left Rotterdam.",
        "json": json.dumps({"reply": json.dumps({"to": "Dear Zoë Müller, thank you"})}),
        "long": f"We counted {filler} and then Peter Jones came.",
        "gen_ai.agent.name": "Claude",
    }
    assert json.loads(python(SCRUB, MODEL, json.dumps(before))) == {
        "text": "Please tell <PERSON> that the parcel left <LOCATION>.",
        "json": json.dumps({"reply": json.dumps({"to": "Dear <PERSON>, thank you"})}),
        "long": f"We counted {filler} and then <PERSON> came.",
        "gen_ai.agent.name": "Claude",
    }


def test_the_model_can_come_from_a_folder(python):
    files = ["config.json", "tokenizer_config.json", "vocab.txt", "model.safetensors"]
    download = f"import huggingface_hub as hub; print([hub.hf_hub_download({MODEL!r}, f) for f in {files}][0])"
    folder = str(Path(python(download)).parent)
    assert json.loads(python(SCRUB, folder, '{"a": "I am Peter Jones"}')) == {"a": "I am <PERSON>"}


def test_a_folder_without_a_model_is_explained(python, tmp_path):
    with pytest.raises(RuntimeError, match=r"scrub\.names cannot load the model"):
        python(SCRUB, str(tmp_path), "{}")


def test_the_extra_is_needed_only_when_names_are_on(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert load_names(ScrubSettings()) is None
    with pytest.raises(ValueError, match=r"spanward\[names\]"):
        load_names(ScrubSettings(names={"enabled": True}))
