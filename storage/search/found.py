"""A message that recall has found."""

from typing import NamedTuple

from recentd.storage.records import Entry


class Found(NamedTuple):
    entry: Entry
    conversation: str = ""  # its name, if it is not the conversation that asks
    base: int = 0  # orders the conversations
