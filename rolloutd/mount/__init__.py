"""`rolloutd mount`: every session as the plain, full, growing file that the agent wrote. It only reads."""
