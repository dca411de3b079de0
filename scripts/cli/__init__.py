"""The `recentd` command."""

from recentd.scripts.cli.entry import main

__all__ = ["main"]
