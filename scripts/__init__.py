"""The command line, load tests and the fake model."""
