"""Sessions: which logs make one, which one a name means, and how all of one is restored or deleted."""
