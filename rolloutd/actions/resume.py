"""Works out the command by which an agent takes a session up again, and makes the session ready for it."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rolloutd.actions.batch import carry_out
from rolloutd.actions.restore import copies_with_other_lines, deleted_on_purpose, plan_restoration
from rolloutd.agents import AGENTS
from rolloutd.catalog.projects import moves_file, read_moves, where_it_is_now
from rolloutd.catalog.sessions import Session
from rolloutd.errors import RefusedError, RolloutdError, explain
from rolloutd.heartbeat import Progress
from rolloutd.jsonline import dump
from rolloutd.log.reading.glance import project_of
from rolloutd.platform import disk
from rolloutd.platform.folders import state_folder
from rolloutd.platform.scratch import write_atomically
from rolloutd.policy.facts import Condition
from rolloutd.search.entries import Summary
from rolloutd.text import plural, shell_word


class Resumption(NamedTuple):
    folder: str  # The session is resumed here. It is empty if the project is not known.
    variables: dict[str, str]  # These lead the agent to a home other than its present one.
    first: list[str]  # This command must run before `command`. It may be empty.
    command: list[str]

    @property
    def has_folder(self) -> bool:
        return os.path.isabs(self.folder) and os.path.isdir(self.folder)

    def for_shell(self) -> str:
        settings = [f"{name}={shell_word(value)}" for name, value in self.variables.items()]
        steps = [" ".join([*settings, *map(shell_word, each)]) for each in (self.first, self.command) if each]
        return " && ".join([f"cd {shell_word(self.folder)}", *steps] if self.has_folder else steps)


def resumption_of(session: Session, moved_to: str = "") -> Resumption | None:
    """Return how to resume a session, or None if there is no way.

    There is none if its agent has no command for that, or if its id would be read as an option.
    """
    session = session.whole or session
    agent, source, name = session.watch.profile, session.log.source, session.resume_id
    if not (name and agent.resume_command(name)) or name.startswith("-"):
        return None
    folder, head = moved_to, b""
    with suppress(OSError, RolloutdError), session.log.history() as history:
        folder, head = folder or where_it_is_now(project_of(history)), next(history.glimpse(), b"")
    root, variables = agent.nearest_root(source.parent), {}
    if root and agent.variables_for(root.parent.resolve()) != agent.variables_for(agent.homes()[0].resolve()):
        variables = agent.variables_for(root.parent)
    return Resumption(
        folder,
        variables,
        agent.before_resuming(source, name),
        agent.command_for(source, name, head, folder),
    )


def can_resume(summary: Summary) -> bool:
    return summary.profile in AGENTS and bool(AGENTS[summary.profile].resume_command("id"))


def plan_resuming(session: Session, folder: Path | None, *, must_run: bool) -> Resumption:
    """Return how to resume a session, in `folder` if one is given and otherwise in its project's folder.

    Raise RefusedError if that cannot be done. With `must_run`, the agent's program must be on the PATH.
    """
    source, agent = session.log.source, session.watch.profile
    way = resumption_of(session, os.path.abspath(folder) if folder else "")
    if way is None:
        raise RefusedError(
            f"{source}: rolloutd knows no command that resumes this. `rolloutd show` prints it."
        )
    if way.folder and not way.has_folder:
        advice = "Check --in." if folder else "Say where it is now with --in DIR, or resume here with --in ."
        which = f'{session.id}, "{session.title()}",'
        raise RefusedError(f"{way.folder}: the project folder of {which} is not there. {advice}")
    if must_run and not shutil.which(way.command[0]):
        raise RefusedError(
            f"{way.command[0]}: this is not on your PATH. "
            f"Install {agent.label}, or use --print for the command to run."
        )
    return way


def make_ready(session: Session, progress: Progress) -> list[str]:
    """Restore a session, unless its agent can read it as it is stored, and return any warnings."""
    session = session.whole or session
    if (facts := session.log.facts()) and facts.form == Condition.COMPRESSED:
        return []
    plan = plan_restoration(session, left_out := deleted_on_purpose(session))
    if left_out:
        plan.warnings.append(
            f"{plural(len(left_out), 'deleted file')} of it, such as {left_out[0].source.name}, stayed out. "
            f"`rolloutd restore {session.id}` puts back all that the vault has"
        )
    if not plan.was_whole:
        with progress("Restoring", plan.size) as heartbeat:
            carry_out(plan.other_jobs, heartbeat)
            carry_out([plan.job] if plan.job else [], heartbeat)
    if plan.error and not (plan.job and not plan.job.error):
        raise plan.error
    others = copies_with_other_lines(session, session.superseded_logs())
    passed_over = (f"{path} was passed over, since {why}" for path, why in others.items())
    return [*plan.warnings, *passed_over, *([explain(plan.error).removesuffix(".")] if plan.error else [])]


def remember_project(session: Session, folder: str) -> None:
    """Record that a session's project has moved to `folder`, for every session that was begun in it."""
    with suppress(OSError, RolloutdError), (session.whole or session).log.history() as history:
        if (project := project_of(history)) and not os.path.isdir(project):
            disk.make_folders(state_folder())
            write_atomically(Path(moves_file()), [dump(read_moves() | {project: folder})])
