"""Files, locks and writers: every call that changes the disk, and how Linux and macOS differ there."""
