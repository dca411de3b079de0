"""What every actor runs on: the clock, threads, logs, events and file locks."""
