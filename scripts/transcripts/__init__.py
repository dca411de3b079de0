"""Conversations as files: what `import` and `replay` read, and what `export` writes."""

from recentd.scripts.transcripts.reading import Source, read_transcripts
from recentd.scripts.transcripts.transcript import Transcript, Unreadable

__all__ = ["Source", "Transcript", "Unreadable", "read_transcripts"]
