"""Applies a group of writes inside one transaction, in few statements.

To add a kind of write:

1. Define it in `storage/changes.py`, and add it to `AnyWrite`.
2. Write the function that applies it, in the module for its subject: `conversations`, `history`, `jobs` or a new one.
3. Add a case to each of the two functions in `kinds`. The type checker fails until both are there.

`group` splits the writes into rounds, and `rounds` batches the statements of each. Neither knows the kinds.
"""
