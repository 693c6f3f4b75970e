"""Loads a BERT model that finds names and places in free text.

The model runs on NumPy. PyTorch would add gigabytes to a gateway for a forward pass of thirty lines.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from spanward_processors.scrubbing.names import NameFinder
from spanward_processors.scrubbing.settings import ScrubSettings

Array = Any
Locate = Callable[[str], str]
"""The path of one of the model's files."""

_TYPES = {"PER": "PERSON", "PERSON": "PERSON", "LOC": "LOCATION", "LOCATION": "LOCATION", "GPE": "LOCATION"}
_SHARED_TOKENS = 32  # between the windows of a text that is too long for the model


def load_names(settings: ScrubSettings) -> NameFinder | None:
    if not settings.names.enabled:
        return None
    model = settings.names.model
    try:
        return _BertFinder(_locator(model))
    except ImportError as error:
        raise ValueError("scrub.names needs the `names` extra: pip install 'spanward[names]'") from error
    except Exception as error:  # the hub, the tokenizer and the weights each raise their own
        raise ValueError(f"scrub.names cannot load the model {model}: {error}") from error


def _locator(model: str) -> Locate:
    from huggingface_hub import hf_hub_download

    folder = Path(model).expanduser()
    if folder.is_dir() or model.startswith(("/", ".", "~")):
        return lambda name: str(folder / name)
    return lambda name: str(hf_hub_download(model, name))


class _BertFinder:
    def __init__(self, locate: Locate) -> None:
        from safetensors.numpy import load_file

        config = json.loads(Path(locate("config.json")).read_bytes())
        labels = config.get("id2label", {})
        self._types = [_TYPES.get(labels[str(index)].rpartition("-")[2]) for index in range(len(labels))]
        if config.get("model_type") != "bert" or not any(self._types):
            raise ValueError("expected a BERT model whose labels include PER or LOC")
        self._tokenizer = _tokenizer(locate)
        self._ends = [self._tokenizer.token_to_id(token) for token in ("[CLS]", "[SEP]")]
        self._window = config["max_position_embeddings"] - len(self._ends)
        self._bert = _Bert(config, load_file(locate("model.safetensors")))
        self._bert.labels_of(self._ends)  # so that weights that do not fit show at start-up

    def __call__(self, text: str) -> Iterator[tuple[int, int, str]]:
        name: tuple[int, int, str] | None = None
        for start, end, kind in self._words(text):
            if name and kind == name[2] and not text[name[1] : start].strip(" "):
                name = (name[0], end, kind)
                continue
            if name:
                yield name
            name = (start, end, kind) if kind else None
        if name:
            yield name

    def _words(self, text: str) -> list[tuple[int, int, str | None]]:
        """Each word with its type. A word goes whole if any piece of it is part of a name."""
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        ids = tokens.ids
        kinds: list[str | None] = [None] * len(ids)
        for first in range(0, max(1, len(ids) - _SHARED_TOKENS), self._window - _SHARED_TOKENS):
            labels = self._bert.labels_of([self._ends[0], *ids[first : first + self._window], self._ends[1]])
            for index, label in enumerate(labels[1:-1], first):
                kinds[index] = kinds[index] or self._types[label]
        words: dict[int, tuple[int, int, str | None]] = {}
        for word, (start, end), kind in zip(tokens.word_ids, tokens.offsets, kinds, strict=True):
            word_start, _, word_kind = words.get(word, (start, end, kind))
            words[word] = (word_start, end, word_kind or kind)
        return list(words.values())


def _tokenizer(locate: Locate) -> Any:
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

    options = json.loads(Path(locate("tokenizer_config.json")).read_bytes())
    tokenizer = Tokenizer(models.WordPiece.from_file(locate("vocab.txt")))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=options.get("do_lower_case", True))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


class _Bert:
    """The forward pass of `BertForTokenClassification`."""

    def __init__(self, config: dict[str, Any], weights: dict[str, Array]) -> None:
        import numpy

        self._numpy = numpy
        self._config = config
        self._weights = {name: array.astype("float32", copy=False) for name, array in weights.items()}

    def labels_of(self, ids: list[int]) -> list[int]:
        words, positions, segments = (
            self._weights[f"bert.embeddings.{table}_embeddings.weight"] for table in ("word", "position", "token_type")
        )
        state = self._normal("bert.embeddings", words[ids] + positions[: len(ids)] + segments[0])
        for index in range(self._config["num_hidden_layers"]):
            layer = f"bert.encoder.layer.{index}"
            state = self._output(f"{layer}.attention.output", self._attention(f"{layer}.attention.self", state), state)
            state = self._output(
                f"{layer}.output", self._gelu(self._linear(f"{layer}.intermediate.dense", state)), state
            )
        labels: list[int] = self._linear("classifier", state).argmax(-1).tolist()
        return labels

    def _attention(self, name: str, state: Array) -> Array:
        by_head = (len(state), self._config["num_attention_heads"], -1)
        query, key, value = (
            self._linear(f"{name}.{part}", state).reshape(by_head).swapaxes(0, 1) for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5
        shares = self._numpy.exp(scores - scores.max(-1, keepdims=True))
        return (shares / shares.sum(-1, keepdims=True) @ value).swapaxes(0, 1).reshape(state.shape)

    def _output(self, name: str, inner: Array, state: Array) -> Array:
        return self._normal(name, self._linear(f"{name}.dense", inner) + state)

    def _linear(self, name: str, state: Array) -> Array:
        return state @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _normal(self, name: str, state: Array) -> Array:
        spread = (state.var(-1, keepdims=True) + self._config["layer_norm_eps"]) ** 0.5
        normal = (state - state.mean(-1, keepdims=True)) / spread
        return normal * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]

    def _gelu(self, state: Array) -> Array:
        return 0.5 * state * (1 + self._numpy.tanh(0.7978845608 * (state + 0.044715 * state * state * state)))
