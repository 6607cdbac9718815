"""The `rolloutd` command."""

import gc
import sys


def main() -> None:
    if sys.platform not in ("linux", "darwin"):
        system = "Windows" if sys.platform in ("win32", "cygwin") else sys.platform
        sys.exit(
            f"rolloutd runs on Linux and macOS. {system} is not supported: it cannot swap a log safely there."
        )
    gc.set_threshold(100_000)  # little here makes cycles, and looking for them is a tenth of a short run
    from rolloutd.cli import cli
    from rolloutd.platform.process import tidy_termination

    with tidy_termination():
        try:
            cli(prog_name="rolloutd")
        finally:
            gc.freeze()  # Otherwise Python looks for cycles once more as it exits.


if __name__ == "__main__":
    main()
