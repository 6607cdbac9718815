"""Words the advice on each method of shrinking or keeping logs: before, during and after its use."""

from collections.abc import Sequence
from typing import NamedTuple

from rolloutd import stores
from rolloutd.agents.codex import OLDEST
from rolloutd.stores.methods import method_of, terms_for
from rolloutd.text import listed, plural, quoted, short_path
from rolloutd.units import format_duration, format_size
from rolloutd.watch import Mode, Watch


class Advice(NamedTuple):
    """Texts for users about one way of shrinking or keeping logs, with fields in braces to fill in."""

    offer: str = ""  # `scan` says this, where the user has yet to opt in.
    promise: str = ""  # `enable` says this before it asks.
    way_back: str = "The archives stay. `rolloutd restore {folders}` puts the full logs back."


_ADVICE = {
    "native": Advice(
        "Compressing its idle sessions, in a form that it reads itself, would free about {size}.",
        "Each rollout that has been idle for {idle} becomes the .jsonl.zst that Codex reads itself, once "
        "that has been verified. Resuming, forking and archiving work as before, and nothing is deleted. "
        "Its token counts stay in a small file, for tools such as ccusage. "
        f"Nothing is compressed while a Codex older than {OLDEST} is in use here.",
        "Compressed sessions stay so, and Codex reads them. `rolloutd restore {folders}` makes them plain.",
    ),
    "vault": Advice(
        "{cleanup}The vault keeps its sessions, and would take about {size} more.",
        "Each session, with its subagents, tool results and checkpoints, is copied to {place} as it grows. "
        "One that {agent} deletes stays in `ls`, `search` and `show`, and `rolloutd resume` brings it back. "
        "The vault also keeps any secrets in them, until `rolloutd redact` or `rolloutd rm`.",
        "The vault stays in {place}, and `ls` still shows what it keeps. "
        "`rolloutd restore {folders}` puts back what was freed, or what {agent} has deleted.",
    ),
}


def advice_on(watch: Watch) -> Advice:
    return _ADVICE.get(method_of(watch).name, Advice())


def filled_in(text: str, watches: Sequence[Watch], size: int = 0) -> str:
    """Fill in the fields of a text of advice, for one agent's watches."""
    agent, idle_after = watches[0].profile, watches[0].limits.idle_after
    present = [each for each in watches if each.path.exists()] or watches[:1]
    return text.format(
        agent=agent.label,
        cleanup=f"It {agent.cleanup}. " if agent.cleanup else "",
        folders=" ".join(quoted(each.path) for each in present),
        idle="ever" if idle_after is None else format_duration(idle_after),
        place=short_path(stores.vault_folder()),
        size=format_size(abs(size)),
    )


def caution_about(watch: Watch) -> str:
    """Return a warning if this watch empties its logs or cuts them to their last lines, or else "".

    A program that reads such a log back may expect more.
    """
    if watch.method == "empty":
        return "An emptied log keeps nothing in place. `rolloutd cat` and `restore` give its lines."
    if watch.method != "lean" or watch.profile.writing.lean:
        return ""
    kept = "line" if watch.keep_lines == 1 else plural(watch.keep_lines, "line")
    return (
        f"A generic log keeps only its last {kept} in place, so a program "
        "that reads it back will miss the others. `rolloutd cat` and `restore` give them all."
    )


def freed_by(watch: Watch) -> str:
    """Say in words which sessions a watch removes from the agent's folder once they are archived."""
    after, above = watch.free_after, watch.free_above
    old = "" if after is None else f"sessions that are idle for {format_duration(after)}"
    surplus = (
        "" if above is None else f"the oldest idle sessions while the folder is over {format_size(above)}"
    )
    return ", and ".join(filter(None, (old, surplus)))


def describe_all(watches: Sequence[Watch]) -> list[str]:
    """Say what the service does in each folder. Agents that are not installed yet share one line."""
    absent = [
        each for each in watches if not each.path.is_dir() and each.path in each.profile.default_folders()
    ]
    present = [each for each in watches if each not in absent]
    later = (each.profile for each in absent if each.mode != Mode.OBSERVE)
    labels = [each.label for each in dict.fromkeys(later) if all(each is not one.profile for one in present)]
    return [
        *map(describe, present),
        *([f"look after {listed(labels)} too, once installed"] if labels else []),
    ]


def describe(watch: Watch) -> str:
    """Say in one line what the service does in a watch's folder."""
    limits, where = watch.limits, short_path(watch.path)
    if watch.mode == Mode.OBSERVE:
        return f"{where}: only observe"
    if watch.method == "vault":
        then = f"then free {freed_by(watch)}" if watch.frees else "and never alter the logs"
        return f"{where}: keep a copy of every session in the vault, {then}"
    if watch.method == "native":
        if watch.mode != Mode.MANAGE or limits.idle_after is None:
            return f"{where}: only observe"
        return f"{where}: compress files idle for {format_duration(limits.idle_after)}; delete nothing"
    if watch.mode == Mode.ARCHIVE:
        return f"{where}: archive, and never alter the logs"
    live = limits.max_file_size if terms_for(watch).rotates_live else None
    when = [] if live is None else [f"over {format_size(live)}"]
    when += [f"idle for {format_duration(limits.idle_after)}"] if limits.idle_after is not None else []
    past = [f"{format_size(limits.max_dir_size)} compacted"] if limits.max_dir_size is not None else []
    past += [f"{format_duration(limits.max_age)} of age"] if limits.max_age is not None else []
    shrink = f"shrink files {' or '.join(when)}" if when else "archive"
    deletions = [f"the oldest sessions beyond {' or '.join(past)}"] if past else []
    if limits.max_archive_size is not None:
        deletions.append(f"a session's oldest lines beyond {format_size(limits.max_archive_size)}")
    return f"{where}: {shrink}; delete {', and '.join(deletions) or 'nothing'}"
