"""The daemon: one module per actor, the summarisers, and the pure compaction rules."""
