"""Everything that differs between Linux and macOS, and every call that changes the disk."""
