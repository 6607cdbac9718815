"""Any JSONL log that the user names. No fields are known, so its lean file is its last lines, unchanged."""

from rolloutd.profiles.profile import Limits, Profile
from rolloutd.units import MiB

PROFILE = Profile("generic", "Other", limits=Limits(max_file_size=256 * MiB))
