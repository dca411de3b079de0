"""The only code that knows the providers' message shapes.

`shape.py` is the interface, `shapes/` has one module for each provider, and `reading.py` is what they share.
To add a shape, write its module and name it in `shapes.SHAPES`.
"""

from recentd.protocol.messages.reader import read, read_new, read_packed
from recentd.protocol.messages.reading import Call, Media, Message, Reading, Result

__all__ = ["Call", "Media", "Message", "Reading", "Result", "read", "read_new", "read_packed"]
