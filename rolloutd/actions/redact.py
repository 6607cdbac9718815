"""Finds given secrets in sessions and overwrites them.

`plan_redaction` finds every file that holds a secret, and changes nothing. `carry_out_redaction` overwrites
the secrets, and then searches again to say what is left.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from rolloutd import stores
from rolloutd.actions.batch import Task, see_through, time_to_settle
from rolloutd.actions.recorded import overwrites_in, try_recording
from rolloutd.agents import guardian_of
from rolloutd.agents.places import Use
from rolloutd.archive.diff import split_lines
from rolloutd.archive.patching import Patches, patched, within
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.foreign import other_sides_of
from rolloutd.catalog.keys import key_of_member
from rolloutd.catalog.lookup import Twins
from rolloutd.catalog.other_files import OtherFile, other_files_of
from rolloutd.catalog.sessions import Member, Session, related_to
from rolloutd.catalog.targets import Target, merged, target_for, unwatched_sessions
from rolloutd.errors import RolloutdError, UsageError, about, explain
from rolloutd.heartbeat import Heartbeat, Progress
from rolloutd.jsonline import LONGEST_PARSED_LINE, dump
from rolloutd.log.reading.contents import Content, contents_of, text_in
from rolloutd.log.reading.log import Log, list_again
from rolloutd.log.reading.reader import History
from rolloutd.log.redactor import Effect, Redactor, effects_on
from rolloutd.log.writing.edit import Editor
from rolloutd.log.writing.redact import overwrite_in_place, redact_record, redact_stray_files
from rolloutd.log.writing.seal import seal
from rolloutd.platform import disk, writers
from rolloutd.search.index import forget
from rolloutd.stores.mending import damaged_packs
from rolloutd.stores.methods import method_for_redaction
from rolloutd.stores.packing import packs_lock, require_rewritable, take_out_of_packs
from rolloutd.stores.record import RECORD

# Two matches have the same effect if this many bytes before them are the same, so only one is checked.
_CONTEXT = 48
REMINDER = "Your backups keep their copies, and so may whoever has seen the session. Revoke the key."
_NOT_TEXT = r"\.(db|sqlite3?)(-\w+)?$|\.zst$"
_HEAD = 8192


class StructureError(UsageError):
    """Raised when a secret is part of what makes a log readable, so that it cannot be overwritten."""

    def __init__(self, path: Path, part: str, redactor: Redactor) -> None:
        self.path = Path(redactor.applied_to(str(path)))
        self.why = (
            f"here the secret is part of {part}, which the agent needs to read its log. Nothing was changed. "
            "Check the secret, or delete the session with `rolloutd rm`."
        )
        super().__init__(f"{self.path}: {self.why}")


@dataclass
class Exposure:
    """Where one session holds the secrets, and which of its files cannot be redacted."""

    session: Session
    counts: dict[Path, int] = field(default_factory=dict)  # the number of matches in each file that has any
    members: list[Member] = field(default_factory=list)  # the members that those files belong to
    packed: list[Log] = field(default_factory=list)  # A pack has a secret in its copy of these logs.
    is_in_signed_thinking: bool = False
    has_damaged_copy: bool = False
    beyond_reach: dict[Path, str] = field(default_factory=dict)  # files to leave, each with the reason

    def why_open(self) -> str:
        """Return a message that says how the session is in use, or "" if it is not."""
        agent, first = self.session.watch.profile, self.session.members[0]
        if agent.is_running(first.owner):
            return f"{agent.label} has this session open. Quit it, and run this again."
        held = writers.held_among(each.log.source for each in self.members)
        return next((f"it is {each}. Quit the agent, and run this again." for each in held.values()), "")


def search_session(session: Session, redactor: Redactor) -> Exposure:
    """Return where a session holds the secrets, without changing anything.

    A file that cannot be read counts as beyond reach, since nobody can vouch for it. Raise `StructureError`
    if a secret is part of a file's name or of a log's structure.
    """
    exposure = Exposure(session)
    for member in session.members:
        source, known = member.log.source, sum(exposure.counts.values())
        if redactor.is_in(source.name):
            raise StructureError(source, "a session's id, or a file's name", redactor)
        try:
            with about(source):
                if source.is_symlink():
                    _search_link(source, redactor, exposure)
                elif member.log.exists():
                    _search_log(member, redactor, exposure)
        except StructureError:
            raise
        except (OSError, RolloutdError) as error:
            exposure.beyond_reach[source] = f"it could not be searched: {explain(error)}"
        if sum(exposure.counts.values()) > known:
            exposure.members.append(member)
    return exposure


def may_hold(session: Session, redactor: Redactor) -> bool:
    """Return whether a session holds a secret, or has a file that could not be searched."""
    try:
        exposure = search_session(session, redactor)
    except StructureError:
        return True
    return bool(exposure.counts or exposure.beyond_reach)


def _search_link(link: Path, redactor: Redactor, exposure: Exposure) -> None:
    target = Path(os.path.realpath(link))
    if target.is_file() and redactor.patches_in(text_in(target)):
        exposure.beyond_reach[link] = f"it is a link to a file that holds the secret. Name that: {target}"


def _search_log(member: Member, redactor: Redactor, exposure: Exposure) -> None:
    log = member.log
    with log.history() as history:
        stored = member.stored_logs()
        copies = [path for each in stored for path in each.conflict_copies()]
        files = [each for each in member.files() if each not in copies]
        for content in contents_of(history, files, lambda text: bool(redactor.patches_in(text))):
            exposure.has_damaged_copy |= any(
                content.path.name.startswith(each.names.damaged_prefix) for each in stored
            )
            if patches := redactor.patches_in(content.read()):
                exposure.counts[content.path] = len(patches)
                effects = set(_effects(member, history, content, patches, redactor))
                _note_effects(exposure, log, effects, redactor)
        for pack, text in log.texts_in_packs():
            if patches := redactor.patches_in([text]):
                exposure.counts[pack] = exposure.counts.get(pack, 0) + len(patches)
                exposure.packed.append(log)
                effects = set(
                    _effects(member, history, Content(pack, partial(iter, [text])), patches, redactor)
                )
                _note_effects(exposure, log, effects, redactor)
        if history.first.lines and redactor.may_be_cut_short_in(history.state.title):
            exposure.counts.setdefault(log.names.archive, 1)
        for copy in copies:
            if redactor.patches_in(text_in(copy)):
                exposure.beyond_reach[copy] = (
                    "it is a sync tool's copy of an archive, and may have other lines. Delete it yourself."
                )
        if _is_streamed(history, redactor):
            exposure.beyond_reach[log.source] = (
                "the secret is split across streamed fragments. Only `rolloutd rm` gets rid of those."
            )


def _note_effects(exposure: Exposure, log: Log, effects: set[Effect], redactor: Redactor) -> None:
    """Note if a secret is in a model's signed reasoning, and raise if overwriting it would break the log."""
    exposure.is_in_signed_thinking |= Effect.SIGNED_THINKING in effects
    for effect in effects - {Effect.SIGNED_THINKING}:
        raise StructureError(log.source, effect.value, redactor)


