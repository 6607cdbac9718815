"""What to do on a disk too full to compact anything."""

import shlex

from rolloutd.history.facts import Facts
from rolloutd.planning.survey import Finding, Outlook, estimate
from rolloutd.stores.methods import method_of, terms_for
from rolloutd.text import quoted
from rolloutd.units import MiB, format_size
from rolloutd.watch import Watch


def way_out(sessions: list[Facts], watch: Watch) -> str | None:
    """Names the log that needs the least room, of those that would then make room for the next."""
    if not terms_for(watch).has_quotas:  # such files must not be moved away to be compacted
        return None
    findings = [Finding(each, Outlook.NOW, True) for each in sessions if not each.problem]
    estimate(findings, watch.profile, method_of(watch))
    hopeful = [each for each in findings if each.frees > 0]
    if not hopeful:
        return None
    best = min(hopeful, key=lambda each: (each.frees < min(map(_room_for, hopeful)), _room_for(each)))
    path, name = best.session.path, shlex.quote(best.session.path.name)
    names = best.session.archive.names
    is_apart = names and names.archive_folder != path.parent
    archive = f" {quoted(names.archive_folder / path.name)}*" if names and is_apart else ""
    return (
        f"The disk is full, and about {format_size(_room_for(best))} is enough to start: "
        f"compacting {path.name} then frees about {format_size(best.frees)}. "
        "Move any file of that size away, "
        "and run `rolloutd compact`. "
        "Or quit the agent, set SPARE to an empty folder on another disk, and run: "
        f'mv {quoted(path)}*{archive} "$SPARE" && rolloutd compact "$SPARE"/{name} '
        f'--profile {watch.profile.name} --idle-after 0s; mv "$SPARE"/{name}* {quoted(path.parent)}'
    )


def _room_for(finding: Finding) -> int:
    """Twice what stays, since a lean file is spooled before it is written."""
    return max(MiB, 2 * (finding.session.size - finding.frees))
