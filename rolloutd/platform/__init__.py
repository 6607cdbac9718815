"""Everything that touches the operating system: files, locks, services, and all that differs on macOS."""
