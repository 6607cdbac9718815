"""Mixes what agents do with what rolloutd does, and holds the history to a model after every step."""

import os
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from rolloutd import clock
from rolloutd.errors import BusyError, NotFoundError, RefusedError
from rolloutd.history.identity import CONVINCING
from rolloutd.history.reader import History
from rolloutd.planning.actions import Step
from tests.support import acts
from tests.support.faults import Crash, LateWriter, Point, intercepted
from tests.support.logs import append, message, request


class Sessions(RuleBasedStateMachine):
    root: Path

    @initialize(profile=st.sampled_from(["zcode", "generic"]))
    def start(self, profile):
        self.folder, self.profile = Path(tempfile.mkdtemp(dir=self.root)), profile
        self.numbers = count()
        self.source = self.folder / "log-0.jsonl"
        self.session = acts.session_for(self.source, profile)
        self.history = b""
        self.safe = 0  # how much of the history no longer depends on the source
        self.generation_start = 0
        self.rest_of_line = b""
        self.held = self.late_writer = None
        self.just_renamed = False
        self.write(6)

    def teardown(self):
        if getattr(self, "held", None):
            self.held.close()

    def lines(self, amount):
        numbers = [next(self.numbers) for _ in range(amount)]
        return b"".join(request(n, [message(each, 900) for each in (*range(4), n + 10)]) for n in numbers)

    # The agent.

    def put(self, data):
        self.held.write(data) if self.held else append(self.source, data)
        self.history += data
        self.late_writer = None

    @rule(amount=st.integers(1, 6))
    def write(self, amount):
        data, self.rest_of_line = self.rest_of_line + self.lines(amount), b""
        self.put(data)

    @precondition(lambda self: not self.rest_of_line)
    @rule(cut=st.integers(60, 5000))
    def write_half_a_line(self, cut):
        line = self.lines(1)
        self.rest_of_line = line[cut:]
        self.put(line[:cut])

    @precondition(lambda self: self.source.exists())
    @rule()
    def hold_or_close(self):
        self.held = self.held.close() if self.held else self.source.open("ab", buffering=0)

    @precondition(lambda self: self.late_writer)
    @rule()
    def write_late(self):
        data, self.rest_of_line = self.rest_of_line + self.lines(1), b""
        self.late_writer.write(data)
        self.history += data
        self.safe = len(self.history)

    @precondition(lambda self: not self.held and not self.just_renamed and self.can_tell_a_reset())
    @rule(
        how=st.sampled_from(["in place", "by rename", "delete first", "delete"]),
        growth=st.sampled_from([-100, 0, 9000]),
    )
    def start_anew(self, how, growth):
        size = max(200, self.source.stat().st_size + growth)
        data = b"" if how == "delete" else self.lines(size // 10_000 + 1)[: size - 1] + b"\n"
        if how.startswith("delete"):
            self.source.unlink()
        if how == "by rename":
            (self.folder / "new").write_bytes(data)
            (self.folder / "new").rename(self.source)
        elif data:
            self.source.write_bytes(data)
        self.history, self.generation_start = self.history[: self.safe] + data, self.safe if data else None
        self.rest_of_line, self.late_writer = b"", None

    def can_tell_a_reset(self):
        """Any file continues an empty one."""
        return self.source.exists() and (self.safe == 0 or acts.state_of(self.source).source.offset > 0)

    @precondition(lambda self: self.source.exists() and self.can_be_adopted())
    @rule()
    def rename(self):
        self.source = self.source.rename(self.folder / f"log-{next(self.numbers)}.jsonl")
        self.just_renamed = True
        self.restart()

    def can_be_adopted(self):
        with History(self.source) as opened:
            return not opened.view.archive or (
                opened.state.source.offset >= CONVINCING and opened.tails[-1].continues
            )

    # rolloutd.

    def act(self, operation, crash_at=None):
        clock.sleep(61)  # without leases, only a quiet file is rotated

        def crash_from_then_on(name, arguments):
            point(name, arguments)
            if point.reached:
                raise Crash

        point, result = Point(-1 if crash_at is None else crash_at, lambda: None), None
        with intercepted(crash_from_then_on), suppress(BusyError, Crash):
            result = operation()
        if point.reached:
            self.restart()
        self.just_renamed &= bool(point.reached)
        self.late_writer = None
        with suppress(NotFoundError), History(self.source) as opened:
            self.safe = max(self.safe, opened.state.end.size)
        return result

    crashes = st.none() | st.integers(0, 30)

    @rule()
    def restart(self):
        self.session = acts.session_for(self.source, self.profile)

    @rule()
    def tail(self):
        self.act(lambda: acts.tail(self.session))
        assert self.safe >= self.history.rfind(b"\n") + 1

    @precondition(lambda self: self.source.exists())
    @rule(crash_at=crashes)
    def exchange(self, crash_at):
        writer, inode = LateWriter(self.source), self.source.stat().st_ino
        if self.act(lambda: acts.exchange(self.session), crash_at):
            assert not self.held
            self.late_writer = writer if self.source.stat().st_ino != inode else None

    @rule(crash_at=crashes)
    def rotate(self, crash_at):
        self.act(lambda: acts.rotate_fully(self.session), crash_at)

    @rule(crash_at=crashes)
    def seal(self, crash_at):
        self.act(lambda: acts.seal_archive(self.session), crash_at)

    @precondition(lambda self: self.safe)
    @rule()
    def restore(self):
        with suppress(RefusedError):
            if self.act(lambda: acts.restore(self.session) or True) and self.generation_start is not None:
                assert self.source.read_bytes() == self.history[self.generation_start :]

    @precondition(lambda self: self.safe and self.source.exists())
    @rule(step=st.sampled_from([Step.DROP, Step.DROP, Step.DELETE]))
    def prune(self, step):
        if self.act(lambda: acts.removal(self.session, step)() is None):
            assert not self.held and not self.source.exists()
            if step == Step.DELETE:
                self.history, self.safe, self.generation_start, self.rest_of_line = b"", 0, 0, b""

    @invariant()
    def the_history_is_exact(self):
        try:
            assert acts.history(self.source) == self.history
        except NotFoundError:
            assert self.history == b""


@pytest.mark.parametrize("leases", [True, False])
def test_the_history_follows_the_model(tmp_path, request, leases):
    if not leases:
        request.getfixturevalue("no_leases")
    Sessions.root = tmp_path
    examples = int(os.environ.get("MODEL_EXAMPLES", 120 if leases else 40))
    run_state_machine_as_test(Sessions, settings=settings(max_examples=examples, stateful_step_count=40))
