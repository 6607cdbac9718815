"""Any JSONL log that the user names. No fields are known, so its lean file is its last lines, unchanged."""

from rolloutd.profiles.profile import Limits, Profile
from rolloutd.units import MiB

PROFILE = Profile("generic", "Other", limits=Limits(max_file_size=256 * MiB))

# OpenClaw's diagnostic logs need no profile of their own, but `scan` knows where they are.
OPENCLAW = Profile(
    "generic",
    "OpenClaw",
    home=".openclaw",
    home_variable="OPENCLAW_STATE_DIR",
    folder="logs",
    limits=PROFILE.limits,
)
