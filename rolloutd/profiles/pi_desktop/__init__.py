"""PI-Desktop's transcripts are the user's only copy, and a missing one reads as an empty conversation."""

from rolloutd.profiles.later import later
from rolloutd.profiles.profile import Profile
from rolloutd.units import MiB

PROFILE = Profile(
    "pi-desktop",
    "PI-Desktop",
    home=".pi-desktop",
    home_variable="PI_DESKTOP_DATA_DIR",
    folder="sessions",
    ignore="*.revisions.jsonl",
    landmark="pi.sqlite",
    signature=(b'"type":"session"', b'"sessionId"'),
    observe_only=True,
    messages=later("pi_desktop.conversation", "read_messages"),
    has_header=True,
    warn_at=(64 * MiB, 128 * MiB),
    remedy="Quit PI-Desktop and run `rolloutd offload` on it to move its images out.",
)
