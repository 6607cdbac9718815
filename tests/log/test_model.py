"""Mixes what agents do with what rolloutd does, and holds the history to a model after every step."""

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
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
from rolloutd.actions.batch import Job, carry_out
from rolloutd.actions.planner import make_plan
from rolloutd.agents.agent import Limits
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.paths import log_at
from rolloutd.catalog.targets import Target
from rolloutd.errors import BusyError, NotFoundError, RefusedError
from rolloutd.log.reading.identity import CONVINCING, has_mark
from rolloutd.log.reading.log import facts_about
from rolloutd.policy.actions import Step
from rolloutd.stores.methods import policy_for
from tests.support import acts
from tests.support.acts import deletions_in
from tests.support.faults import Crash, LateWriter, Point, intercepted
from tests.support.logs import DAY, append, message, request

MAX_AGE = 30 * DAY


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
        self.full_file = b""  # what `restore` must give; None where that is left open
        self.rest_of_line = b""
        self.written = []  # (where in the history a write ended, when)
        self.rolled = {}  # the histories of the logs that were rolled away
        self.backup = self.planned = None
        self.deletions = 0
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
        self.wrote(self.held.fileno() if self.held else self.source, data)
        if self.held and not os.path.samestat(os.fstat(self.held.fileno()), self.source.stat()):
            self.safe = len(self.history)  # it is in the displaced file
        self.late_writer = None

    def wrote(self, path, data, when=None):
        when = when or clock.now()
        os.utime(path, (when, when))
        self.history += data
        self.full_file = None if self.full_file is None else self.full_file + data
        self.written.append((len(self.history), when))

    def replaced_by(self, data, when=None):
        """What was not archived has gone with the old file."""
        self.history, self.full_file = self.history[: self.safe], b"" if data else None
        self.written = [each for each in self.written if each[0] <= self.safe]
        self.rest_of_line, self.late_writer = b"", None
        if data:
            self.wrote(self.source, data, when)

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
        with self.late_writer.open() as file:
            file.write(data)
        self.wrote(file.name, data)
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
        self.replaced_by(data)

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
        with log_at(self.source).history() as opened:
            return not opened.view.archive or (
                opened.state.source.offset >= CONVINCING and opened.tails[-1].continues
            )

    @precondition(lambda self: not self.held and self.is_at_rest() and self.safe and self.can_be_adopted())
    @rule()
    def roll(self):
        self.rolled[self.source.rename(self.folder / f"model-io-rolled-{next(self.numbers)}.jsonl")] = (
            self.history
        )
        self.forget_everything()
        self.write(2)
        self.just_renamed = True

    def forget_everything(self):
        self.history, self.safe, self.full_file, self.rest_of_line = b"", 0, b"", b""
        self.written, self.late_writer, self.backup = [], None, None

    # The user.

    def is_at_rest(self):
        if not self.source.exists():
            return False
        with log_at(self.source).history() as opened:
            return not opened.view.has_pending_change and opened.tails[-1].continues

    @rule(days=st.sampled_from([1, 40]))
    def wait(self, days):
        clock.sleep(days * DAY)

    @precondition(lambda self: self.is_at_rest())
    @rule()
    def back_up(self):
        place = Path(tempfile.mkdtemp(dir=self.root))
        files = [shutil.copy2(each, place) for each in self.session.log.main_files()[:2] if each.exists()]
        model = {name: getattr(self, name) for name in ("history", "safe", "full_file", "rest_of_line")}
        self.backup = files, model | {"written": list(self.written)}

    @precondition(
        lambda self: self.backup and not self.held and self.is_at_rest() and len(self.backup[0]) == 2
    )
    @rule(order=st.permutations([0, 1]), tailed_between=st.booleans())
    def restore_the_backup(self, order, tailed_between):
        files, model = self.backup
        for path in self.session.log.main_files()[:2]:
            path.unlink(missing_ok=True)
        for index in order:
            shutil.copy2(files[index], self.session.log.main_files()[index])
            if tailed_between and index == order[0]:
                acts.tail(self.session)
        vars(self).update(model, written=list(model["written"]), late_writer=None)

    @precondition(
        lambda self: self.backup and not self.held and self.is_at_rest() and self.can_tell_a_reset()
    )
    @rule()
    def copy_an_old_version_in(self):
        old = Path(self.backup[0][0])
        data, state = old.read_bytes(), acts.state_of(self.source)
        # One that the archive recognises continues it, which other rules cover.
        continues = data.startswith(self.source.read_bytes()[: state.source.offset])
        if data and not continues and not data.startswith(self.history[state.start.size : self.safe]):
            shutil.copy2(old, self.source)
            self.replaced_by(data, old.stat().st_mtime)
            self.full_file, self.rest_of_line = None, self.backup[1]["rest_of_line"]

    @precondition(lambda self: not self.held and self.is_at_rest() and self.has_a_current_lean_file())
    @rule()
    def edit_the_lean_file(self):
        full_file = self.full_file
        self.source.write_bytes(data := self.source.read_bytes().replace(b"Be brief", b"Be brief!"))
        self.replaced_by(data)
        self.full_file = full_file

    def has_a_current_lean_file(self):
        with log_at(self.source).history() as opened:
            state, archived = opened.state, opened.size == opened.state.end.size
            marked = state.source.covers is not None and has_mark(opened.view.source)
            return marked and archived and not (state.mid_line or state.lacks_lines)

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
        with suppress(NotFoundError), log_at(self.source).history() as opened:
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

    @precondition(lambda self: self.held and self.profile == "generic")
    @rule(crash_at=crashes)
    def divert(self, crash_at):
        self.act(lambda: acts.divert(acts.diverting(self.source)), crash_at)
        if not os.path.samestat(os.fstat(self.held.fileno()), self.source.stat()):
            self.safe = len(self.history)

    @rule(crash_at=crashes)
    def seal(self, crash_at):
        self.act(lambda: acts.seal_archive(self.session), crash_at)

    @precondition(lambda self: self.safe)
    @rule()
    def restore(self):
        with suppress(RefusedError):
            if self.act(lambda: acts.restore(self.session) or True) and self.full_file is not None:
                assert self.source.read_bytes() == self.full_file

    @precondition(lambda self: self.safe and self.source.exists())
    @rule(step=st.sampled_from([Step.DROP, Step.DROP, Step.DELETE]))
    def prune(self, step):
        if self.act(lambda: acts.removal(self.session, step)() is None):
            assert not self.held and not self.source.exists()
            if step == Step.DELETE:
                self.deletions += 1
                self.forget_everything()

    @rule()
    def plan_by_age(self):
        newest = self.folder / "newest.jsonl"
        newest.touch()
        os.utime(newest, (clock.now(), clock.now()))
        watch = self.session.watch
        policy = replace(policy_for(watch), limits=Limits(max_age=MAX_AGE, keep_last=0), lossless=False)
        actions = make_plan(
            facts_about(Catalog([]).logs(Target(replace(watch, pattern="*.jsonl")))), watch, policy
        ).actions
        ours = [Job(self.session, each) for each in actions if each.facts.path == self.source]
        self.planned = ours and (ours[0], clock.now() - MAX_AGE)

    @precondition(lambda self: self.planned and self.planned[0].editor is self.session)
    @rule()
    def carry_that_out(self):
        (job, cut_off), self.planned = self.planned, None
        self.act(lambda: carry_out([job]))
        if job.error is None:
            assert deletions_in(self.folder)[-1].rule == "max_age"
            assert all(when < cut_off for _, when in self.written)
            self.deletions += 1
            self.forget_everything()

    @invariant()
    def no_line_leaves_without_a_true_record(self):
        """With the rule above, and with the history being exact between deletions."""
        assert sum(each.action == "delete" for each in deletions_in(self.folder)) == self.deletions
        assert all(acts.history(path) == history for path, history in self.rolled.items())

    @invariant()
    def the_history_is_exact(self):
        try:
            assert acts.history(self.source) == self.history
        except NotFoundError:
            assert self.history == b""


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("leases", "examples"),
    [
        (True, 20),
        (False, 15),
        *(pytest.param(*each, marks=pytest.mark.long) for each in [(True, 120), (False, 40)]),
    ],
)
def test_the_history_follows_the_model(tmp_path, request, leases, examples):
    if not leases:
        request.getfixturevalue("no_leases")
    Sessions.root = tmp_path
    examples = int(os.environ.get("MODEL_EXAMPLES", examples))
    seeded = "MODEL_EXAMPLES" not in os.environ  # a longer search takes fresh seeds
    chosen = settings(max_examples=examples, stateful_step_count=40, derandomize=seeded)
    run_state_machine_as_test(Sessions, settings=chosen)
