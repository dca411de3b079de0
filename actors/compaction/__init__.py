"""The rules of compaction: plain functions on plain data, with no trio, no I/O and no clock."""
