"""An agent whose world is a folder, in processes that are killed or stalled at a chosen step.

As a program, it plays a scenario for each line of its input, and prints what it saw as JSON. It forks, which is quick,
and is safe here because this process has no threads of a test runner's.
"""

import contextlib
import gc
import itertools
import json
import logging
import os
import signal
import sys
import time
import traceback
from pathlib import Path
from types import SimpleNamespace

from spanward_guard import Escalated, Guard, JournalError, Landed, NotLanded, Retry, current_call
from spanward_guard.commands.audit import record
from spanward_guard.journal.database import runs
from spanward_guard.journal.store import Journal
from spanward_guard.runs.recovery import decide
from spanward_guard.runtime import BLOCKING, run_blocking

JOURNAL = FOLDER = None


class World:
    """A thing is a file, and every effect adds a line to the log."""

    def __init__(self, lease_seconds=60):
        self._runs = itertools.count()
        self.start_over()
        self.at_step = lambda step: None
        self.guard = guard = Guard(journal=JOURNAL, lease_seconds=lease_seconds, retry=Retry(first_delay=0))
        self.probed = guard.tool(self.make, name="probed", undo=self.remove, probe=self.find)
        self.keyed = guard.tool(self.make_once, name="keyed", undo=self.remove, idempotent="key")
        self.hold = guard.tool(self.make, name="hold", undo=self.remove, probe=self.find, capture=self.capture)
        self.send = guard.tool(self.make, name="send", deferred=True, probe=self.find)
        self.undeclared = guard.tool(self.make, name="undeclared")
        self.unchecked = guard.tool(self.make, name="unchecked", undo=self.remove)
        self.saved = guard.tool(self.make, name="saved", undo=self.remove, snapshot=lambda call: "state")
        self.slow = guard.tool(self.make_and_time_out, name="slow", undo=self.remove, probe=self.find)

    def start_over(self):
        self.run_id = f"run{next(self._runs)}"
        self.folder = FOLDER / self.run_id
        self.folder.mkdir()

    def effect(self, name, change):
        self.at_step(f"before {name}")
        change()
        with (FOLDER / f"{self.run_id}.log").open("a") as log:
            print(name, file=log)
        self.at_step(f"after {name}")

    def make(self, thing):
        self.effect(f"make {thing}", (self.folder / f"{thing}.{os.urandom(4).hex()}").touch)

    def make_and_time_out(self, thing):
        self.make(thing)
        raise TimeoutError

    def make_once(self, thing):
        self.effect(f"make {thing}", (self.folder / f"{thing}.{current_call().key}").touch)

    def remove(self, call):
        files = list(self.folder.glob(f"{call.arguments['thing']}.*"))
        self.effect(f"remove {call.arguments['thing']}", lambda: files and files[0].unlink())

    def capture(self, call):
        self.effect("capture", (self.folder / f"captured.{call.key}").touch)

    def find(self, call):
        return Landed() if any(self.folder.glob(f"{call.arguments['thing']}.*")) else NotLanded()

    def signal_at(self, signals):
        """Steps are before and after every effect and every journal write. `signals` are by one's number or name."""
        count, append = itertools.count(), Journal.append

        def at_step(step):
            if number := signals.get(next(count)) or signals.get(step):
                os.kill(os.getpid(), number)

        def append_between_steps(*arguments, **options):
            at_step("before the journal")
            append(*arguments, **options)
            at_step("after the journal")

        self.at_step, Journal.append = at_step, append_between_steps

    def expire_lease(self):
        """Spares each case the wait. The scenario `stall` lets a lease run out by itself."""
        with self.guard._services.journal.database.transaction() as connection:
            connection.execute(runs.update().where(runs.c.holder.is_not(None)).values(lease_until=0))

    def await_death(self):
        """PostgreSQL takes a moment to notice that a client has gone."""
        journal, deadline = self.guard._services.journal, time.monotonic() + 30
        while (run := journal.read(self.run_id)) and not all(map(journal.liveness.is_dead, run.unfinished_holders)):
            assert time.monotonic() < deadline
            time.sleep(0.002)

    def outcome(self):
        history, log = self.guard._services.journal.read(self.run_id), FOLDER / f"{self.run_id}.log"
        run = record(history) if history else {"status": "unrecorded", "half_done": []}
        return {
            "status": run["status"],
            "things": sorted(file.stem for file in self.folder.iterdir()),
            "half_done": sorted(run["actions"][number - 1]["tool"] for number in run["half_done"]),
            "log": log.read_text().splitlines() if log.exists() else [],
        }


def commits(world):
    with world.guard.run(id=world.run_id) as run:
        world.probed("team")
        with contextlib.suppress(PermissionError), run.branch("first plan"):
            world.keyed("channel")
            raise PermissionError
        world.send("mail"), world.hold("money")


def fails(world):
    with contextlib.suppress(PermissionError), world.guard.run(id=world.run_id):
        world.probed("team"), world.keyed("channel"), world.send("mail"), world.hold("money")
        raise PermissionError


def fails_after_an_undeclared_write(world):
    with contextlib.suppress(PermissionError), world.guard.run(id=world.run_id):
        world.probed("team"), world.undeclared("fax")
        raise PermissionError


