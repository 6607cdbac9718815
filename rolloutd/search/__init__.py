"""A cache of what is in each log, in SQLite. The logs can always rebuild it, and no answer depends on it."""
