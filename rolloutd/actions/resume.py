"""Finds a session, and makes it ready for its agent to resume.

The commands by which an agent takes a session up again.
"""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rolloutd.actions.batch import carry_out
from rolloutd.actions.restore import copies_with_other_lines, deleted_on_purpose, plan_restoration
from rolloutd.actions.search import search
from rolloutd.agents import AGENTS
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.sessions import Session
from rolloutd.errors import NotFoundError, RefusedError, RolloutdError, explain
from rolloutd.heartbeat import Progress
from rolloutd.log.reading.glance import project_of
from rolloutd.policy.facts import Condition
from rolloutd.search.entries import Summary
from rolloutd.search.ranking import Match
from rolloutd.text import plural, shell_word

MOST_CHOICES = 9


class Resumption(NamedTuple):
    folder: str  # where it was started, if its log says
    variables: dict[str, str]  # that lead the agent to a home other than its present one
    first: list[str]  # may be empty
    command: list[str]

    @property
    def has_folder(self) -> bool:
        return os.path.isabs(self.folder) and os.path.isdir(self.folder)

    def for_shell(self) -> str:
        settings = [f"{name}={shell_word(value)}" for name, value in self.variables.items()]
        steps = [" ".join([*settings, *map(shell_word, each)]) for each in (self.first, self.command) if each]
        return " && ".join([f"cd {shell_word(self.folder)}", *steps] if self.has_folder else steps)


def resumption_of(session: Session, moved_to: str = "") -> Resumption | None:
    """None where its agent has no such command. The id is from a file's name, and must not be an option."""
    session = session.whole or session
    agent, source, name = session.watch.profile, session.log.source, session.resume_id
    if not (name and agent.resume_command(name)) or name.startswith("-"):
        return None
    folder, head = moved_to, b""
    with suppress(OSError, RolloutdError), session.log.history() as history:
        folder, head = folder or project_of(history), next(history.glimpse(), b"")
    root, variables = agent.nearest_root(source.parent), {}
    if root and agent.variables_for(root.parent.resolve()) != agent.variables_for(agent.homes()[0].resolve()):
        variables = agent.variables_for(root.parent)
    return Resumption(
        folder,
        variables,
        agent.before_resuming(source, name),
        agent.command_for(source, name, head, folder),
    )


def candidates(
    catalog: Catalog, words: Sequence[str], socket: Path, progress: Progress
) -> Session | list[Match]:
    """The one log that is meant, or else the best few. A single word may be an id or a path."""
    one = words[0] if len(words) == 1 else ""
    if re.search(r"[0-9a-f]{8}|\.jsonl", one):
        with suppress(NotFoundError):
            return catalog.find(one, by_title=False)
    found = search(catalog, words, _can_resume, MOST_CHOICES, socket, progress).matches
    found = [each for each in found if not each.is_the_searcher] or found
    if len(found) > 1:
        return found
    if found:
        return catalog.session_at(found[0].path)
    with suppress(NotFoundError):
        if one and not os.path.isdir(one):
            return catalog.find(one, by_title=False)
    raise NotFoundError(
        f"{' '.join(words)}: no session of an agent that can resume has that id, or all those words. "
        "Try fewer with `rolloutd search`, or `rolloutd grep` for tools' output."
    )


def _can_resume(summary: Summary) -> bool:
    return summary.profile in AGENTS and bool(AGENTS[summary.profile].resume_command("id"))


def plan_resuming(session: Session, folder: Path | None, *, must_run: bool) -> Resumption:
    """It changes nothing, and raises if the session cannot be resumed there."""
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
    """Restores it, unless its agent reads it as it is. Returns any warnings."""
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