def fails_after_two(world, tool="unchecked"):
    with contextlib.suppress(PermissionError), world.guard.run(id=world.run_id):
        world.unchecked("old"), getattr(world, tool)("new")
        raise PermissionError


def fails_after_a_snapshot(world):
    fails_after_two(world, "saved")


def times_out(world):
    fails_after_two(world, "slow")


def joins_a_transaction(world):
    with world.guard.run(id=world.run_id) as run:
        run.join(SimpleNamespace(commit=lambda: world.make("row"), rollback=lambda: None))


def fork(work, *arguments):
    if process := os.fork():
        return process
    try:
        work(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def is_killed(world, step, work):
    def doomed():
        world.signal_at({step: signal.SIGKILL})
        work(world)

    status = os.waitstatus_to_exitcode(os.waitpid(fork(doomed), 0)[1])
    assert status in (0, -signal.SIGKILL)
    world.await_death()
    world.expire_lease()
    return bool(status)


def sweep(agent):
    """Kills the agent at each step in turn, and recovers."""
    world = World()
    for step in itertools.count():
        world.start_over()
        was_killed = is_killed(world, step, globals()[agent])
        world.guard.recover()
        yield world.outcome()
        if not was_killed:
            return


def sweep_recovery(agent, last_step):
    """Kills the agent at one step, and then its recoverer at each step in turn."""
    world = World()
    for step in itertools.count():
        world.start_over()
        assert is_killed(world, last_step, globals()[agent])
        was_killed = is_killed(world, step, lambda world: world.guard.recover())
        world.guard.recover()
        yield world.outcome()
        if not was_killed:
            return


def restart():
    world = World()
    assert is_killed(world, "after make money", commits)
    commits(world)
    yield world.outcome()


def rival_recoverers():
    def a_dozen_open_runs(world):
        with contextlib.ExitStack() as open_runs:
            for number in range(12):
                open_runs.enter_context(world.guard.run(id=f"run{number}"))
                world.keyed(f"thing{number}")
            world.at_step("all open")

    world = World()
    assert is_killed(world, "all open", a_dozen_open_runs)
    world.at_step = lambda step: time.sleep(0.005)
    for rival in [fork(world.guard.recover) for _ in range(3)]:
        assert os.waitpid(rival, 0)[1] == 0
    yield world.outcome()


def stall(step):
    def stalling():
        world.signal_at({step: signal.SIGSTOP})
        with contextlib.suppress(JournalError):
            commits(world)

    world = World(lease_seconds=0.3)
    agent = fork(stalling)
    os.waitpid(agent, os.WUNTRACED)
    try:
        while not world.guard.recover():
            time.sleep(0.05)
        yield world.outcome()
    finally:
        os.kill(agent, signal.SIGCONT)
    assert os.waitpid(agent, 0)[1] == 0
    world.guard.recover()
    yield world.outcome()


@contextlib.contextmanager
def stalled(world, step, work, killed_at=None):
    """The process stands still at the step, with its lease gone, until the block ends."""

    def stalling():
        world.signal_at({killed_at: signal.SIGKILL, step: signal.SIGSTOP})
        with contextlib.suppress(JournalError):
            work(world)

    process = fork(stalling)
    has_stalled = os.WIFSTOPPED(os.waitpid(process, os.WUNTRACED)[1])
    try:
        world.expire_lease()
        yield has_stalled and process
    finally:
        if has_stalled:
            os.kill(process, signal.SIGCONT)
            assert os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]) in (0, -signal.SIGKILL)
    world.await_death()


def sweep_stalls(agent, last_step):
    """Kills the agent, and stalls its recoverer at each step in turn. Another recovers before and after it wakes."""
    world = World()
    for step in itertools.count():
        world.start_over()
        assert is_killed(world, last_step, globals()[agent])
        with stalled(world, step, lambda world: world.guard.recover()) as process:
            world.guard.recover()
        world.guard.recover()
        yield world.outcome()
        if not process:
            return


def stall_then(*cases):
    """For each "agent/step/sequel", what there is during the stall and in the end."""
    world = World()
    for agent, step, sequel in (case.split("/") for case in cases):
        world.start_over()
        killed_at = step.replace("before", "after") if sequel == "dies after the call" else None
        with stalled(world, step, globals()[agent], killed_at) as process:
            world.guard.recover()
            assert world.guard.recover() == {}
            if sequel == "is restarted":
                with contextlib.suppress(Escalated):
                    globals()[agent](world)
            meanwhile = world.outcome()
            if sequel == "is retried":
                run_blocking(decide(world.guard._services, BLOCKING, world.run_id, "retry", "ann", ""))
            if sequel in ("dies", "is retried"):
                os.kill(process, signal.SIGKILL)
        world.guard.recover()
        assert not world.guard._services.journal.waiting_for_stalled()
        yield meanwhile, world.outcome()


def play(journal, folder, scenario, *arguments):
    global JOURNAL, FOLDER
    JOURNAL, FOLDER = journal, Path(folder)
    signal.alarm(300)
    print(json.dumps(list(globals()[scenario](*arguments))), flush=True)


if __name__ == "__main__":
    logging.disable()
    gc.disable()  # a collection in a forked child copies every page
    for line in sys.stdin:
        if os.waitpid(fork(play, *json.loads(line)), 0)[1]:
            print("null", flush=True)
