"""The one object that a test holds."""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any
from unittest import SkipTest

from spanward_guard.runs.wrapping import tool_behind
from spanward_guard.testing.catalogue import Catalogue, RegisteredTool
from spanward_guard.testing.loading import ScenarioError, Source, read, validate
from spanward_guard.testing.report import Report, RollbackError
from spanward_guard.testing.scenario import Scenario, awaits_review
from spanward_guard.testing.series import TrialSeries, scratch_guard

log = logging.getLogger("spanward_guard.testing")

_UNREVIEWED = "is a draft, which gates nothing until a person has read it and put their name in reviewed_by."


class Harness:
    """Plays scenarios against real guarded tools, and checks the state that each rollback leaves.

    `tools` are the only guarded tools that may run; a `functools.partial` can supply what a file cannot, such as a
    client. `state` functions return JSON values, sets, rows, dataclasses or pydantic models, and order counts in a
    list. For `partial_write` they are called between the lines of a tool, so they must not wait for its lock. `reset`
    runs before each trial. Coroutines run on the guard's own event loop, so make async clients in `reset`. Tools that
    require a user need the harness to be called inside `identity.user`.

    Two runs without a failure first show which parts of the state vary. All runs use a temporary journal, send no
    spans, and retry at once, up to five times. Failures are raised outside the tool, so its own retry loop is not
    tried.
    """

    def __init__(
        self,
        *,
        tools: Iterable[Callable[..., Any]],
        state: Mapping[str, Callable[[], object]],
        reset: Callable[[], object],
    ) -> None:
        self._tools: dict[str, RegisteredTool] = {}
        for function in tools:
            tool = tool_behind(function.func if isinstance(function, partial) else function)
            if self._tools.setdefault(tool.name, RegisteredTool(function, tool)).tool is not tool:
                raise ValueError(f"two tools are named {tool.name}")
        if not state:
            raise ValueError("declare some state, or nothing can show whether a rollback worked")
        if values := [name for name, reader in state.items() if not callable(reader)]:
            raise TypeError(f"state needs a function that reads {values[0]}, and not its value")
        self._readers, self._reset = dict(state), reset

    def run(self, scenario: Source, *, check: bool = True) -> Report:
        """Tries the scenario's own failure, and then the same with each undo failing in turn.

        With `check`, a problem raises `RollbackError`, and a draft that nobody has reviewed skips the test.
        """
        __tracebackhide__ = True
        return self._check(TrialSeries.run, scenario, check)

    def sweep(self, scenario: Source, *, check: bool = True) -> Report:
        """Tries every failure at every one of the scenario's steps, and each undo failing. `check` is as in `run`."""
        __tracebackhide__ = True
        return self._check(TrialSeries.sweep, scenario, check)

    def _check(self, trials: Callable[[TrialSeries], None], source: Source, check: bool) -> Report:
        __tracebackhide__ = True
        document = read(source)
        is_draft = check and awaits_review(document.value)
        notice = f"{'This' if isinstance(source, Mapping) else source} {_UNREVIEWED}"
        try:
            report = self._report(trials, validate(source, document, Catalogue(self._tools, self._readers)))
        except ScenarioError as error:
            raise (SkipTest(f"{notice}\n{error}") if is_draft else error.with_traceback(None)) from None
        if is_draft:
            raise SkipTest(f"{notice}\n{report}")
        if check and report.problems:
            raise RollbackError(report)
        for finding in report.needs_review if check else ():
            log.warning("Rollback needs review: %s", " ".join(str(finding).split()))
        return report

    def _report(self, trials: Callable[[TrialSeries], None], scenario: Scenario) -> Report:
        with scratch_guard() as guard:
            series = TrialSeries(guard, self._tools, self._readers, self._reset, scenario)
            trials(series)
        return series.report()
