"""Says how many files a command has left out, and why."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from rolloutd.actions.other_places import measured, targets_in
from rolloutd.agents import GENERIC
from rolloutd.agents.others import OTHERS
from rolloutd.agents.places import Use
from rolloutd.catalog.catalog import Catalog
from rolloutd.catalog.targets import Target, unwatched
from rolloutd.text import plural, short_path
from rolloutd.watch import Mode


def passed_over_in_named_folders(catalog: Catalog, targets: Sequence[Target]) -> Iterator[str]:
    """Yield notes on the files and subfolders that were left out of the folders that the user named."""
    for watch in (each.watch for each in targets if each.only is None):
        found, where = catalog.folders(watch), f"In {short_path(watch.path)}, passed over"
        if files := sum(
            len(each.listing.logs.difference(each.listing.subfolders, each.names, each.old_names))
            for each in found
        ):
            yield f"{where} {plural(files, 'file')} not named like {watch.pattern}. Name a file to use it."
        others = [each.watch.path for each in targets]
        inner = (
            watch.path / name for each in found if not watch.recursive for name in each.listing.subfolders
        )
        if folders := sum(not any(other.is_relative_to(each) for other in others) for each in inner):
            yield f"{where} {plural(folders, 'subfolder')}; --recursive looks there."


def passed_over_of_other_agents(catalog: Catalog, targets: Sequence[Target]) -> Iterator[str]:
    """Yield a note that counts the agents' logs that were not read because they are not watched.

    This is for a command that was given no PATH, and so reads only some of the agents' folders.
    """
    files: dict[Path, str] = {}
    for watch in unwatched([each.watch for each in targets]):
        sessions = catalog.sessions_in([watch]) if watch.profile is not GENERIC else []
        files |= {each.log.source: watch.profile.label for each in sessions if each.is_conversation}
    for place in (each for each in OTHERS if each.use == Use.RESUMED):
        for path in (each.path for each in measured(catalog, targets_in(place, None))):
            is_read = any(
                each.watch.matches(path.name) and each.watch.reaches(path.parent)
                for each in targets
                if path.is_relative_to(each.watch.path)
            )
            if path.suffix in (".json", ".jsonl") and not is_read:
                files[path] = place.label
    if files:
        counts = ", ".join(f"{count:,} of {label}" for label, count in Counter(files.values()).items())
        yield f"Passed over files that are not watched: {counts}. Name a file or folder to read it."


def passed_over_as_unchanged(catalog: Catalog, targets: Sequence[Target], *, deleting: bool) -> Iterator[str]:
    """Yield notes on the watched sessions that a command with no PATH may not change, each saying why."""
    counts, taken = Counter[tuple[str, str]](), {each.watch.path for each in targets}
    for watch in (each for each in catalog.watches if each.path not in taken):
        agent = watch.profile
        if deleting and agent.use == Use.RESUMED:
            why = f"no rule ever deletes them. {watch.how_to_delete}"
        elif watch.method is None:
            offer = (
                f"`rolloutd enable {agent.name}` offers a safe way."
                if agent.offered_method
                else "See `rolloutd scan`."
            )
            why = f"they are only observed. {offer}"
        elif watch.mode == Mode.OBSERVE and agent.home:
            why = f"they are only observed. `rolloutd enable {agent.name}` changes that."
        elif watch.mode == Mode.OBSERVE:
            why = 'their watch has mode = "observe".'
        else:
            why = "the options leave them out."
        counts[agent.label, why] += sum(each.is_conversation for each in catalog.sessions_in([watch]))
    for (label, why), count in counts.items():
        if count:
            yield f"Passed over {plural(count, 'session')} of {label}: {why}"
