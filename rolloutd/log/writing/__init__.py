"""All that writes to a log. `executor.advance` is the way in; docs/design.md has the order of writes."""
