"""Has a model draft a scenario, checks its reply, and gives it one chance to mend it."""

import inspect
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from spanward_guard.commands.chat import Chat, Message
from spanward_guard.commands.outlines import Values
from spanward_guard.journal.history import History
from spanward_guard.testing.catalogue import Catalogue, RegisteredTool
from spanward_guard.testing.loading import describe_mistake, find_mistakes
from spanward_guard.testing.parsing import ParsedFile
from spanward_guard.testing.scenario import Scenario

_NOT_THE_MODELS = ("version", "drafted_by", "reviewed_by")
_INSTRUCTIONS = """\
You write a rollback test for the tools of an AI agent. A harness calls the steps in order and makes one of them fail.
It then rolls the run back, compares the compensations that ran with yours, and checks your assertions. Use only the
tools and the state that you are given. Reply with one JSON object and nothing else. Its JSON Schema is:
"""


@dataclass(frozen=True)
class DraftRequest:
    description: str
    catalogue: Catalogue
    outline: Values
    history: History | None
    """With a recorded run the steps are settled, so the model needs none of its inputs."""
    sends_inputs: bool

    def send(self, chat: Chat, log: Path) -> Values:
        messages = [
            {"role": "system", "content": _INSTRUCTIONS + json.dumps(self._schema())},
            {"role": "user", "content": json.dumps(self._task(), ensure_ascii=False)},
        ]
        for attempt in (1, 2):
            _log(log, chat, attempt, sent=messages)
            try:
                reply = chat.reply_to(messages)
            except ValueError as error:
                _log(log, chat, attempt, error=str(error))
                raise
            values, mistakes = self._read(reply)
            _log(log, chat, attempt, reply=reply, mistakes=mistakes)
            if not mistakes:
                return values
            messages = [*messages, *_correction(reply, mistakes)]
        listed = "".join(f"\n  {json.dumps(mistake, ensure_ascii=False)[1:-1]}" for mistake in mistakes)
        raise ValueError(f"the model's second reply is still not a valid scenario ({log} has both):{listed}")

    @property
    def _keys(self) -> list[str]:
        """The keys that the model is to write."""
        settled = (*_NOT_THE_MODELS, "steps") if self.history else _NOT_THE_MODELS
        return [key for key in Scenario.model_fields if key not in settled]

    def _schema(self) -> Values:
        schema = Scenario.model_json_schema()
        return schema | {"properties": {key: schema["properties"][key] for key in self._keys}, "required": self._keys}

    def _task(self) -> Values:
        declared = {action.tool: action.declared for action in self.history.actions} if self.history else {}
        tools = {name: _described(one) if one else declared[name] for name, one in self.catalogue.tools.items()}
        task: Values = {"description": self.description, "tools": tools, "state": list(self.catalogue.state)}
        if not self.history:
            return task
        steps = [step if self.sends_inputs else {"tool": step["tool"]} for step in self.outline["steps"]]
        task["recorded_run"] = self.outline | {"steps": steps}
        if self.sends_inputs:
            errors = {action.tool: error for action in self.history.actions if (error := action.content.get("error"))}
            task["recorded_run"] |= {"goal": self.history.content.get("goal"), "errors": errors}
        return task

    def _read(self, reply: str) -> tuple[Values, list[str]]:
        answer = reply.rpartition("</think>")[2]
        try:  # models like to put a fence or a sentence round it
            given = Scenario.normalised(json.JSONDecoder().raw_decode(answer, max(answer.find("{"), 0))[0])
        except (ValueError, RecursionError) as error:
            return {}, [f"the reply is not JSON: {error}"]
        if not isinstance(given, dict):
            return {}, ["the reply is not a JSON object"]
        values = {key: one for key, one in given.items() if key in self._keys or key not in Scenario.model_fields}
        mistakes = [f"{key}: is missing" for key in self._keys if key not in values and key != "steps"]
        mistakes += [f"{key}: is empty" for key in ("summary", "assertions") if values.get(key) in ("", [])]
        if self.history:
            values["steps"] = self.outline["steps"]
        # A mistake in recorded steps is not the model's, and its text could quote them.
        found = find_mistakes(ParsedFile(values), self.catalogue)
        mistakes += [describe_mistake(at, what) for at, what in found if not (self.history and at[:1] == ("steps",))]
        return values, mistakes


def _described(registered: RegisteredTool) -> Mapping[str, Any]:
    """Without the arguments' defaults, which could be secrets."""
    tool = registered.tool
    return tool.declared | {
        "description": inspect.getdoc(tool.function) or "",
        "arguments": {
            name: {"type": "any" if one.annotation is one.empty else inspect.formatannotation(one.annotation)}
            | {"required": one.default is one.empty}
            for name, one in registered.parameters.items()
        },
        "has_probe": bool(tool.probe),
        "has_snapshot": bool(tool.snapshot),
    }


def _correction(reply: str, mistakes: list[str]) -> list[Message]:
    request = "\n".join(["That has mistakes. Reply with the whole object again, with these mended:", *mistakes])
    return [{"role": "assistant", "content": reply}, {"role": "user", "content": request}]


def _log(file: Path, chat: Chat, attempt: int, **what: object) -> None:
    entry = {"at": datetime.now(timezone.utc).isoformat(), "host": chat.host, "model": chat.model, "attempt": attempt}
    file.parent.mkdir(parents=True, exist_ok=True)
    with open(file, "a", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
        print(chat.without_secret(json.dumps(entry | what)), file=log)
