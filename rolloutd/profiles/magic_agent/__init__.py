"""magic-agent's event log is the history that its UI shows.

The app holds one descriptor for a whole turn, and may rename or merge the file meanwhile.
"""

from rolloutd.profiles.later import later
from rolloutd.profiles.profile import Profile

PROFILE = Profile(
    "magic-agent",
    "magic-agent",
    home=".magic-agent",
    folder="sessions",
    signature=(b'"seq":', b'"at":', b'"kind":'),
    idle_only=True,
    only_with=b'"snapshot":',
    shown_to_user=True,
    lean=later("magic_agent.lean", "MagicAgentLean"),
    messages=later("magic_agent.conversation", "read_messages"),
    has_growing_text=True,
)