def _effects(
    member: Member, history: History, content: Content, patches: Patches, redactor: Redactor
) -> Iterator[Effect]:
    log = member.log
    if log.source.suffix == ".json":  # one object, perhaps on many lines
        if (full := log.full_file(history)).size <= LONGEST_PARSED_LINE:
            whole = b"".join(full.chunks())
            yield from effects_on(whole, patched(whole, redactor.patches_in([whole])))
    elif content.has_whole_lines and (log.source.suffix == ".jsonl" or not member.is_side_file):
        at, seen = 0, set[bytes]()
        for line in split_lines(content.read(), LONGEST_PARSED_LINE):
            own = within(patches, at, len(line))
            if contexts := {line[max(0, each.at - _CONTEXT) : each.stop + 2] for each in own} - seen:
                seen |= contexts
                yield from effects_on(line, patched(line, own))
            at += len(line)


def _is_streamed(history: History, redactor: Redactor) -> bool:
    """Return whether redacted messages would still hold a secret once their streamed fragments are joined."""
    profile = history.profile()
    if profile.use == Use.RESUMED or history.view.names.source.suffix != ".jsonl":  # none are streamed
        return False
    lines = (patched(line, redactor.patches_in([line])) for line in history.lines())
    said = ([each.text, each.thinking, each.tool_calls] for each in profile.read_messages(lines))
    return bool(redactor.patches_in(map(dump, said)))


