"""Services, sockets and processes, and how they differ between Linux and macOS."""
