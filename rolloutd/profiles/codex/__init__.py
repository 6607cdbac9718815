"""Codex needs its rollouts to resume, and its forks point into them by byte offset."""

from rolloutd.profiles.codex.conversation import read_messages, read_title
from rolloutd.profiles.codex.names import title_beside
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
    messages=read_messages,
    title=read_title,
    title_beside=title_beside,
    to_delete="Its forks point into them, so let Codex do it: `codex delete ID`.",
    opt_in="native",
    remedy="Codex needs this file to resume; start a new session to stop it growing.",
)