@dataclass
class Redaction:
    """The plan of a redaction, to which the outcome is added when it is carried out."""

    redactor: Redactor
    searched: int  # how many sessions
    exposures: list[Exposure]
    records: list[Path]  # the records of deletions that hold a secret
    left: dict[Path, str] = field(default_factory=dict)  # files that may still hold a secret, and why
    # files outside sessions to overwrite, each with its number of matches
    other_files: dict[Path, int] = field(default_factory=dict)
    done: list[Exposure] = field(default_factory=list)

    def title_of(self, exposure: Exposure) -> str:
        """Return the session's title, with the secrets hidden."""
        return self.redactor.hidden_in_title(exposure.session.title())

    def to_json(self) -> dict[str, object]:
        sessions = [
            {
                "path": each.session.log.source,
                "id": each.session.id,
                "title": self.title_of(each),
                "files": [{"path": path, "matches": count} for path, count in each.counts.items()],
                "signed_thinking": each.is_in_signed_thinking,
                "redacted": each in self.done,
            }
            for each in self.exposures
        ]
        others = [{"path": path, "matches": count} for path, count in self.other_files.items()]
        left = [{"path": path, "reason": why} for path, why in self.left.items()]
        return {
            "searched": self.searched,
            "sessions": sessions,
            "other_files": others,
            "left": left,
            "notes": [REMINDER],
        }


def targets_to_search(catalog: Catalog, paths: Sequence[Path], *, recursive: bool) -> list[Target]:
    """Return the folders or files to search for these paths, with diverged copies that were put elsewhere.

    An import makes such copies. With no paths, the result covers every session, whether it is watched or not.
    """
    targets = catalog.targets_to_read(paths, recursive=recursive, twins=Twins.NONE)
    if not paths:
        return merged(targets + unwatched_sessions(catalog.watches))
    sides = (side for each in targets for side in other_sides_of(each.watch, each.only))
    return merged(targets + [target_for(each, catalog.watches) for each in sides])


def plan_redaction(
    catalog: Catalog, targets: Sequence[Target], redactor: Redactor, progress: Progress
) -> Redaction:
    """Search these logs and the agents' other files for the secrets, without changing anything.

    Raise if a secret is part of a log's structure.
    """
    sessions, searched = catalog.sessions(targets), []
    with progress("Searching", len(sessions)) as heartbeat:
        for session in sessions:
            searched.append(search_session(session, redactor))
            heartbeat(1)
    count = sum(each.is_conversation for each in sessions)
    plan = Redaction(redactor, count, [each for each in searched if each.counts], [])
    records = (
        path for one in targets for each in catalog.folders(one.watch) for path in each.listing.records
    )
    plan.records = [each for each in records if _holds(each, redactor)]
    for each in searched:
        plan.left |= each.beyond_reach
        if each.counts and (why := each.why_open()):
            plan.left[each.session.log.source] = why
    for other, why in related_to(sessions):
        if may_hold(other, redactor):
            plan.left[other.log.source] = f"{why}. Name it too."
    require_rewritable(log for each in plan.exposures for log in each.packed)
    for path in (each for each in damaged_packs() if _holds(each, redactor)):
        plan.left[path] = "it is a damaged pack that `repair` has set aside. Delete it yourself."
    own = {log.source for each in sessions for log in each.logs}
    others = [
        each for each in other_files_of(catalog, (each.watch for each in targets)) if each.path not in own
    ]
    with progress("Searching other files", len(others)) as heartbeat:
        for file in others:
            _search_other_file(file, plan)
            heartbeat(1)
    return plan


def _search_other_file(file: OtherFile, plan: Redaction) -> None:
    real = Path(os.path.realpath(file.path))
    try:
        if os.path.isfile(real) and (patches := plan.redactor.patches_in(text_in(real))):
            if why := _why_it_stays(file, real, patches):
                plan.left[file.path] = why
            else:
                plan.other_files[file.path] = len(patches)
    except (OSError, RolloutdError) as error:
        plan.left[file.path] = f"it could not be searched: {explain(error)}"


