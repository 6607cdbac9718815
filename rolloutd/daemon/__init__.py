"""The service: one worker thread that changes files, and a socket that answers from memory."""
