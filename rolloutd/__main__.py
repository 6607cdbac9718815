"""The `rolloutd` command."""

import sys


def main() -> None:
    if sys.platform not in ("linux", "darwin"):
        system = "Windows" if sys.platform in ("win32", "cygwin") else sys.platform
        sys.exit(
            f"rolloutd runs on Linux and macOS. {system} is not supported: it cannot swap a log safely there."
        )
    from rolloutd.cli import cli
    from rolloutd.system.process import tidy_termination

    with tidy_termination():
        cli(prog_name="rolloutd")


if __name__ == "__main__":
    main()