def _why_it_stays(file: OtherFile, real: Path, patches: Patches) -> str:
    """Return why a file outside any session must not be overwritten, or "" if it may be."""
    label = file.agent.label
    with real.open("rb") as opened:
        if b"\0" in opened.read(_HEAD) or re.search(_NOT_TEXT, real.name):
            return f"{label} keeps a copy in this database or binary file, which rolloutd never changes."
        if not file.may_be_overwritten:
            return f"it may be a setting or a credential of {label}'s, so it is for you to change."
        if reason := disk.why_not_ours(real.stat()):
            return f"{reason}."
        at, size = opened.seek(0), LONGEST_PARSED_LINE
        records = {".jsonl": split_lines(text_in(real), size), ".json": [opened.read(size)]}
        for record in records.get(real.suffix, ()):
            if (own := within(patches, at, len(record))) and (
                effects := effects_on(record, patched(record, own)) - {Effect.SIGNED_THINKING}
            ):
                return (
                    f"here the secret is part of {effects.pop().value}, which {label} needs to read the file."
                )
            at += len(record)
    return ""


def carry_out_redaction(plan: Redaction, progress: Progress) -> None:
    """Overwrite the secrets wherever the plan has found them, and note in the plan what is left."""
    members = [member for each in plan.exposures if not each.why_open() for member in each.members]
    list_again(log for each in plan.exposures for log in each.session.logs)
    found = (member for each in plan.exposures for member in each.members)
    entries = [one for each in found for one in overwrites_in(key_of_member(each), each.log, plan.redactor)]
    is_recorded = try_recording(entries)  # This comes first, so that another run can finish after a kill.
    sources, size = [each.log.source for each in members], 0
    for each in members:
        size += facts.history_size if (facts := each.log.facts()) else 0
    try:
        with progress("Redacting", size) as heartbeat, packs_lock():
            failures = see_through(
                [_redacting(each, plan.redactor, heartbeat) for each in members], heartbeat
            )
            # Each now has an archive of its own, so its copy in a pack can go.
            take_out_of_packs(
                [each.log for each in members if os.path.lexists(each.log.names.archive)], heartbeat
            )
        for path in plan.records:
            redact_record(path, stores.lock_folder_of(path.parent), plan.redactor)
    finally:
        forget(sources, and_any_with=plan.redactor.may_be_cut_short_in)
    for path in plan.other_files:
        try:
            overwrite_in_place(path.resolve(), plan.redactor)
            if _holds(path, plan.redactor):
                plan.left[path] = "it has gained the secret again meanwhile. Run this again."
        except (OSError, RolloutdError) as error:
            plan.left[path] = explain(error).removeprefix(f"{path}: ")
    errors = {source: explain(error) for source, error in zip(sources, failures, strict=True) if error}
    for before in plan.exposures:
        after = search_session(before.session, plan.redactor)
        plan.left |= after.beyond_reach
        for source in (each.log.source for each in after.members):
            why = errors.get(source, "").removeprefix(f"{source}: ") or after.why_open()
            plan.left.setdefault(source, why or "it has gained the secret again meanwhile. Run this again.")
        plan.done += [] if after.counts else [before]
    if not (is_recorded or try_recording(entries)):
        plan.left[Path(stores.vault_folder(), RECORD)] = (
            "this record could not be written, so other machines will not learn of the redaction. "
            "Redact there too."
        )


def _redacting(member: Member, redactor: Redactor, heartbeat: Heartbeat) -> Task:
    """Redact one log repeatedly until nothing is found, which also catches a secret written meanwhile."""
    log, method, has_begun = member.log, method_for_redaction(member.log, member.watch), False
    profile = guardian_of(log.names.folder) or member.watch.profile
    editor = Editor(log, replace(member.watch, profile=profile, method=method.name), method)
    while True:
        with about(log.source), editor.edit(heartbeat) as edit:
            method.check(edit)
            if not (wait := time_to_settle(edit, method)):
                edit.reopen()
                if not has_begun:
                    redact_stray_files(edit, redactor)
                # A full file must get back a line that came late. A lean one does at its next rotation.
                lacks_line = has_begun and edit.state.lacks_lines and not edit.state.source.lean_size
                if not (
                    (lacks_line and edit.view.source and method.undo(edit)) or method.redact(edit, redactor)
                ):
                    seal(edit)
                    return
                has_begun, wait = True, time_to_settle(edit, method)
        editor.encoder = None
        yield wait


def _holds(path: Path, redactor: Redactor) -> bool:
    try:
        return bool(redactor.patches_in(text_in(Path(os.path.realpath(path)))))
    except (OSError, RolloutdError):
        return False
