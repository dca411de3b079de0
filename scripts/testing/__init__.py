"""What tests and benchmarks share: a daemon in a child process, and a validator for contexts."""
