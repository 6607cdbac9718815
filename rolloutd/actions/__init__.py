"""One module a use case. Each returns a typed report, which lists its own JSON, and prints nothing."""
