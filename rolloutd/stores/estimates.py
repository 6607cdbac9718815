"""Estimates what each method would add to the disk and leave of a log, going by a sample of it."""

from rolloutd.agents.agent import Agent
from rolloutd.archive.names import names_beside
from rolloutd.log.sampling import Sample, sample
from rolloutd.policy.facts import Facts
from rolloutd.stores.native.read import WINDOW_LOG, NativeView, compress
from rolloutd.units import BLOCK, in_blocks

_EMPTY_ARCHIVE = 600  # its header and its state


class Estimator:
    """Estimates the disk space used and saved by archiving a log and leaving a smaller version.

    Other storage methods have subclasses.
    """

    def sample(self, facts: Facts, points: int) -> Sample | None:
        """Sample the part of a log that the method has yet to look at, in `points` places."""
        return sample(facts.path, max(0, facts.size - max(facts.unexamined, facts.lag)), points)

    def would_add(self, facts: Facts, found: Sample) -> int:
        """Estimate the disk space that archiving a log like the sampled one would take."""
        size = facts.lag * found.kept
        return round(size) if facts.is_stored else in_blocks(size + _EMPTY_ARCHIVE)

    def would_add_once(self, logs: list[Facts]) -> int:
        """Estimate the disk space that these logs will share, such as new folders."""
        return 0

    def would_leave(self, facts: Facts, found: Sample, profile: Agent) -> float:
        """Estimate how much would stay in place of the part of the log that is yet to be shrunk."""
        size = facts.unexamined
        left = min(size, found.last_line + (size * found.novelty if profile.writing.lean else 0))
        return left if 4 * left <= 3 * size else size


class _Empty(Estimator):
    def would_leave(self, facts: Facts, found: Sample, profile: Agent) -> float:
        return 0


class _Native(Estimator):
    def sample(self, facts: Facts, points: int) -> Sample | None:
        """Sample an uncompressed Codex log as usual.

        A compressed one cannot be sampled, so compress its start as a trial.
        """
        with NativeView(names_beside(facts.path)) as view:
            if view.source or not view.compressed or not (size := view.compressed.size()):
                return super().sample(facts, points)
            tried = min(size, 1 << WINDOW_LOG)
            kept = sum(map(len, compress(view.compressed.chunks(0, tried), tried))) / tried
        return Sample("", 1, min(1, kept * size / facts.size), 0, 0)

    def would_add(self, facts: Facts, found: Sample) -> int:
        return 0

    def would_leave(self, facts: Facts, found: Sample, profile: Agent) -> float:
        return facts.size * found.kept


class _Vault(Estimator):
    def would_add_once(self, logs: list[Facts]) -> int:
        """Estimate the disk space for new subfolders of the backup folder, and empty files' archives."""
        new = [each for each in logs if not each.is_stored]
        folders = {folder for each in new for folder in each.path.parents[:2]}
        return BLOCK * (len(folders) + sum(each.size == 0 for each in new))


class _Offload(Estimator):
    def would_add(self, facts: Facts, found: Sample) -> int:
        return 0

    def would_leave(self, facts: Facts, found: Sample, profile: Agent) -> float:
        return facts.size * (1 - found.in_images)


def estimator_for(method: str) -> Estimator:
    return {"empty": _Empty, "native": _Native, "vault": _Vault, "offload": _Offload}.get(method, Estimator)()
