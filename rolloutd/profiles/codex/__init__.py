"""Codex needs its rollouts to resume, and its forks point into them by byte offset."""

from rolloutd.profiles.later import later
from rolloutd.profiles.profile import Limits, Profile
from rolloutd.units import DAY

PROFILE = Profile(
    "codex",
    "Codex",
    home=".codex",
    home_variable="CODEX_HOME",
    folder="sessions",
    pattern="rollout-*.jsonl",
    recursive=True,
    signature=(b'"type":"session_meta"',),
    observe_only=True,
    limits=Limits(idle_after=7 * DAY),
    other_folders=("archived_sessions",),
    messages=later("codex.conversation", "read_messages"),
    title=later("codex.conversation", "read_title"),
    title_beside=later("codex.names", "title_beside"),
    to_delete="Its forks point into them, so let Codex do it: `codex delete ID`.",
    opt_in="native",
    remedy="Codex needs this file to resume; start a new session to stop it growing.",
)
