"""The only code that knows the shapes of OpenAI chat messages, Anthropic messages and OpenAI Responses items."""

from recentd.protocol.messages.reading import Call, Media, Message, Reading, Result, read, read_packed

__all__ = ["Call", "Media", "Message", "Reading", "Result", "read", "read_packed"]
