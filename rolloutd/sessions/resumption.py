"""The commands by which an agent takes a session up again."""

import os
from contextlib import suppress
from typing import NamedTuple

from rolloutd.errors import RolloutdError
from rolloutd.history.title import project_of
from rolloutd.sessions.session import Session
from rolloutd.text import shell_word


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
