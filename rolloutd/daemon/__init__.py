"""The background service, in which one thread changes files and another answers a socket from memory."""
