"""ZCode's diagnostic log: one line per model request, each with the conversation so far."""

from rolloutd.profiles.later import later
from rolloutd.profiles.profile import Limits, Profile
from rolloutd.profiles.zcode.places import STORAGE_VARIABLE, log_folders
from rolloutd.profiles.zcode.resets import RESET_SIZE, size_before_reset
from rolloutd.units import GiB, MiB

PROFILE = Profile(
    "zcode",
    "ZCode",
    home=".zcode",
    home_variable="ZCODE_HOME",
    folder="cli/rollout",
    pattern="model-io-*.jsonl",
    named_uniquely=True,
    signature=(b'"completedAt"', b'"requestId"', b'"request"'),
    limits=Limits(max_file_size=256 * MiB, max_dir_size=2 * GiB),
    lean=later("zcode.lean", "ZCodeLean"),
    messages=later("zcode.conversation", "read_messages"),
    title=later("zcode.conversation", "read_title"),
    reset_size=RESET_SIZE,
    size_before_reset=size_before_reset,
    locate=log_folders,
    other_variables=(STORAGE_VARIABLE,),
    other_homes=(".zcode-beta",),
)
