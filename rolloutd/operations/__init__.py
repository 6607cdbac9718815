"""One module a use case. Each returns a typed report, which spells out its own JSON, and prints nothing."""
